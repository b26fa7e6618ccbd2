name: v2-yearly
schedule: {cron: "0 2 1 1 *", timezone: Europe/Paris, start: 2019-01-01, end: 2024-12-31}
catchup: true
max_active_runs: 2
tasks:
  - {name: work, python: {function: "steps.py:note", param: {name: "${{ run.date }}"}}}
