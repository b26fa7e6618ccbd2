"""A table in Snowflake, reached through a prefect-snowflake `SnowflakeConnector` block."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from typing import Any
from uuid import uuid4

from prefect_snowflake import SnowflakeConnector
from snowflake.connector import DictCursor, Error, ProgrammingError, SnowflakeConnection
from snowflake.connector.constants import FIELD_ID_TO_NAME

from slotwise.common.errors import SlotwiseError
from slotwise.common.text import count
from slotwise.secrets import load_block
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
from slotwise.storage.base import FileStore

# By default Snowflake takes quotes as text, a backslash as an escape, and the ticker \N as NULL.
_CSV = """FILE_FORMAT = (
    TYPE = CSV FIELD_OPTIONALLY_ENCLOSED_BY = '"' ESCAPE_UNENCLOSED_FIELD = NONE NULL_IF = ('')
)"""
_TYPE_NAMES = {"TEXT": "VARCHAR", "DATE": "DATE", "REAL": "DOUBLE", "FIXED": "BIGINT"}
# Without a limit the connector resends a request for as long as the service answers 5xx.
_LIMITS = {"login_timeout": 60, "network_timeout": 3600}


class SnowflakeTable:
    def __init__(self, block_name: str, table: Sequence[str], stage: Sequence[str] | None) -> None:
        self._block = load_block(SnowflakeConnector, block_name)
        self._block_name = block_name
        self._table = [part.upper() for part in table]
        self._stage = stage and [part.upper() for part in stage]

    @property
    def where(self) -> str:
        return f"{'.'.join(self._table)} in {self._block_name}"

    def load(self, staged: Staged) -> Loaded:
        try:
            with self._turn(), closing(self._connect()) as connection:
                return self._load(connection, staged)
        except Error as error:
            raise SlotwiseError(
                f"{self.where} cannot be loaded: {error.msg}",
                "Check the block's account, login, role and warehouse, and --table and --stage.",
            ) from None

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Keep other loads of the table waiting, by a lock that a session of its own holds.

        Keys are not enforced, and a session is sure to see only what was committed before it began. So the load's
        own session must begin after the load before it has ended.
        """
        lock = quoted(self._table, "_LOCK")
        with closing(self._connect()) as connection:
            cursor = connection.cursor()
            cursor.execute(f"CREATE TABLE IF NOT EXISTS {lock} AS SELECT 0 AS loads")
            cursor.execute("BEGIN")
            try:
                cursor.execute(f"UPDATE {lock} SET loads = loads + 1")
                yield
            finally:
                with suppress(Error):
                    cursor.execute("ROLLBACK")

    def _connect(self) -> SnowflakeConnection:
        credentials = self._block.credentials
        try:
            credentials.resolve_private_key()
        except Exception as error:
            raise SlotwiseError(
                f"The private key in {self._block_name} cannot be read ({type(error).__name__}).",
                "Save the block again with a PEM key, and its passphrase if it has one.",
            ) from None
        limits = {name: value for name, value in _LIMITS.items() if name not in credentials.model_fields_set}
        # A block keeps its connection and gives it out again, so each session comes from a copy.
        connection: SnowflakeConnection = self._block.model_copy().get_connection(autocommit=True, **limits)
        return connection

    def _load(self, connection: SnowflakeConnection, staged: Staged) -> Loaded:
        cursor = connection.cursor()

        def execute(sql: str) -> Sequence[Any]:
            cursor.execute(sql)
            return cursor.fetchall()

        sent = f"SLOTWISE_{uuid4().hex.upper()}"
        tables = Tables(quoted(self._table), quoted(self._table, "_DAILY"), f"{sent}_HIGHS", f"{sent}_DAYS")
        for table, types in [(tables.highs, TYPES), (tables.days, DAILY_TYPES)]:
            execute(f"CREATE TABLE IF NOT EXISTS {table} ({columns(types)})")
            execute(f"SELECT * FROM {table} LIMIT 0")
            found = {
                c.name.lower(): _TYPE_NAMES.get(FIELD_ID_TO_NAME[c.type_code], "") for c in cursor.description
            }
            check_types(found, types, f"{table} in {self._block_name}")

        staging = staged.staging
        parts = [
            (tables.sent_highs, STAGED_TYPES, staging.folder, staged.rows),
            (tables.sent_days, STAGED_DAY_TYPES, staging.days_folder, staged.days),
        ]
        with nullcontext((None, None)) if self._stage else staged.as_two_files() as files:
            for (table, types, folder, rows), file in zip(parts, files, strict=True):
                # Every line arrives as text, headers too, so that nothing can take the ticker T or 1.10 for a value.
                lines = f"{table}_LINES"
                execute(f"CREATE TEMPORARY TABLE {lines} ({columns(dict.fromkeys(types, 'VARCHAR'))})")
                if file:
                    execute(f"PUT {_text(f'file://{file.as_posix()}')} @%{lines}")
                    execute(f"COPY INTO {lines} FROM @%{lines} {_CSV}")
                else:
                    self._copy_from_stage(connection, lines, staging.store, folder, rows)
                typed = ", ".join(f"CAST({name} AS {kind}) AS {name}" for name, kind in types.items())
                execute(
                    f"CREATE TEMPORARY TABLE {table} AS SELECT {typed} FROM {lines} WHERE month <> 'month'"
                )

        # DDL would commit a transaction, so it begins only here.
        execute("BEGIN")
        try:
            loaded = upsert(execute, tables, staged, self.where)
        except BaseException:
            with suppress(Error):
                execute("ROLLBACK")
            raise
        execute("COMMIT")
        return loaded

    def _copy_from_stage(
        self, connection: SnowflakeConnection, lines: str, store: FileStore, folder: str, rows: int
    ) -> None:
        """Copy the run's whole folder, as a list of files is limited to 1,000 names."""
        assert self._stage
        place = f"@{'.'.join(self._stage)}/{folder}/"
        cursor = connection.cursor(DictCursor)
        cursor.execute(f"COPY INTO {lines} FROM {_text(place)} {_CSV}")
        # A folder that does not exist is no error to COPY: it answers with one row that has only a status.
        files = [{name.lower(): value for name, value in row.items()} for row in cursor.fetchall()]
        arrived = sum(file["rows_loaded"] - 1 for file in files if "rows_loaded" in file)
        if arrived != rows:
            raise SlotwiseError(
                f"{count(rows, 'row')} went to {store.where(folder)}, but Snowflake found "
                f"{arrived:,} in {place}, and that stage points at {self._stage_url(cursor)}",
                f"Nothing was loaded. The stage's URL must be {store.where('').rstrip('/')}/",
            )

    def _stage_url(self, cursor: DictCursor) -> str:
        assert self._stage
        *schema, name = self._stage
        with suppress(ProgrammingError):
            cursor.execute(f"SHOW STAGES IN SCHEMA {'.'.join(schema)}" if schema else "SHOW STAGES")
            for stage in cursor.fetchall():
                if stage["name"].upper() == name:
                    return str(stage["url"] or "Snowflake's internal storage")
        return "a place that this role cannot look up"


def _text(value: str) -> str:
    """A path in quotes, which one with a space needs."""
    return "'" + value.replace("\\", "\\\\").replace("'", "\\'") + "'"
