"""The options of `slotwise fabric` and of a `fabric` task."""

from pydantic import Field

from slotwise.pipelines.language import values as v


class Fabric(v.Model):
    """Run a Microsoft Fabric pipeline or notebook."""

    item: v.Word = Field(description="The name or id of a pipeline or notebook.")
    workspace: v.Word = Field(description="The name of a saved Fabric Workspace block.")
