import pytest

from tests.stocks.helpers import Site


@pytest.fixture(scope="session")
def s3(server):
    from tests.support.s3 import s3_server

    with s3_server() as service:
        yield service


@pytest.fixture(scope="session")
def azurite(server):
    from tests.support.azurite import azurite_server

    with azurite_server() as service:
        yield service


@pytest.fixture(scope="session")
def snowflake(server):
    from tests.support.snowflake import snowflake_server

    with snowflake_server() as service:
        yield service


@pytest.fixture
def site():
    with Site() as site:
        yield site
