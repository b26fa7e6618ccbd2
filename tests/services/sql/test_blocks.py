import runpy
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slotwise.blocks import DatabricksSql
from slotwise.common.errors import UsageError
from tests.support.environment import ROOT

URL = (
    "jdbc:spark://dbc-1.cloud.databricks.com:443/default;transportMode=http;ssl=1;"
    "httpPath=sql/protocolv1/o/0/0101-abc;AuthMech=3;UID=token;PWD=made-up=Secret"
)


@given(
    st.integers(0, len(URL)),
    st.sampled_from(["\n", "\r\n    ", " \\\n", "\u00a0"]),
    st.sampled_from(["{}", '"{};"\n']),
)
def test_a_jdbc_url_reads_the_same_wherever_it_was_wrapped(place, wrap, frame):
    block = DatabricksSql.from_jdbc_url(frame.format(URL[:place] + wrap + URL[place:]))

    assert (block.host, block.cluster_id, block.warehouse_id) == (
        "dbc-1.cloud.databricks.com",
        "0101-abc",
        None,
    )
    assert block.token.get_secret_value() == "made-up=Secret"


def test_an_oauth_url_for_a_warehouse_keeps_its_catalog_and_schema():
    block = DatabricksSql.from_jdbc_url(
        "JDBC:Databricks://h.net;HTTPPATH=/sql/1.0/warehouses/ab12?o=7;AuthMech=11;Auth_Flow=1;"
        "OAuth2ClientId=me;OAuth2Secret=made-up;ConnCatalog=main;ConnSchema=sales"
    )

    assert (block.warehouse_id, block.client_id, block.catalog, block.schema_name) == (
        "ab12",
        "me",
        "main",
        "sales",
    )


def test_the_repr_shows_the_host_and_path_and_never_the_secret():
    block = DatabricksSql.from_jdbc_url(URL)

    for text in (repr(block), str(block)):
        assert "dbc-1.cloud.databricks.com" in text
        assert "sql/protocolv1/o/0/0101-abc" in text
        assert "Secret" not in text.replace("SecretStr", "")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("spark", "mysql", "not a Databricks JDBC URL"),
        ("httpPath", "path", "no httpPath"),
        ("protocolv1", "other", "The HTTP path must be"),
        ("dbc-1", "user:made-up@dbc-1", "The host must be"),
        ("PWD=", "PWD=<personal-access-token>;x=", "needs a token"),
    ],
)
def test_a_wrong_url_is_named_without_quoting_it(old, new, cause):
    with pytest.raises(UsageError, match=cause) as error:
        DatabricksSql.from_jdbc_url(URL.replace(old, new))

    assert "made-up" not in str(error.value)


@pytest.fixture
def save(server, unique, monkeypatch, capsys):
    def save(script, **variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(sys, "argv", [script, unique])
        with pytest.raises(SystemExit, match="0"):
            runpy.run_path(str(ROOT / "blocks" / script), run_name="__main__")
        return capsys.readouterr().out.strip()

    return save


def test_the_script_saves_a_jdbc_url_with_the_token_that_it_lacks(save, unique):
    saved = save(
        "save_databricks_sql.py", DATABRICKS_JDBC_URL=URL.partition("PWD")[0], DATABRICKS_TOKEN="made-up"
    )

    assert saved == f"databricks-sql/{unique}"
    assert DatabricksSql.load(unique).token.get_secret_value() == "made-up"


def test_the_script_saves_a_sqlalchemy_block_that_connects(save, on, postgres_url):
    saved = save("save_sqlalchemy.py", DATABASE_URL=postgres_url.replace("://", "+psycopg2://"))

    assert on(saved).rows("SELECT current_user") == [("postgres",)]
