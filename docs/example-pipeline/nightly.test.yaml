cases:
  - name: one table fails
    date: 2026-01-31
    given:
      tables:
        output: [{name: orders, watermark: 2026-01-30}, {name: customers, watermark: 2026-01-15}]
      copy: {fail: [{name: customers}]}
    expect:
      state: Failed
      tasks: {copy: Failed, audit: UpstreamFailed, tidy: Succeeded}
      calls:
        copy:
          - {table: orders, since: 2026-01-30, day: 2026-01-31}
          - {table: customers, since: 2026-01-15, day: 2026-01-31}

  - name: a table with no watermark fails the audit
    given:
      tables: {output: []}
      audit: {output: [{n: 1}]}
    expect:
      state: Failed
      tasks: {copy: Succeeded, audit: Failed}
