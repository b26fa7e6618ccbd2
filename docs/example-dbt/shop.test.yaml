cases:
  - name: nothing is reported where dbt fails
    parameters: {warehouse: /data/shop.duckdb}
    given:
      build: {fail: true}
    expect:
      state: Failed
      tasks: {build: Failed, report: UpstreamFailed}
