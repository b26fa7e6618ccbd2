name: v2-waits
tasks:
  - {name: early, wait: {file: "early-*.txt", poll: 0.1}}
  - {name: late, depends_on: [early], wait: {file: "late-*.txt", poll: 0.1, timeout: 2m}}
  - name: report
    python:
      function: steps.py:report
      param:
        early: ${{ tasks.early.output }}
        late: ${{ tasks.late.output }}
        date: ${{ run.date | string }}
