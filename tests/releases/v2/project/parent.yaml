name: v2-parent
tasks:
  - {name: child, pipeline: {file: child.yaml, param: {day: "2024-03-01"}}}
  - {name: report, python: {function: "steps.py:report", param: {before: "${{ tasks.child.output.before }}"}}}
