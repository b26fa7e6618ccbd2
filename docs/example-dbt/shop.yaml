# Builds the made-up dbt project in shop/ into a DuckDB file. dbt must be on the worker's PATH.
name: shop
parameters:
  warehouse: {description: "The absolute path of the DuckDB file, since a task's working folder is removed."}
tasks:
  - name: build
    shell:
      files: [shop]
      env:
        WAREHOUSE: ${{ parameters.warehouse }}
        DAY: ${{ run.date }}
      script: |
        cd shop
        dbt build --no-use-colors
        cp target/run_results.json "$SLOTWISE_OUTPUT"
  - name: report
    sql:
      connection: ${{ parameters.warehouse }}
      query: select count(*) as customers from revenue
    when: ${{ tasks.build.output.results | length > 0 }}
    expect: ${{ output[0].customers > 0 }}
