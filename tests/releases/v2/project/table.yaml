name: v2-table
parameters: {table: none}
tasks:
  - {name: extract, python: {function: "steps.py:note", param: {name: "extract ${{ parameters.table }}"}}}
  - name: copy
    depends_on: [extract]
    adf: {pipeline: marked, factory: v2-factory, poll: 0.1, param: {name: "${{ parameters.table }}"}}
  - name: load
    depends_on: [copy]
    python: {function: "steps.py:note", param: {name: "load ${{ parameters.table }}"}}
