name: v2-functions
tasks:
  - {name: each, for_each: regions.csv, python: {function: "steps.py:note"}}
  - {name: report, python: {function: "steps.py:report", param: {each: "${{ tasks.each.output }}"}}}
