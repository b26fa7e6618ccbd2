name: slotwise

# A worker needs slotwise installed, and nothing else: entrypoints are module paths, and there is no pull step.
# With a colon before the flow, `prefect deploy --name FLOW/NAME` finds each deployment.
pull: []

definitions:
  work_pool: &pool
    name: slotwise

deployments:
  - name: daily
    entrypoint: slotwise.flows.stock_etl:stock_etl
    work_pool: *pool
    parameters:
      tickers: [AAPL, CVX, FOX]
      source: https://raw.githubusercontent.com/astronautyates/datasourcedb/main/{ticker}_data.csv
    schedules:
      - cron: 0 0 * * *
        timezone: UTC
    # After an outage the first late run goes ahead, and those that meet it are cancelled.
    concurrency_limit:
      limit: 1
      collision_strategy: CANCEL_NEW

  # These have no schedule. Give the target and the block's name when you run one.
  - name: on-demand
    entrypoint: slotwise.flows.adf_pipeline:adf_pipeline
    work_pool: *pool
  - name: on-demand
    entrypoint: slotwise.flows.synapse_pipeline:synapse_pipeline
    work_pool: *pool
  - name: on-demand
    entrypoint: slotwise.flows.fabric_job:fabric_job
    work_pool: *pool
  - name: on-demand
    entrypoint: slotwise.flows.databricks_job:databricks_job
    work_pool: *pool
  - name: on-demand
    entrypoint: slotwise.flows.sql_script:sql_script
    work_pool: *pool
  - name: on-demand
    entrypoint: slotwise.flows.kubernetes_job:kubernetes_job
    work_pool: *pool
  - name: on-demand
    entrypoint: slotwise.flows.stock_platform:stock_platform
    work_pool: *pool
