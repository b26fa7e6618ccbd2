models:
  - name: revenue
    columns:
      - name: customer
        data_tests: [unique, not_null]
