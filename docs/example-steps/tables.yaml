name: tables
schedule: {cron: "0 2 * * *", timezone: Europe/Paris}
max_active_runs: 1
tasks:
  - name: tables
    sql: {connection: control.duckdb, query: "select name, watermark from tables where enabled"}
  - name: load
    for_each: ${{ tasks.tables.output }}
    key: [name]
    concurrency: 60
    allow_failure: 3
    steps:
      - name: copy
        concurrency: 50
        adf: {pipeline: copy_table, factory: prod, param: {table: "${{ item.name }}", since: "${{ item.watermark }}"}}
      - name: merge
        concurrency: 10
        sql:
          connection: control.duckdb
          file: merge_and_move_watermark.sql
          param: {table: "${{ item.name }}", until: "${{ run.time }}"}
  - name: report
    python: {function: "report.py:report", param: {late: "${{ tasks.load.failed }}"}}
