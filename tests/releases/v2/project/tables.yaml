name: v2-tables
tasks:
  - {name: each, for_each: tables.csv, pipeline: {file: table.yaml}}
  - name: report
    python:
      function: steps.py:report
      param: {each: "${{ tasks.each.output | map(attribute='extract') | list }}"}
