name: v2-outputs
tasks:
  - name: small
    sql:
      connection: outputs.duckdb
      query: SELECT day, price::DECIMAL(9, 2) AS price FROM 'control.csv' WHERE n = 1
  - name: large
    sql: {connection: outputs.duckdb, query: "SELECT n, label FROM 'control.csv' ORDER BY n"}
  - name: report
    python:
      function: steps.py:report
      param: {small: "${{ tasks.small.output }}", large: "${{ tasks.large.output }}"}
