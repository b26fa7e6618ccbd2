# Runs offline: slotwise pipeline run deployments/pipelines/monthly.yaml --date 2024-01-01
name: monthly
owner: data-team
tasks:
  - name: market-open
    wait:
      time: "00:00"
  - name: prices
    depends_on: [market-open]
    pipeline:
      file: sample.yaml
      param:
        since: ${{ run.date | shift('-6mo') | format('%Y-%m') }}
  - name: report
    python:
      function: steps.py:report
      param:
        highs: ${{ tasks.prices.output.load.rows }}
  - name: announce
    depends_on: [report]
    shell:
      env:
        DAY: ${{ run.date }}
      script: echo "The report for $DAY is ready."
