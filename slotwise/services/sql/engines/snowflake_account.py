"""The adapter for Snowflake. Statements are asynchronous, so they outlive a connection and a process."""

import json
import re
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import quote, unquote

from prefect_snowflake import SnowflakeConnector
from snowflake.connector import SnowflakeConnection
from snowflake.connector.constants import QueryStatus
from snowflake.connector.errors import Error, IntegrityError, OperationalError, ProgrammingError

from slotwise.common.errors import SlotwiseError
from slotwise.common.stop import Stop
from slotwise.engine.retry import retry_transient
from slotwise.secrets import load_block, was_rotated
from slotwise.service import Attempt, NotFound, Phase, ReplyLost, Status, Unreachable
from slotwise.services.sql.effects import Effect
from slotwise.services.sql.engine import Engine, Handle, Session, StatementRequest
from slotwise.services.sql.script import Statement
from slotwise.services.sql.spool import CHUNK_ROWS, Chunk, ResultSet

CANCELLED = 604
RESULT_EXPIRED = {709, 710}
# The connector's own errors, as opposed to the server's verdicts on a statement, are numbered from here.
CONNECTOR_ERRORS = 250_000
LABELS = {QueryStatus.RESUMING_WAREHOUSE: "waiting for the warehouse to start"}
_CREATE = re.compile(
    r"CREATE\s+(OR\s+(REPLACE|ALTER)\s+)?(TRANSIENT\s+)?(?P<kind>SCHEMA|DATABASE)\s+(?!ROLE\s)"
    r"""(?P<if_not_exists>IF\s+NOT\s+EXISTS\s+)?(?P<name>IDENTIFIER\s*\([^)]*\)|("[^"]*"|[\w$.])+)""",
    re.I,
)


