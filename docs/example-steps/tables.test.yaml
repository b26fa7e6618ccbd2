cases:
  - name: each table is copied since its watermark
    date: 2026-01-31
    given:
      tables:
        output: [{name: orders, watermark: 2026-01-30}, {name: customers, watermark: 2026-01-15}]
    expect:
      state: Succeeded
      calls:
        load.copy: [{table: orders, since: 2026-01-30}, {table: customers, since: 2026-01-15}]

  - name: a table that fails is not merged, and is reported
    date: 2026-01-31
    given:
      tables:
        output: [{name: orders, watermark: 2026-01-30}, {name: customers, watermark: 2026-01-15}]
      load.copy: {fail: [{name: customers}]}
    expect:
      state: Succeeded
      tasks: {load: Failed, report: Succeeded}
      calls:
        load.merge: [{table: orders, until: "2026-01-31T02:00:00+01:00"}]
        report: [{late: [{name: customers, watermark: 2026-01-15}]}]
