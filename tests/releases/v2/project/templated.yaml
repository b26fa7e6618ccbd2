name: v2-templated
description: A made-up pipeline for the two templates.
owner: nobody
parameters:
  day: {type: date, default: 2024-01-01, description: The day to load.}
  mode: {default: full, choices: [full, quick]}
tasks:
  - name: each
    for_each: regions.csv
    python: {function: "steps.py:note", param: {name: "${{ item.name }} ${{ parameters.day | shift('1d') }}"}}
  - {name: joined, depends_on: [each]}
  - name: copy
    depends_on: [joined]
    adf: {pipeline: marked, factory: v2-factory, poll: 0.1, param: {name: "${{ parameters.mode }}"}}
