name: v2-scripts
tasks:
  - name: each
    for_each: regions.csv
    sequential: true
    sql: {file: region.sql, connection: scripts.duckdb}
