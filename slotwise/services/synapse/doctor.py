"""What `slotwise doctor` asks of a Synapse Workspace block."""

from slotwise.services.synapse.client import WorkspaceClient


def check_workspace(name: str) -> None:
    next(WorkspaceClient(name).pipelines(), None)
