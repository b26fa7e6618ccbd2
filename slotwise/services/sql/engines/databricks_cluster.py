"""The adapter for an all-purpose Databricks cluster, through the Command Execution API.

An execution context is the session. It outlives this process, so another one can follow its commands.
The API's own SQL takes no parameters and cuts results short, so the context runs Python: see on_cluster.
"""

import base64
import json
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.resources import files
from typing import Any

import pyarrow as pa
from databricks.sdk import WorkspaceClient
from databricks.sdk.service.compute import CommandStatus, ContextStatus, Language, ResultType, State

from slotwise.blocks import DatabricksSql
from slotwise.common.errors import SlotwiseError
from slotwise.common.http import Rejected
from slotwise.common.stop import Stop
from slotwise.engine.retry import retry_transient
from slotwise.service import Attempt, Busy, NotFound, Phase, ReplyLost, Status
from slotwise.services.databricks.client import ServerError, Workspace
from slotwise.services.sql.engine import Engine, Handle, Session, StatementRequest
from slotwise.services.sql.engines.databricks_values import bound
from slotwise.services.sql.spool import Chunk, ResultSet

PROGRAM = files(__package__).joinpath("on_cluster.py").read_text()
# How much a command may print is not documented, so a page that comes back cut is asked for in smaller ones.
# Up to Runtime 16.4 a notebook cuts its output at 50,000 characters, which SMALL_PAGE_BYTES fits as base64.
PAGE_BYTES, SMALL_PAGE_BYTES, LEAST_PAGE_BYTES = 2**20, 2**15, 2**12
# A context counts as lost when its cluster is up, and has answered only errors about it for this long.
CONTEXT_SECONDS = 600.0
UP = (State.RUNNING, State.RESIZING)
ENDED = (CommandStatus.FINISHED, CommandStatus.ERROR, CommandStatus.CANCELLED)
Json = dict[str, Any]


