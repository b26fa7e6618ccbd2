cases:
  - name: the notebook gets the date
    date: 2026-01-31
    expect:
      calls:
        clean: [{day: 2026-01-31}]
