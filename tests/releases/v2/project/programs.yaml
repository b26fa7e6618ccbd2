name: v2-programs
tasks:
  - name: each
    for_each: regions.csv
    base:
      repository: file:///tmp/slotwise-v2/repository
      main_file: program.py
      args: ["${{ item.name }}"]
      env: {CALLS: /tmp/slotwise-v2/calls.txt}
  - {name: report, python: {function: "steps.py:report", param: {each: "${{ tasks.each.output }}"}}}
