"""The adapter for a DuckDB file."""

import threading
import uuid
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain

import duckdb
import pyarrow as pa

from slotwise.common.errors import SlotwiseError
from slotwise.compat.worker_folder import output_path
from slotwise.service import Unreachable
from slotwise.services.sql.effects import CHANGES, QUERIES, Effect
from slotwise.services.sql.engine import Order, Session
from slotwise.services.sql.engines.threaded import Threaded
from slotwise.services.sql.spool import CHUNK_ROWS, Table

# Queries do follow this warning's advice. The other statements' results are small.
warnings.filterwarnings("ignore", "Arrow output on a DB-API result")
# A file that one thread is closing cannot be opened by another.
_opening = threading.Lock()


class DuckDBFile(Threaded):
    dialect = "duckdb"
    rolls_back_ddl = True
    patience = 10.0

    def __init__(self, file: str) -> None:
        self._file = output_path(file).resolve()
        super().__init__(str(self._file))

    def open(self, session: Session) -> None:
        try:
            with _opening:
                if not self._file.exists() or not self._file.stat().st_size:
                    self._create()
                session.connection = duckdb.connect(self._file)
        except (duckdb.Error, OSError) as error:
            cause = str(error).splitlines()[0]
            if "lock" in cause.partition('"')[0].lower():
                raise Unreachable(
                    f"{self._file} is locked by another program: {cause}", "Close that program's connection."
                ) from None
            raise SlotwiseError(f"{self._file} cannot be opened: {cause}") from None
        # It would draw on standard output.
        session.connection.execute("SET enable_progress_bar = false")

    @contextmanager
    def execute(self, session: Session, order: Order, key: str) -> Iterator[Table]:
        statement, (text, values) = order.statement, order.bound("numeric_dollar", numbers=True)
        # Only a relation streams, and only `execute` says how many rows a change has touched.
        connection = session.connection
        result = (
            connection.sql(text, params=values) if statement.is_query else connection.execute(text, values)
        )
        names = [column[0] for column in result.description or ()]
        placeholder = statement.effect != Effect.READ and names in ([], ["Success"], ["Count"])
        if placeholder and statement.verb not in CHANGES | QUERIES:
            result.fetchall()
            yield Table()
        else:
            reader = result.to_arrow_reader(CHUNK_ROWS)
            yield Table(names, chain(reader, [pa.RecordBatch.from_pylist([], reader.schema)]))

    def gave_way(self, error: Exception) -> bool:
        # Where other engines make a session wait for a lock, DuckDB fails its statement.
        return isinstance(error, duckdb.TransactionException) and "conflict" in str(error).lower()

    def interrupt(self, session: Session) -> None:
        session.connection.interrupt()

    def close(self, session: Session) -> None:
        with _opening:
            super().close(session)

    def _create(self) -> None:
        # Killed while it writes a new file's headers, DuckDB would leave a file that it cannot open.
        self._file.parent.mkdir(parents=True, exist_ok=True)
        draft = self._file.with_name(f"{self._file.name}.{uuid.uuid4().hex[:8]}")
        duckdb.connect(draft).close()
        if self._file.exists() and self._file.stat().st_size:
            draft.unlink()
        else:
            draft.replace(self._file)
