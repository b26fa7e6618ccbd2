"""What `slotwise doctor` asks of a block that signs in to a Databricks workspace."""

from slotwise.services.databricks.client import Workspace
from slotwise.services.databricks.sign_in import load_credentials


def check_workspace(name: str) -> None:
    with Workspace(load_credentials(name)).client() as client:
        next(client.jobs.list(limit=1), None)
