name: v2-every-kind
description: A made-up pipeline with every kind of task.
owner: nobody
tags: [made-up]
schedule: {cron: "0 4 * * *", timezone: Europe/Paris}
max_active_tasks: 8
parameters:
  day: {type: date, default: 2024-01-01, description: The day to load.}
  mode: {default: full, choices: [full, quick]}
defaults: {poll: 0.1}
tasks:
  - name: script
    for_each: [north, south]
    base:
      repository: file:///tmp/slotwise-v2/repository
      main_file: program.py
      args: ["${{ item }} ${{ parameters.day }}"]
      env: {CALLS: /tmp/slotwise-v2/calls.txt}
  - name: copy
    for_each: [{table: orders, rows: 5}, {table: customers, rows: 9}]
    concurrency: 1
    weight: rows
    retries: 1
    retry_delay: 1s
    timeout: 1h
    try_timeout: 30m
    adf: {pipeline: marked, factory: "${{ vars.factory }}", param: {name: "${{ item.table }}"}}
  - name: land
    synapse: {pipeline: marked, workspace: v2-synapse, param: {name: land}}
  - name: clean
    fabric: {item: copy, workspace: v2-fabric, param: {name: clean}}
  - name: job
    depends_on: [copy]
    databricks: {job: nightly, credentials: v2-workspace, param: {name: job}}
  - name: notebook
    databricks: {submit: submit.json, credentials: v2-workspace}
  - name: prices
    stocks: {source: prices.csv, months: all, warehouse: every.duckdb}
  - name: count
    depends_on: [prices]
    sql: {file: count.sql, connection: every.duckdb, output: count.csv}
    expect: ${{ output[0].months == 2 }}
  - name: arrived
    wait: {file: items.csv}
  - name: functions
    for_each: [{name: first}, {name: second}]
    sequential: true
    python: {function: "steps.py:note"}
  - name: child
    pipeline: {file: greeting.yaml, param: {name: "child ${{ parameters.mode }}"}}
  - name: skipped
    when: ${{ parameters.mode == 'quick' }}
    python: {function: "steps.py:note", param: {name: skipped}}
  - name: joined
    depends_on: [script, land, clean, job, notebook, skipped]
  - name: report
    depends_on: [joined]
    run_on: always
    python:
      function: steps.py:report
      param:
        months: ${{ tasks.count.output[0].months }}
        files: ${{ tasks.arrived.output | length }}
        functions: ${{ tasks.functions.output }}
        child: ${{ tasks.child.output }}
        script: ${{ tasks.script.output }}
        tick: ${{ run.previous | format('%H:%M') }}
