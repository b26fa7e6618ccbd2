"""What `slotwise doctor` asks of a Databricks Credentials block."""

from slotwise.services.databricks.adapter import open_workspace


def check_workspace(name: str) -> None:
    with open_workspace(name).client() as client:
        next(client.jobs.list(limit=1), None)
