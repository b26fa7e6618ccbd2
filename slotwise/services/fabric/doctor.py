"""What `slotwise doctor` asks of a Fabric Workspace block."""

from slotwise.services.fabric.client import WorkspaceClient


def check_workspace(name: str) -> None:
    next(WorkspaceClient(name).listing("/items", type="DataPipeline"), None)
