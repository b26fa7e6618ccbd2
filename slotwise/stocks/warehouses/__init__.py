"""The warehouses: DuckDB and Snowflake. A driver is imported on first use."""

import re

from slotwise.common.errors import UsageError
from slotwise.compat.worker_folder import output_path
from slotwise.stocks.places import SNOWFLAKE, WAREHOUSES, is_warehouse
from slotwise.stocks.staging import StagingFolder
from slotwise.stocks.warehouses.upsert import StockTables, name_parts
from slotwise.storage.folder import Folder


def open_warehouse(place: str, table: str, stage: str | None, staging: StagingFolder) -> StockTables:
    """Check the options and load the block, before any price is read. It connects only to load."""
    parts = name_parts(table, "--table")
    if place.startswith(SNOWFLAKE):
        if stage and isinstance(staging.store, Folder):
            raise UsageError(
                "--stage is an external stage, and Snowflake cannot read a folder on this machine.",
                "Add --staging s3-bucket/NAME or azure-blob-storage-container/NAME, or leave --stage out.",
            )
        if stage and not re.fullmatch(r"[\w ./=-]*", staging.parent, re.ASCII):
            raise UsageError(
                "With --stage, a path after the staging block takes only letters, digits, spaces and ./=_-"
            )
        stage_parts = name_parts(stage.removeprefix("@"), "--stage") if stage else None
        from slotwise.stocks.warehouses.snowflake_table import SnowflakeTable

        return SnowflakeTable(place, parts, stage_parts)
    if not is_warehouse(place):
        raise UsageError(f"--warehouse cannot be {place.partition('://')[0]!r}.", WAREHOUSES)
    if stage:
        raise UsageError("--stage is only for Snowflake.", "For the staging folder, write --staging.")
    from slotwise.stocks.warehouses.duckdb_table import DuckDBTable

    return DuckDBTable(output_path(place), parts)