class SnowflakeAccount(Engine):
    dialect = "snowflake"
    first_poll = 0.1
    listing_lag = 120.0

    def __init__(self, connection: str) -> None:
        super().__init__(connection)
        self._block = load_block(SnowflakeConnector, connection)
        self._spare: SnowflakeConnection | None = None
        self._lock = threading.Lock()
        self._done: set[str] = set()

    def check(self, concurrency: int) -> None:
        self._watcher()

    def open(self, session: Session) -> None:
        session.connection = self._connect()

    def send(self, session: Session, request: StatementRequest, attempt: Attempt) -> Handle:
        cursor, statement = session.connection.cursor(), request.statement
        # The connector itself moves the files of PUT and GET, and must see a change of the session.
        at_once = statement.verb in ("PUT", "GET") or statement.effect in (Effect.SETTING, Effect.BEGIN)
        # Snowflake does not say whether IF NOT EXISTS moves the session to what exists, so its answer is recorded.
        may_move = bool((created := _created(statement)) and created["if_not_exists"])
        at_once = at_once or may_move
        execute = cursor.execute if at_once else cursor.execute_async
        try:
            # The connector would resend after a 5xx, and Snowflake does not promise to notice.
            execute(*request.bound("qmark", numbers=True), _no_retry=not attempt.parameters["repeatable"])
        except Error as error:
            if _is_verdict(error):
                raise SlotwiseError(self.redacted(str(error))) from None
            raise ReplyLost(self.redacted(str(error))) from None
        if at_once:
            self._done.add(cursor.sfqid)
        place = [session.connection.database, session.connection.schema]
        return Handle.of(attempt, cursor.sfqid)._replace(detail=quote(json.dumps(place)) if may_move else "")

    def implied_settings(self, write: Statement, handle: Handle, since: Iterable[Statement]) -> str:
        """CREATE SCHEMA and CREATE DATABASE also act as a USE."""
        if not (created := _created(write)):
            return ""
        drop = rf"DROP\s+{created['kind']}\s+(IF\s+EXISTS\s+)?{re.escape(created['name'])}(\s|$)"
        if any(re.match(drop, statement.text, re.I) for statement in since):
            return ""
        if not handle.detail:
            return f"USE {created['kind']} {created['name']}"
        names = ['"' + name.replace('"', '""') + '"' for name in json.loads(unquote(handle.detail)) if name]
        return f"USE {'SCHEMA' if names[1:] else 'DATABASE'} {'.'.join(names)}" if names else ""

    def status(self, run_id: str) -> Status:
        handle = Handle.parse(run_id)
        if handle.id == handle.key:
            return self.lost_status(
                handle, "Snowflake's reply to it was lost; see the account's query history."
            )
        if handle.id in self._done:
            return Status(Phase.SUCCEEDED, QueryStatus.SUCCESS.name)
        with self._connection(handle) as connection:
            state = connection.get_query_status(handle.id)
            if state == QueryStatus.NO_DATA:
                raise NotFound(f"Snowflake does not know the query {handle.id}.")
            if state == QueryStatus.SUCCESS:
                return Status(Phase.SUCCEEDED, state.name)
            if state not in (
                QueryStatus.FAILED_WITH_ERROR,
                QueryStatus.FAILED_WITH_INCIDENT,
                QueryStatus.ABORTED,
            ):
                return Status(Phase.ACTIVE, LABELS.get(state, state.name))
            try:
                connection.get_query_status_throw_if_error(handle.id)
            except ProgrammingError as error:
                if error.errno == CANCELLED or state == QueryStatus.ABORTED:
                    return Status(Phase.CANCELLED, QueryStatus.ABORTED.name)
                # The connector also reports a status request that was refused as a failed query.
                if _is_verdict(error) or state == QueryStatus.FAILED_WITH_INCIDENT:
                    return Status(Phase.FAILED, state.name, str(error))
        raise NotFound(f"Snowflake does not say how the query {handle.id} ended.")

    def cancel(self, run_id: str) -> None:
        handle = Handle.parse(run_id)
        if handle.id == handle.key:
            raise SlotwiseError("Its query id is not known; see the account's query history.")
        with self._connection(handle) as connection:
            connection.cursor().abort_query(handle.id)

    def fetch(self, handle: Handle, stop: Stop) -> ResultSet:
        def begin() -> tuple[Any, list[Any]]:
            with self._connection(handle) as connection:
                if connection.get_query_status(handle.id) != QueryStatus.SUCCESS:
                    raise NotFound("Snowflake no longer has the result.")
                cursor = connection.cursor()
                # `get_results_from_sfqid` would run RESULT_SCAN, which need not keep the query's order.
                cursor.query_result(handle.id)
                return cursor, cursor.fetchmany(CHUNK_ROWS)

        def chunks(rows: list[Any]) -> Iterator[Chunk]:
            while rows:
                yield [tuple(bytes(v) if isinstance(v, bytearray) else v for v in row) for row in rows]
                with _translated():
                    rows = [] if stop.is_set() else cursor.fetchmany(CHUNK_ROWS)
            if stop.is_set():
                raise SlotwiseError(f"{stop.reason} while the result was being read.")

        if handle.id in self._done:
            return ResultSet()
        cursor, first = retry_transient(begin, stop, self.retry_seconds)
        return ResultSet([column.name for column in cursor.description], chunks(first))

    def end_session(self, session: Session) -> None:
        if session.connection:
            session.connection.close()

    def close(self) -> None:
        with suppress(Error):
            if self._spare:
                self._spare.close()

    @contextmanager
    def _connection(self, handle: Handle) -> Iterator[SnowflakeConnection]:
        """The statement's own connection while that works. Any other of that user can ask too."""
        session = self.sessions.get(handle.session)
        connection = session.connection if session and not session.lost else self._watcher()
        try:
            with _translated():
                yield connection
        except ReplyLost:
            if connection.expired or connection.is_closed():
                if session:
                    session.lost = True
                if connection is self._spare:
                    self._spare = None
            raise

    def _watcher(self) -> SnowflakeConnection:
        with self._lock:
            self._spare = self._spare or self._connect()
            return self._spare

    def _connect(self) -> SnowflakeConnection:
        block, began = self._block, time.monotonic()
        try:
            return block.credentials.get_client(  # type: ignore[no-any-return]
                database=block.database,
                schema=block.schema_,
                warehouse=block.warehouse,
                # The default style would put the values into the text.
                paramstyle="qmark",
                autocommit=True,
                client_session_keep_alive=True,
            )
        except (Error, ValueError) as error:
            kind = (
                Unreachable
                if isinstance(error, OperationalError) or was_rotated(block, began)
                else SlotwiseError
            )
            raise kind(f"{self.address['connection']} cannot connect: {error}", "Check the block.") from None


def _created(statement: Statement) -> re.Match[str] | None:
    return _CREATE.match(statement.text)


def _is_verdict(error: Error) -> bool:
    return isinstance(error, ProgrammingError | IntegrityError) and 0 < (error.errno or 0) < CONNECTOR_ERRORS


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except Error as error:
        kind = (
            NotFound if error.errno in RESULT_EXPIRED else SlotwiseError if _is_verdict(error) else ReplyLost
        )
        raise kind(f"Snowflake answered: {error}") from None
