name: v2-loads
tasks:
  - name: load
    for_each: [prices.csv, more.csv]
    stocks: {source: "${{ item }}", months: all, warehouse: loads.duckdb}
  - name: report
    python:
      function: steps.py:report
      param: {rows: "${{ tasks.load.output | map(attribute='rows') | list }}"}
