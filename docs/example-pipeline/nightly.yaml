name: nightly
schedule: {cron: "0 2 * * *", timezone: Europe/Paris}
tasks:
  - name: tables
    sql: {connection: control.duckdb, query: "select name, watermark from tables where enabled"}
  - name: copy
    for_each: ${{ tasks.tables.output }}
    key: [name]
    retries: 2
    retry_delay: 30s
    adf:
      pipeline: copy_table
      factory: prod
      param: {table: "${{ item.name }}", since: "${{ item.watermark }}", day: "${{ run.date }}"}
  - name: audit
    depends_on: [copy]
    sql: {connection: control.duckdb, query: "select count(*) as n from tables where watermark is null"}
    expect: ${{ output[0].n == 0 }}
  - name: report
    depends_on: [audit]
    when: ${{ tasks.tables.output | length > 0 }}
    python: {function: "steps.py:report", param: {day: "${{ run.date }}"}}
  - name: tidy
    depends_on: [report]
    run_on: always
    sql: {connection: control.duckdb, file: tidy.sql}
