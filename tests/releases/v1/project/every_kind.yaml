name: v1-every-kind
parameters:
  day: {default: "2024-01-01", description: The day to load.}
tasks:
  - name: script
    for_each: [north, south]
    base:
      repository: file:///tmp/slotwise-v1/repository
      workdir: reports
      main_file: exec.py
      args: ["${{ item }}", "${{ parameters.day }}"]
      env: {OUT: /tmp/slotwise-v1}
  - name: copy
    for_each: [{table: orders, rows: 5}, {table: customers, rows: 9}]
    concurrency: 1
    weight: rows
    retries: 1
    timeout: 1h
    adf:
      pipeline: marked
      factory: v1-factory
      poll: 0.1
      param:
        name: ${{ item.table }}
  - name: job
    depends_on: [copy]
    databricks:
      job: nightly
      credentials: v1-workspace
      poll: 0.1
      param: {name: job}
  - name: notebook
    databricks:
      submit: submit.json
      credentials: v1-workspace
      poll: 0.1
  - name: prices
    stocks:
      source: prices.csv
      months: all
      warehouse: every.duckdb
  - name: count
    depends_on: [prices]
    sql:
      file: count.sql
      connection: every.duckdb
      output: count.csv
