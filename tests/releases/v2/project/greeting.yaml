name: v2-greeting
parameters: {name: nobody}
tasks:
  - {name: greet, python: {function: "steps.py:note", param: {name: "${{ parameters.name }}"}}}
