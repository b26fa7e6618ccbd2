name: v2-rounds
tasks:
  - {name: first, python: {function: "steps.py:note", param: {name: first}}}
  - {name: each, depends_on: [first], for_each: regions.csv, python: {function: "steps.py:note"}}
  - name: copy
    depends_on: [first]
    for_each: [{name: done}, {name: failed}]
    adf: {pipeline: marked, factory: v2-factory, poll: 0.1}
  - {name: last, depends_on: [each, copy], python: {function: "steps.py:note", param: {name: last}}}
