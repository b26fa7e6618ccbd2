"""The adapter for a DuckDB file."""

import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from typing import Any

import duckdb
import pyarrow as pa

from slotwise.common.duckdb_file import DatabaseLocked, open_duckdb
from slotwise.compat import duckdb_errors
from slotwise.compat.worker_folder import output_path
from slotwise.service import Unreachable
from slotwise.services.sql.effects import CHANGES, QUERIES, Effect
from slotwise.services.sql.engine import Session, StatementRequest
from slotwise.services.sql.engines.threaded import ThreadedEngine
from slotwise.services.sql.inserts import Column
from slotwise.services.sql.script import Statement
from slotwise.services.sql.spool import CHUNK_ROWS, ResultSet

# A file that one thread is closing cannot be opened by another.
_opening = threading.Lock()
# DuckDB's own conversion to Arrow changes these types' values, or gives their inner bytes.
_AS_TEXT = {"uhugeint", "bignum", "bit", "time with time zone", "time_ns", "union", "variant", "geometry"}


class DuckDBFile(ThreadedEngine):
    dialect = "duckdb"
    rolls_back_ddl = True
    retry_seconds = 10.0

    def __init__(self, file: str) -> None:
        self._file = output_path(file).resolve()
        super().__init__(str(self._file))

    def open(self, session: Session) -> None:
        try:
            with _opening:
                session.connection = open_duckdb(self._file)
        except DatabaseLocked as error:
            raise Unreachable(error.message, error.remedy) from None

    @contextmanager
    def execute(self, session: Session, request: StatementRequest, key: str) -> Iterator[ResultSet]:
        statement, (text, values) = request.statement, request.bound("numeric_dollar", numbers=True)
        result = session.connection.sql(text, params=values)
        names = [] if result is None else result.columns
        # DuckDB answers a statement such as CREATE TABLE with a column that says nothing.
        placeholder = statement.effect != Effect.READ and names in (["Success"], ["Count"])
        if result is None or (placeholder and statement.verb not in CHANGES | QUERIES):
            yield ResultSet()
        else:
            reader = _exact(result).to_arrow_reader(CHUNK_ROWS)
            yield ResultSet(names, chain(reader, [pa.RecordBatch.from_pylist([], reader.schema)]))

    def has_groups(self, session: Session) -> bool:
        return True

    def columns_of(self, session: Session, table: str) -> Sequence[Column] | None:
        # DuckDB has triggers from version 2.
        with suppress(duckdb.CatalogException):
            if session.connection.execute("FROM duckdb_triggers() LIMIT 1").fetchall():
                return None
        with suppress(duckdb.Error):
            query = f'SELECT column_name, "default" FROM (DESCRIBE {table})'
            return [Column(*row) for row in session.connection.execute(query).fetchall()]
        return None

    def begin_group(self, session: Session) -> None:
        session.connection.execute("BEGIN").fetchall()

    def insert(self, session: Session, statement: Statement, key: str, in_group: bool) -> None:
        session.connection.execute(statement.text).fetchall()

    def undo_failed_insert(self, session: Session, earlier: Sequence[Statement]) -> None:
        for text in ["ROLLBACK", *(["BEGIN"] if earlier else []), *(each.text for each in earlier)]:
            session.connection.execute(text).fetchall()

    def is_write_conflict(self, error: Exception) -> bool:
        # Where other engines make a session wait for a lock, DuckDB fails its statement.
        return duckdb_errors.is_write_conflict(error)

    def interrupt(self, session: Session) -> None:
        session.connection.interrupt()

    def end_session(self, session: Session) -> None:
        with _opening:
            super().end_session(session)


def _exact(result: duckdb.DuckDBPyRelation) -> duckdb.DuckDBPyRelation:
    columns = [_exact_column(f"#{place}", kind) for place, kind in enumerate(result.types, 1)]
    if all(column[1:].isdigit() for column in columns):
        return result
    names = (name.replace('"', '""') for name in result.columns)
    return result.project(
        ", ".join(f'{column} AS "{name}"' for column, name in zip(columns, names, strict=True))
    )


def _exact_column(column: str, kind: Any) -> str:
    if _holds(kind, _AS_TEXT):
        return f"{column}::VARCHAR"
    if _holds(kind, {"timestamp_s"}):
        # Parquet counts in milliseconds or less, and only DuckDB knows to keep infinity infinite on the way.
        column += "::" + re.sub(r"\bTIMESTAMP_S(?=[,)\[]|$)", "TIMESTAMP_MS", str(kind))
    if _holds(kind, {"interval"}):
        # Arrow counts an interval's hours in nanoseconds, and DuckDB lets that overflow.
        refusal = "error('An interval of a million hours or more cannot be handed over. Cast it to text.')"
        return (
            rf"CASE WHEN regexp_matches({column}::VARCHAR, '\d{{7}}:\d\d:') THEN {refusal} ELSE {column} END"
        )
    return column


def _holds(kind: Any, types: set[str]) -> bool:
    parts = kind.children if kind.id in ("list", "array", "struct", "tuple", "map") else ()
    return kind.id in types or any(_holds(part, types) for _, part in parts if not isinstance(part, int))
