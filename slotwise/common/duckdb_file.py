"""Opening a DuckDB file, for the stock ETL and for SQL scripts."""

from pathlib import Path

import duckdb
from filelock import FileLock

from slotwise.common.errors import SlotwiseError
from slotwise.common.files import atomic_write
from slotwise.compat.duckdb_errors import is_locked


class DatabaseLocked(SlotwiseError):
    """Another process has the file open. DuckDB admits one process at a time."""


def open_duckdb(file: Path) -> duckdb.DuckDBPyConnection:
    """Connect to the file, and create it first if it is missing or empty."""
    try:
        if _is_missing(file):
            _create(file)
        connection = duckdb.connect(file)
    except (duckdb.Error, OSError) as error:
        cause = str(error).splitlines()[0]
        if is_locked(error):
            raise DatabaseLocked(
                f"{file} is locked by another program: {cause}",
                "Close that program's connection, and run this again.",
            ) from None
        raise SlotwiseError(f"{file} cannot be opened: {cause}") from None
    # The progress bar would be drawn on standard output, among the results.
    connection.execute("SET enable_progress_bar = false")
    return connection


def _is_missing(file: Path) -> bool:
    return not file.exists() or not file.stat().st_size


def _create(file: Path) -> None:
    """DuckDB cannot open a file whose headers a killed process left half written, so it is renamed into place."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{file}.new.lock"):
        if _is_missing(file):
            with atomic_write(file) as temporary:
                duckdb.connect(temporary).close()