class DatabricksCluster(Engine):
    dialect = "databricks"
    first_poll = 0.1
    retry_seconds = 1800.0

    def __init__(self, connection: str, block: DatabricksSql) -> None:
        super().__init__(connection)
        self._block, self._id = block, str(block.cluster_id)
        self._workspace = Workspace(block)
        self._starting = False
        self._lock = threading.Lock()
        self._cancelled: set[str] = set()
        self._failing_since: dict[str, float] = {}

    def check(self, concurrency: int) -> None:
        try:
            with self._workspace.client() as client:
                client.clusters.get(self._id)
        except NotFound as error:
            raise SlotwiseError(
                f"There is no cluster {self._id}. {error.message}", "Check the block's HTTP path."
            ) from None

    def open(self, session: Session) -> None:
        with self._workspace.client() as client:
            if session.connection is None:
                self._have_running(client)
                created: Any = client.command_execution.create(cluster_id=self._id, language=Language.PYTHON)
                session.id = session.connection = str(created.response.id)
            state = client.command_execution.context_status(self._id, session.id).status
        if state == ContextStatus.ERROR:
            raise SlotwiseError(f"The cluster {self._id} could not open a session.", "See its driver's log.")
        if state != ContextStatus.RUNNING:
            raise Busy(f"the cluster {self._id} is opening a session.").after(0.25)

    def send(self, session: Session, request: StatementRequest, attempt: Attempt) -> Handle:
        text, values = bound(request)
        message = {
            "key": attempt.key,
            "text": text,
            "values": values,
            "lazy": request.statement.is_query,
            "wants_result": request.wants_result,
            "catalog": self._block.catalog,
            "schema": self._block.schema_name,
        }
        try:
            return Handle.of(attempt, self._command(session.id, message))
        except NotFound:
            session.lost = True
            raise

    def find(self, attempt: Attempt) -> list[str]:
        """Commands cannot be listed. A question waits in line behind the statement, and so stands for it."""
        try:
            return [
                Handle.of(attempt, self._command(attempt.parameters["session"], {"key": attempt.key})).run_id
            ]
        except NotFound:
            return super().find(attempt)

    def status(self, run_id: str) -> Status:
        handle = Handle.parse(run_id)
        try:
            answer = self._answer(handle.session, handle.id)
        except Busy as busy:
            if busy.message not in CommandStatus.__members__:
                raise
            return Status(Phase.ACTIVE, busy.message)
        except NotFound:
            answer = {"error": "Its session is gone, as when the cluster restarts."}
        match answer.get("state"):
            case "succeeded":
                return Status(Phase.SUCCEEDED, "FINISHED")
            case "unsent":
                return Status(Phase.NOT_STARTED, "never arrived")
            case state if handle.key in self._cancelled and (state == "failed" or handle.repeatable):
                return Status(Phase.CANCELLED, "CANCELLED")
            case "failed":
                return Status(Phase.FAILED, "FAILED", answer["error"])
        return self.lost_status(
            handle, answer.get("error") or "It was interrupted, perhaps while it was committing."
        )

    def cancel(self, run_id: str) -> None:
        handle = Handle.parse(run_id)
        self._cancelled.add(handle.key)
        with suppress(NotFound), self._client() as client:
            client.command_execution.cancel(
                cluster_id=self._id, context_id=handle.session, command_id=handle.id
            )
        # The command may be only a question about the statement. The end of its session ends both.
        if handle.session not in self.sessions:
            self.end_session(Session(handle.session))

    def link(self, run_id: str) -> str:
        return self._workspace.link(f"/compute/clusters/{self._id}")

    def fetch(self, handle: Handle, stop: Stop) -> ResultSet:
        answer = retry_transient(lambda: self._answer(handle.session, handle.id), stop, self.retry_seconds)
        if "columns" not in answer:
            raise SlotwiseError(f"It succeeded, but its result could not be read: {answer.get('error')}")
        return ResultSet(
            answer["columns"], self._download(handle, answer["bytes"], stop) if answer["columns"] else ()
        )

    def end_session(self, session: Session) -> None:
        def destroy() -> None:
            with suppress(NotFound), self._client() as client:
                client.command_execution.destroy(self._id, session.id)

        retry_transient(destroy)

    def _download(self, handle: Handle, total: int, stop: Stop) -> Iterator[Chunk]:
        size = PAGE_BYTES
        with tempfile.TemporaryFile() as file:
            while file.tell() < total:
                page = self._page(handle, file.tell(), size, stop)
                if len(page) == min(size, total - file.tell()):
                    file.write(page)
                elif (size := min(size // 2, SMALL_PAGE_BYTES)) < LEAST_PAGE_BYTES:
                    raise SlotwiseError(
                        "The cluster cuts its answers short, so the result cannot be read whole."
                    )
            file.seek(0)
            yield from pa.ipc.open_stream(file)

    def _page(self, handle: Handle, offset: int, size: int, stop: Stop) -> bytes:
        if stop.is_set():
            raise SlotwiseError(f"{stop.reason} while the result was being read.")
        request = {"key": handle.key, "offset": offset, "size": size}
        command = retry_transient(lambda: self._command(handle.session, request), stop, self.retry_seconds)
        answer = retry_transient(lambda: self._answer(handle.session, command), stop, self.retry_seconds)
        try:
            return base64.b64decode(answer.get("data", ""), validate=True)
        except ValueError:
            return b""

    def _command(self, context: str, request: Json) -> str:
        # The request is sent as one Python string, which the program reads as JSON.
        call = f"print(serve(spark, globals().setdefault('slotwise', {{}}), {json.dumps(request)!a}))"
        with self._client() as client:
            created: Any = client.command_execution.execute(
                cluster_id=self._id,
                context_id=context,
                language=Language.PYTHON,
                command=f"{PROGRAM}\n{call}",
            )
        return str(created.response.id)

    def _answer(self, context: str, command: str) -> Json:
        """What the program printed. Raises Busy, with the command's state, until it has ended."""
        try:
            with self._client() as client:
                reply = client.command_execution.command_status(self._id, context, command)
        except (ServerError, Rejected) as error:
            if self._is_lost(context):
                raise NotFound(error.message) from None
            raise
        self._failing_since.pop(context, None)
        if reply.status not in ENDED:
            raise Busy((reply.status or CommandStatus.RUNNING).name).after(0.1)
        if reply.results and reply.results.result_type == ResultType.TEXT:
            # Libraries may print before the program does, and after it.
            for line in reversed(str(reply.results.data).splitlines()):
                with suppress(ValueError):
                    if line.startswith(('{"state"', '{"data"')):
                        return dict(json.loads(line))
        return {"error": reply.results and reply.results.summary}

    @contextmanager
    def _client(self) -> Iterator[WorkspaceClient]:
        try:
            with self._workspace.client() as client:
                yield client
        except (Busy, NotFound):
            raise
        except SlotwiseError as error:
            if not self._is_up():
                raise NotFound(error.message) from None
            raise

    def _is_lost(self, context: str) -> bool:
        """How the API words a lost context is not documented, so this does not rest on the words alone."""
        with self._workspace.client() as client:
            client.clusters.get(self._id)
            try:
                return (
                    client.command_execution.context_status(self._id, context).status == ContextStatus.ERROR
                )
            except (ServerError, Rejected):
                since = self._failing_since.setdefault(context, time.monotonic())
                return time.monotonic() > since + CONTEXT_SECONDS

    def _is_up(self) -> bool:
        try:
            with self._workspace.client() as client:
                return client.clusters.get(self._id).state in (*UP, State.UNKNOWN, None)
        except SlotwiseError:
            return True

    def _have_running(self, client: WorkspaceClient) -> None:
        with self._lock:
            cluster = client.clusters.get(self._id)
            if cluster.state in UP:
                self._starting = False
                return
            if cluster.state == State.ERROR or (cluster.state == State.TERMINATED and self._starting):
                raise SlotwiseError(f"The cluster {self._id} did not start: {cluster.state_message}")
            if cluster.state == State.TERMINATED:
                try:
                    client.clusters.start(self._id)
                except (Busy, ReplyLost):
                    raise
                except SlotwiseError:
                    # Someone else may just have started it.
                    if client.clusters.get(self._id).state == State.TERMINATED:
                        raise
            self._starting = self._starting or cluster.state == State.PENDING
        raise Busy(f"the cluster {self._id} is not running, and is being started.")
