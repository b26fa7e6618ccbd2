name: v2-child
parameters: {day: "2024-01-01"}
tasks:
  - {name: before, python: {function: "steps.py:note", param: {name: before}}}
  - name: load
    depends_on: [before]
    sql: {file: load.sql, connection: nested.duckdb, param: {day: "${{ parameters.day }}"}}
