"""What `slotwise doctor` asks of a Data Factory block."""

from slotwise.blocks import DataFactory
from slotwise.secrets import load_block
from slotwise.services.adf.client import FactoryClient


def check_factory(name: str) -> None:
    next(FactoryClient(load_block(DataFactory, name)).pipelines(), None)
