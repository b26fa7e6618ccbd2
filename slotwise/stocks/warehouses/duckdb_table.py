"""A table in a DuckDB file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import duckdb
from filelock import FileLock
from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_fixed

from slotwise.common.duckdb_file import DatabaseLocked, open_duckdb
from slotwise.common.errors import SlotwiseError
from slotwise.stocks.staging import Staged
from slotwise.stocks.warehouses.upsert import (
    DAILY_TYPES,
    STAGED_DAY_TYPES,
    STAGED_TYPES,
    TYPES,
    Loaded,
    Tables,
    check_types,
    columns,
    quoted,
    upsert,
)

_SECONDS_TO_WAIT_FOR_OTHER_PROGRAMS = 5
# DuckDB holds several of these at once, and by default each has 32 MB.
_CSV_BUFFER_BYTES = 4 * 2**20


@dataclass(frozen=True)
class DuckDBTable:
    file: Path
    table: Sequence[str]

    @property
    def where(self) -> str:
        return f"{'.'.join(self.table)} in {self.file}"

    def load(self, staged: Staged) -> Loaded:
        try:
            file = self.file.resolve()
            file.parent.mkdir(parents=True, exist_ok=True)
            # DuckDB admits one process at a time and does not queue them, so runs take turns here.
            with staged.as_two_files() as files, FileLock(f"{file}.lock"), _connect(file) as database:
                return self._load(database, files, staged)
        except (duckdb.Error, OSError) as error:
            cause = str(error).splitlines()[0]
            raise SlotwiseError(
                f"{self.where} cannot be loaded: {cause}", "Check --warehouse and --table."
            ) from None

    def _load(self, database: duckdb.DuckDBPyConnection, files: Sequence[Path], staged: Staged) -> Loaded:
        tables = Tables(quoted(self.table), quoted(self.table, "_daily"), '"sent highs"', '"sent days"')
        # New rows then go to the file sooner, and fewer of them wait in memory.
        database.execute("SET write_buffer_row_group_count = 1")
        database.begin()
        if len(self.table) > 1:
            database.execute(f"CREATE SCHEMA IF NOT EXISTS {quoted(self.table[:-1])}")
        for table, types in [(tables.highs, TYPES), (tables.days, DAILY_TYPES)]:
            database.execute(f"CREATE TABLE IF NOT EXISTS {table} ({columns(types)})")
            described = database.execute(f"DESCRIBE {table}").fetchall()
            check_types(
                {name.lower(): kind for name, kind, *_ in described}, types, f"{table} in {self.file}"
            )
        for table, file, types in zip(tables[2:], files, (STAGED_TYPES, STAGED_DAY_TYPES), strict=True):
            database.execute(
                f"""
                CREATE TEMPORARY TABLE {table} AS
                FROM read_csv(
                    ?, columns = ?, header = true, auto_detect = false, quote = '"', escape = '"',
                    buffer_size = {_CSV_BUFFER_BYTES}
                )
                """,
                [str(file), types],
            )
        loaded = upsert(lambda sql: database.execute(sql).fetchall(), tables, staged, self.where)
        database.commit()
        return loaded


@retry(
    retry=retry_if_exception_type(DatabaseLocked),
    stop=stop_after_delay(_SECONDS_TO_WAIT_FOR_OTHER_PROGRAMS),
    wait=wait_fixed(0.2),
    reraise=True,
)
def _connect(file: Path) -> duckdb.DuckDBPyConnection:
    return open_duckdb(file)
