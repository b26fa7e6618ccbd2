import json
from pathlib import Path

import pytest

# Prefect binds its log to standard error as it loads, which must not be one test's captured stream.
import slotwise.flows.sql_script  # noqa: F401
from tests.support.databricks_sql import SqlWorkspace
from tests.support.postgres import postgres
from tests.support.snowflake import snowflake_server


class Scripts:
    """Runs `slotwise sql` on one connection, in this process."""

    def __init__(self, slotwise, connection):
        self.slotwise, self.connection = slotwise, connection

    def arguments(self, text, *flags, file="s.sql"):
        Path(file).write_text(text)
        poll = [] if "--poll" in flags else ["--poll", "0.1"]
        return ["sql", file, "--connection", self.connection, *poll, *flags]

    def __call__(self, text, *flags, file="s.sql"):
        return self.slotwise(*self.arguments(text, *flags, file=file))

    def rows(self, text, *flags, file="look.sql"):
        result = self(text, "--format", "json", *flags, file=file)
        assert result.returncode == 0, result.stderr
        return [tuple(row.values()) for row in json.loads(result.stdout)]


@pytest.fixture
def on(slotwise):
    return lambda connection: Scripts(slotwise, connection)


@pytest.fixture
def duck(on):
    return on("data/test.duckdb")


@pytest.fixture(scope="session")
def postgres_url():
    with postgres() as url:
        yield url


@pytest.fixture
def pg(on, postgres_url, unique):
    """Scripts on a new database. `pg.ask(sql)` queries it directly."""
    import psycopg2
    from prefect_sqlalchemy import SqlAlchemyConnector

    def cursor(url):
        connection = psycopg2.connect(url)
        connection.autocommit = True
        return connection.cursor()

    cursor(postgres_url).execute(f"CREATE DATABASE {unique}")
    url = postgres_url.removesuffix("postgres") + unique
    SqlAlchemyConnector(connection_info=url.replace("postgresql", "postgresql+psycopg2", 1)).save(unique)
    scripts, direct = on(f"sqlalchemy-connector/{unique}"), cursor(url)

    def ask(sql, values=None):
        with direct.connection.cursor() as own:
            own.execute(sql, values)
            return own.description and own.fetchall()

    scripts.ask, scripts.url = ask, url
    yield scripts
    direct.connection.close()


@pytest.fixture
def lite(on, tmp_path, unique):
    from prefect_sqlalchemy import SqlAlchemyConnector

    SqlAlchemyConnector(connection_info=f"sqlite:///{tmp_path}/test.db").save(unique)
    return on(f"sqlalchemy-connector/{unique}")


@pytest.fixture(scope="module")
def fakesnow():
    with snowflake_server() as account:
        yield account


@pytest.fixture
def snow(on, fakesnow, unique):
    return on(fakesnow.save(unique))


@pytest.fixture
def workspace(server, monkeypatch):
    with SqlWorkspace() as stand_in:
        for name, value in {**stand_in.env, "SLOTWISE_LISTING_LAG": "1"}.items():
            monkeypatch.setenv(name, value)
        yield stand_in


@pytest.fixture
def warehouse(on, workspace, unique):
    return on(workspace.save_sql_block(unique, "warehouse"))


@pytest.fixture
def cluster(on, workspace, unique):
    return on(workspace.save_sql_block(unique, "cluster"))


@pytest.fixture
def sql(request):
    """The engine whose fixture the test's parameter names."""
    return request.getfixturevalue(request.param)
