"""The adapter for one Azure Data Factory pipeline."""

from slotwise.blocks import DataFactory
from slotwise.secrets import load_block
from slotwise.services.adf.client import FactoryClient
from slotwise.services.azure.pipeline_adapter import PipelineAdapter


class AdfAdapter(PipelineAdapter):
    kind = "adf"

    def __init__(self, factory: str, pipeline: str) -> None:
        super().__init__(FactoryClient(load_block(DataFactory, factory)), pipeline)
        self.address = {"factory": factory, "pipeline": pipeline}
