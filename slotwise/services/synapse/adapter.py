"""The adapter for one Azure Synapse pipeline."""

from slotwise.services.azure.pipeline_adapter import PipelineAdapter
from slotwise.services.synapse.client import WorkspaceClient


class SynapseAdapter(PipelineAdapter):
    kind = "synapse"

    def __init__(self, workspace: str, pipeline: str) -> None:
        super().__init__(WorkspaceClient(workspace), pipeline)
        self.address = {"workspace": workspace, "pipeline": pipeline}
