"""The adapter for a Databricks SQL warehouse, through the Statement Execution API, which has no sessions."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial

import pyarrow as pa
import requests
from databricks.sdk.service import sql

from slotwise.blocks import DatabricksSql
from slotwise.common.errors import SlotwiseError
from slotwise.common.logs import logger
from slotwise.common.stop import Stop
from slotwise.engine.retry import retry_transient
from slotwise.service import Attempt, NotFound, Phase, ReplyLost, Status
from slotwise.services.databricks.client import Workspace
from slotwise.services.sql.effects import Effect
from slotwise.services.sql.engine import Engine, Handle, Session, StatementRequest, write_outcome_unknown
from slotwise.services.sql.engines.databricks_values import bound
from slotwise.services.sql.script import Statement
from slotwise.services.sql.spool import Chunk, ResultSet

TAG = "slotwise_key"
SKEW = timedelta(minutes=15)
# CLOSED is a success whose result has expired, and FINISHED is the query history's word for one.
ENDS = {
    "SUCCEEDED": Phase.SUCCEEDED,
    "CLOSED": Phase.SUCCEEDED,
    "FINISHED": Phase.SUCCEEDED,
    "FAILED": Phase.FAILED,
    "CANCELED": Phase.CANCELLED,
}


class DatabricksWarehouse(Engine):
    dialect = "databricks"
    first_poll = 0.1

    def __init__(self, connection: str, block: DatabricksSql) -> None:
        super().__init__(connection)
        self.listing_lag = float(os.environ.get("SLOTWISE_LISTING_LAG", 120))
        self._block, self._id = block, str(block.warehouse_id)
        self._workspace = Workspace(block)
        self._stopped = False
        self._sought_since: dict[str, float] = {}

    def check_statements(self, statements: Sequence[Statement]) -> None:
        for statement in statements[:-1]:
            if statement.effect not in (Effect.READ, Effect.WRITE) and not _used(statement):
                raise SlotwiseError(
                    f"{statement.place}: a SQL warehouse runs each statement in a session of its own, "
                    "so this one would not reach those after it.",
                    "Use an all-purpose cluster, put the statements in one BEGIN ... END block, "
                    "or write a WITH clause or a --param in its place.",
                )

    def check(self, concurrency: int) -> None:
        try:
            with self._workspace.client() as client:
                self._stopped = client.warehouses.get(self._id).state != sql.State.RUNNING
        except NotFound as error:
            raise SlotwiseError(
                f"There is no SQL warehouse {self._id}. {error.message}", "Check the block's HTTP path."
            ) from None

    def open(self, session: Session) -> None:
        if self._stopped:
            self._stopped = False
            logger().info("The warehouse %s is not running. Starting it, and waiting for it.", self._id)
            # A statement starts it too, and waits as PENDING.
            with suppress(SlotwiseError), self._workspace.client() as client:
                client.warehouses.start(self._id)
        session.connection = {"catalog": self._block.catalog, "schema": self._block.schema_name}

    def send(self, session: Session, request: StatementRequest, attempt: Attempt) -> Handle:
        text, values = bound(request)
        with self._workspace.client() as client:
            reply = client.statement_execution.execute_statement(
                f"/* {attempt.key} */ {text}",
                self._id,
                parameters=[sql.StatementParameterListItem(**value) for value in values] or None,
                query_tags=[sql.QueryTag(TAG, attempt.key)],
                wait_timeout="0s",
                disposition=sql.Disposition.EXTERNAL_LINKS,
                format=sql.Format.ARROW_STREAM,
                **session.connection,
            )
        if not reply.statement_id:
            raise ReplyLost("The reply held no statement id.")
        session.connection.update(_used(request.statement))
        return Handle.of(attempt, reply.statement_id)

    def find(self, attempt: Attempt) -> list[str]:
        since = sql.TimeRange(start_time_ms=int((attempt.since - SKEW).timestamp() * 1000))
        sought = time.monotonic() - self._sought_since.setdefault(attempt.key, time.monotonic())
        for query in self._history(sql.QueryFilter(query_start_time_range=since, warehouse_ids=[self._id])):
            tagged = any(tag.value == attempt.key for tag in query.query_tags or ())
            if tagged or (query.query_text or "").startswith(f"/* {attempt.key} */"):
                return [Handle.of(attempt, query.query_id).run_id]
        if attempt.parameters["repeatable"]:
            return []
        # Databricks names no bound on the history's lag, so no wait proves that a write never arrived.
        if sought < self.listing_lag:
            raise ReplyLost("The query history does not list it yet.")
        raise write_outcome_unknown(
            "Its reply was lost, and the query history does not list it. --resume looks again."
        )

    def status(self, run_id: str) -> Status:
        handle = Handle.parse(run_id)
        try:
            with self._workspace.client() as client:
                status = client.statement_execution.get_statement(handle.id).status or sql.StatementStatus()
        except NotFound:
            # After 12 hours only the history remembers it.
            for query in self._history(sql.QueryFilter(statement_ids=[handle.id])):
                return _status(query.status, query.error_message)
            if handle.repeatable:
                return self.lost_status(handle, "Databricks no longer knows the statement.")
            raise
        return _status(status.state, status.error.message if status.error else None)

    def cancel(self, run_id: str) -> None:
        with suppress(NotFound), self._workspace.client() as client:
            client.statement_execution.cancel_execution(Handle.parse(run_id).id)

    def link(self, run_id: str) -> str:
        return self._workspace.link("/sql/history", queryId=Handle.parse(run_id).id)

    def fetch(self, handle: Handle, stop: Stop) -> ResultSet:
        manifest = retry_transient(partial(self._manifest, handle.id), stop, self.retry_seconds)
        if manifest.truncated:
            raise SlotwiseError(
                f"Databricks cut the result short, at {manifest.total_row_count or 0:,} rows.",
                "Select less, or write the result to a table.",
            )

        def chunks() -> Iterator[Chunk]:
            rows, index = 0, 0 if manifest.total_chunk_count else None
            while index is not None:
                if stop.is_set():
                    raise SlotwiseError(f"{stop.reason} while the result was being read.")
                table, index = retry_transient(
                    partial(self._chunk, handle.id, index), stop, self.retry_seconds
                )
                rows += len(table)
                yield from table.to_batches()
            if manifest.total_row_count not in (None, rows):
                raise SlotwiseError(f"Databricks sent {rows:,} rows of {manifest.total_row_count:,}.")

        columns = (manifest.schema and manifest.schema.columns) or []
        return ResultSet([column.name or "" for column in columns], chunks())

    def _manifest(self, statement_id: str) -> sql.ResultManifest:
        with self._workspace.client() as client:
            reply = client.statement_execution.get_statement(statement_id)
        if not reply.status or reply.status.state != sql.StatementState.SUCCEEDED:
            raise NotFound("The result has expired.")
        return reply.manifest or sql.ResultManifest()

    def _chunk(self, statement_id: str, index: int) -> tuple[pa.Table, int | None]:
        """One chunk and the next one's index. Each attempt asks for a new link, as they soon expire."""
        with self._workspace.client() as client:
            links = client.statement_execution.get_statement_result_chunk_n(
                statement_id, index
            ).external_links
        if not links:
            raise ReplyLost(f"Databricks gave no link to chunk {index} of the result.")
        try:
            # The link is its own credential. With no `auth`, requests would look for one in ~/.netrc.
            reply = requests.get(
                str(links[0].external_link),
                headers=links[0].http_headers,
                auth=lambda request: request,
                timeout=60,
            )
            reply.raise_for_status()
            return pa.ipc.open_stream(reply.content).read_all(), links[0].next_chunk_index
        except (OSError, pa.ArrowException) as error:
            # The error's own text would show the link.
            raise ReplyLost(
                f"Chunk {index} of the result could not be downloaded ({type(error).__name__}).",
                "This machine must be able to reach the workspace's cloud storage.",
            ) from None

    def _history(self, which: sql.QueryFilter) -> Iterator[sql.QueryInfo]:
        token = None
        while True:
            with self._workspace.client() as client:
                page = client.query_history.list(
                    filter_by=None if token else which, max_results=1000, page_token=token
                )
            yield from page.res or ()
            if not (page.has_next_page and (token := page.next_page_token)):
                return


def _status(state: sql.StatementState | sql.QueryStatus | None, error: str | None) -> Status:
    word = state.value if state else "Unknown"
    label = "PENDING, waiting for the warehouse" if word == "PENDING" else word
    return Status(ENDS.get(word, Phase.ACTIVE), label, error or "")


def _used(statement: Statement) -> dict[str, str]:
    """What a USE of a plain name chooses. It is then passed with each later statement."""
    keys = [word.key for word in statement.words]
    match keys[:1] + [word.text for word in statement.words[1:]]:
        case ["USE" | "SET", _, name] if keys[1] == "CATALOG":
            return {"catalog": name, "schema": "default"}
        case ["USE", *rest] if rest:
            match rest[1:] if keys[1] in ("SCHEMA", "DATABASE") else rest:
                case [schema]:
                    return {"schema": schema}
                case [catalog, ".", schema]:
                    return {"catalog": catalog, "schema": schema}
    return {}
