name: v2-nightly
schedule: {cron: "0 2 1 1 *", timezone: Europe/Paris}
parameters:
  day: "2024-01-01"
tasks:
  - name: record
    sql:
      file: record.sql
      connection: /tmp/slotwise-v2/pipeline.duckdb
      param:
        day: ${{ parameters.day }}
  - name: copy
    depends_on: [record]
    for_each: items.csv
    concurrency: 2
    adf:
      pipeline: marked
      factory: v2-factory
      poll: 0.1
      param:
        day: ${{ parameters.day }}
