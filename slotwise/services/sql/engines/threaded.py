"""Engines whose driver blocks. A statement runs on a thread, and only that thread learns its outcome."""

import threading
import time
from abc import abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass

from slotwise.service import Attempt, Phase, Status
from slotwise.services.sql.engine import Engine, Handle, Session, StatementRequest
from slotwise.services.sql.spool import Chunk, ResultSet, Spool


@dataclass
class _Execution:
    session: Session
    # None while it runs, and text where its outcome is unknown.
    outcome: Status | str | None = None
    cancelled: bool = False


def _until_cancelled(chunks: Iterable[Chunk], execution: _Execution) -> Iterator[Chunk]:
    """Between two chunks an interrupt finds nothing running."""
    for chunk in chunks:
        if execution.cancelled:
            raise InterruptedError
        yield chunk


class ThreadedEngine(Engine):
    reattaches = outlives_process = False

    def __init__(self, connection: str) -> None:
        super().__init__(connection)
        self._executions: dict[str, _Execution] = {}

    @abstractmethod
    def execute(
        self, session: Session, request: StatementRequest, key: str
    ) -> AbstractContextManager[ResultSet]:
        """Entering sends the statement, and blocks until it has a result."""

    @abstractmethod
    def interrupt(self, session: Session) -> None: ...

    def cancel_elsewhere(self, handle: Handle) -> None:
        """Cancel a statement that another process sent."""

    def describe(self, error: Exception) -> tuple[str, bool]:
        """The engine's own message, and whether the connection is lost."""
        return str(error), False

    def is_write_conflict(self, error: Exception) -> bool:
        """Whether the statement was undone only because another session changed the same thing."""
        return False

    def send(self, session: Session, request: StatementRequest, attempt: Attempt) -> Handle:
        handle = Handle.of(attempt)
        execution = self._executions[handle.key] = _Execution(session)
        arguments = (execution, request, handle, Spool.of(handle.run_id))
        threading.Thread(target=self._work, args=arguments, daemon=True).start()
        return handle

    def status(self, run_id: str) -> Status:
        handle = Handle.parse(run_id)
        if not (execution := self._executions.get(handle.key)):
            return self.lost_status(
                handle, "The process that sent it is gone, and only that process could hear the outcome."
            )
        if (outcome := execution.outcome) is None:
            if execution.cancelled:
                # The first interrupt may have come before the statement did.
                self.interrupt(execution.session)
            return Status(Phase.ACTIVE, "Running")
        return self.lost_status(handle, outcome) if isinstance(outcome, str) else outcome

    def cancel(self, run_id: str) -> None:
        handle = Handle.parse(run_id)
        if not (execution := self._executions.get(handle.key)):
            self.cancel_elsewhere(handle)
        elif execution.outcome is None:
            execution.cancelled = True
            self.interrupt(execution.session)

    def close(self, session: Session) -> None:
        # Closing would wait for a statement that would not be interrupted.
        if not any(
            each.session is session and each.outcome is None for each in list(self._executions.values())
        ):
            with suppress(Exception):
                session.connection.close()

    def _work(self, execution: _Execution, request: StatementRequest, handle: Handle, spool: Spool) -> None:
        began, executed = time.monotonic(), False
        try:
            with self.execute(execution.session, request, handle.key) as table:
                executed = True
                if handle.repeatable:
                    table = ResultSet(table.columns, _until_cancelled(table.chunks, execution))
                if request.wants_result:
                    spool.save(table)
                else:
                    # A query's error may come with its last row.
                    deque(table.chunks, maxlen=0)
            execution.outcome = Status(Phase.SUCCEEDED, "Succeeded", seconds=time.monotonic() - began)
        except Exception as error:
            message, lost = self.describe(error)
            if lost or (executed and not handle.repeatable):
                execution.outcome = self.redacted(message)
            elif execution.cancelled:
                execution.outcome = Status(Phase.CANCELLED, "Cancelled")
            elif self.is_write_conflict(error) and not request.in_transaction:
                execution.outcome = Status(Phase.NOT_STARTED, "write conflict", message)
            else:
                execution.outcome = Status(Phase.FAILED, "Failed", message)
