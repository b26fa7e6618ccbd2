"""The options of `slotwise synapse` and of a `synapse` task."""

from pydantic import Field

from slotwise.pipelines.language import values as v


class Synapse(v.Model):
    """Run an Azure Synapse pipeline."""

    pipeline: v.Word = Field(description="The name of a published pipeline.")
    workspace: v.Word = Field(description="The name of a saved Synapse Workspace block.")
