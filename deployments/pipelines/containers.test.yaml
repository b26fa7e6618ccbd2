cases:
  - name: no report is made where the base pod fails
    given:
      base-pod: {fail: true}
    expect:
      tasks: {base-pod: Failed, report: UpstreamFailed}
