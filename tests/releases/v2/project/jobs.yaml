name: v2-jobs
tasks:
  - name: each
    for_each: [{name: failed, fail: 1}, {name: done}, {name: running}, {name: intent}, {name: unstarted}]
    concurrency: 2
    databricks: {job: nightly, credentials: v2-workspace, poll: 0.1}
  - name: report
    python:
      function: steps.py:report
      param: {each: "${{ tasks.each.output | map(attribute='model') | list }}"}
