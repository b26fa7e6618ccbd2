# The platform team's settings for every pipeline in this folder. Each key is optional; see docs/platform.md.
runner: local # or kubernetes, which `custom` tasks need
work_pool: slotwise

git:
  host: https://git.example.com/analytics
  # token: git/token

defaults:
  namespace: pipelines
  images:
    default: example.com/platform/slotwise-base:0.1
  pull_policy: IfNotPresent
  annotations:
    cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
  resources:
    cpu: 500m
    memory: 1Gi
  retries: 0

policy:
  kinds: [base, custom, adf, synapse, fabric, databricks, sql, stocks, python, shell, wait, pipeline]
  registries: [example.com]
  pipeline_names: "[a-z][a-z0-9-]*"
  task_names: "[a-z][a-z0-9-]*"
