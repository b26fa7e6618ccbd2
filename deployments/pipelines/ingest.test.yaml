cases:
  - name: a full load copies each table in full
    parameters: {mode: full}
    expect:
      calls:
        copy: [{schema: sales, table: orders, mode: full}, {schema: sales, table: customers, mode: full}]

  - name: nothing is scored where a copy hangs
    given:
      copy: {duration: 4h}
    expect:
      tasks: {copy: Failed, score: UpstreamFailed}
