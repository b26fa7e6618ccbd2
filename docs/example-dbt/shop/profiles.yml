shop:
  target: default
  outputs:
    default:
      type: duckdb
      path: "{{ env_var('WAREHOUSE') }}"
