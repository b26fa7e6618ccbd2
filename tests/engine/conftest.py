import pytest

from tests.support.adf import Factory


@pytest.fixture
def remote(server, unique):
    """Data Factory, which also stands for any service in the tests of the shared core."""
    with Factory() as factory:
        factory.save_block(unique)
        factory.block = unique
        factory.command = ["adf", "marked", "--factory", unique]
        factory.env["SLOTWISE_LISTING_LAG"] = "3"
        yield factory
