"""One adapter for each kind of connection. Each imports its driver only when it is chosen."""

from typing import TYPE_CHECKING

from slotwise.common.errors import SlotwiseError, UsageError

if TYPE_CHECKING:
    from slotwise.services.sql.engine import Engine

FORMS = "databricks-sql/NAME, snowflake-connector/NAME, sqlalchemy-connector/NAME or a .duckdb file"
# sqlglot's name for each kind's dialect. A SQLAlchemy block's is known only once the block is loaded.
DIALECTS = {
    "duckdb": "duckdb",
    "databricks-sql": "databricks",
    "snowflake-connector": "snowflake",
    "sqlalchemy-connector": None,
}
# What `kind_of` accepts, for the UI's form.
PATTERN = rf"^({'|'.join(kind for kind in DIALECTS if kind != 'duckdb')})/.|\.(?i:duckdb)$"


def kind_of(connection: str) -> str | None:
    """A key of DIALECTS, or None for text that names no connection."""
    if connection.lower().endswith(".duckdb"):
        return "duckdb"
    slug, _, name = connection.partition("/")
    return slug if name and slug in DIALECTS.keys() - {"duckdb"} else None


def connect(connection: str) -> "Engine":
    kind = kind_of(connection)
    if kind == "duckdb":
        from slotwise.services.sql.engines.duckdb_file import DuckDBFile

        return DuckDBFile(connection)
    if kind == "databricks-sql":
        from slotwise.blocks import DatabricksSql
        from slotwise.secrets import load_block
        from slotwise.services.sql.engines.databricks_cluster import DatabricksCluster
        from slotwise.services.sql.engines.databricks_warehouse import DatabricksWarehouse

        block = load_block(DatabricksSql, connection.partition("/")[2])
        return (DatabricksWarehouse if block.warehouse_id else DatabricksCluster)(connection, block)
    if kind == "snowflake-connector":
        from slotwise.services.sql.engines.snowflake_account import SnowflakeAccount

        return SnowflakeAccount(connection)
    if kind == "sqlalchemy-connector":
        try:
            from slotwise.services.sql.engines.alchemy import SqlAlchemyEngine
        except ModuleNotFoundError as error:
            raise SlotwiseError(
                f"{connection} needs {error.name}, which is not installed.",
                "Install slotwise's extra `sqlalchemy`, and your database's driver.",
            ) from None
        return SqlAlchemyEngine(connection)
    # What was given is not repeated: it may be a URL with a password.
    raise UsageError(f"--connection must be {FORMS}.", "The scripts in blocks/ save such blocks.")
