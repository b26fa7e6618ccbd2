runner: kubernetes
git:
  host: https://git.example.com/analytics
  token: git/token
defaults:
  namespace: pipelines
  images:
    default: example.com/platform/slotwise-base:0.1
  pull_policy: IfNotPresent
  pull_secret: registry
  service_account: pipelines
  start_timeout: 10m
  annotations: {team: analytics}
  resources: {cpu: 500m, memory: 1Gi}
