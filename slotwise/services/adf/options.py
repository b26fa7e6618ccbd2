"""The options of `slotwise adf` and of an `adf` task."""

from pydantic import Field

from slotwise.pipelines.language import values as v


class Adf(v.Model):
    """Run an Azure Data Factory pipeline."""

    pipeline: v.Word = Field(description="The name of a published pipeline.")
    factory: v.Word = Field(description="The name of a saved Data Factory block.")
