"""Calls to Prefect's API: runs, states, subflows, limits, notifications and automations."""
