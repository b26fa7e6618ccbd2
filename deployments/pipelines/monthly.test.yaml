cases:
  - name: it asks for six months, and reports the rows
    date: 2026-01-01
    given:
      prices.load: {output: {rows: 36}}
      report: {real: true}
    expect:
      calls:
        prices.best-month: [{since: 2025-07}]
        report: [{highs: 36}]
