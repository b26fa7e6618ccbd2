cases:
  - name: the query waits for the load
    given:
      load: {fail: true}
    expect:
      tasks: {best-month: UpstreamFailed}
