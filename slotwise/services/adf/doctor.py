"""What `slotwise doctor` asks of a Data Factory block."""

from slotwise.blocks import DataFactory, load_block
from slotwise.services.adf.client import FactoryClient


def check_factory(name: str) -> None:
    block = load_block(DataFactory, name)
    with FactoryClient(block).client() as client:
        next(iter(client.pipelines.list_by_factory(block.resource_group, block.factory_name)), None)
