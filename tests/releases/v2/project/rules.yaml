name: v2-rules
tasks:
  - {name: optional, allow_failure: true, python: {function: "steps.py:note", param: {name: optional}}}
  - {name: work, depends_on: [optional], python: {function: "steps.py:note", param: {name: work}}}
  - {name: tidy, depends_on: [work], run_on: always, python: {function: "steps.py:note", param: {name: tidy}}}
  - name: report
    depends_on: [work]
    python:
      function: steps.py:report
      param: {state: "${{ tasks.optional.state }}", error: "${{ tasks.optional.error }}"}
