# Copy this to .github/workflows/pipelines.yml in the repository that holds the YAML.
name: pipelines

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

# One deploy at a time, so that an older commit cannot overwrite a newer one.
concurrency: pipelines-${{ github.ref }}

jobs:
  pipelines:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      # Elsewhere than in slotwise's own repository, install the release that your workers have.
      - run: pip install --constraint requirements.lock .
      # Naming the platform file keeps a nearer platform.yaml from replacing the policy.
      - run: slotwise pipeline check deployments/pipelines --platform deployments/platform.yaml
      - run: slotwise pipeline test deployments/pipelines --platform deployments/platform.yaml
      - run: slotwise pipeline build deployments/pipelines --platform deployments/platform.yaml --check
      - if: github.event_name == 'push'
        run: slotwise pipeline deploy deployments/pipelines --platform deployments/platform.yaml --prune
        env:
          PREFECT_API_URL: ${{ secrets.PREFECT_API_URL }}
          # A server of your own takes the first of these, and Prefect Cloud the second.
          PREFECT_API_AUTH_STRING: ${{ secrets.PREFECT_API_AUTH_STRING }}
          PREFECT_API_KEY: ${{ secrets.PREFECT_API_KEY }}
