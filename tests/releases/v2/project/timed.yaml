name: v2-timed
tasks:
  - name: each
    for_each: [{name: short}, {name: long}, {name: middle}]
    concurrency: 1
    python: {function: "steps.py:note"}
