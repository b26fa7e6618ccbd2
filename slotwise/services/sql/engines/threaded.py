"""Engines whose driver blocks. A statement runs on a thread, and only that thread learns its outcome."""

import threading
import time
from abc import abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass

from slotwise.service import Attempt, Phase, Status
from slotwise.services.sql.engine import Engine, Handle, Session, StatementRequest
from slotwise.services.sql.inserts import Column, constant_insert, is_constant
from slotwise.services.sql.script import Statement
from slotwise.services.sql.spool import Chunk, ResultSet, Spool

# A group of INSERTs holds its locks until it commits, so it is cut short after this long.
GROUP_SECONDS = 1.0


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
        self._last_of_session: dict[str, _Execution] = {}

    @abstractmethod
    def execute(
        self, session: Session, request: StatementRequest, key: str
    ) -> AbstractContextManager[ResultSet]:
        """Entering sends the statement, and blocks until it has a result."""

    @abstractmethod
    def interrupt(self, session: Session) -> None: ...

    def can_group(self, session: Session, statement: Statement, in_transaction: bool) -> bool:
        if not (statement.is_plain_insert and self.has_groups(session)):
            return False
        if in_transaction:
            return True
        if not (insert := constant_insert(statement)):
            return False
        if insert.table not in session.tables:
            session.tables[insert.table] = self.columns_of(session, insert.table)
        if not (columns := session.tables[insert.table]):
            return False
        return all(is_constant(each.default or "NULL", self.dialect) for each in insert.leaves_out(columns))

    def has_groups(self, session: Session) -> bool:
        return False

    def columns_of(self, session: Session, table: str) -> Sequence[Column] | None:
        """In their order. None unless it is an ordinary table with no trigger or rule."""
        raise NotImplementedError

    def begin_group(self, session: Session) -> None:
        raise NotImplementedError

    def insert(self, session: Session, statement: Statement, key: str, in_group: bool) -> None:
        raise NotImplementedError

    def undo_failed_insert(self, session: Session, earlier: Sequence[Statement]) -> None:
        """Leave the group's transaction open and holding just the earlier INSERTs. With none, end it."""
        raise NotImplementedError

    def cancel_elsewhere(self, handle: Handle) -> None:
        """Cancel a statement that another process sent."""

    def describe(self, error: Exception) -> tuple[str, bool]:
        """The engine's own message, and whether the connection is lost."""
        return str(error), False

    def is_write_conflict(self, error: Exception) -> bool:
        """Whether the statement was undone only because another session changed the same thing."""
        return False

    def send(self, session: Session, request: StatementRequest, attempt: Attempt) -> Handle:
        if not request.statement.is_plain_insert:
            session.tables.clear()
        handle = Handle.of(attempt)
        execution = self._executions[handle.key] = self._last_of_session[session.id] = _Execution(session)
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

    def end_session(self, session: Session) -> None:
        # Closing would wait for a statement that would not be interrupted.
        if not (last := self._last_of_session.pop(session.id, None)) or last.outcome is not None:
            with suppress(Exception):
                session.connection.close()

    def _work(self, execution: _Execution, request: StatementRequest, handle: Handle, spool: Spool) -> None:
        began, executed = time.monotonic(), False
        try:
            if request.inserts:
                self._insert_all(execution, request, handle.key)
            else:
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
            # A write whose transaction has an id commits only after its result has been read.
            if lost or (executed and not (handle.repeatable or handle.detail)):
                execution.outcome = self.redacted(message)
            elif execution.cancelled:
                execution.outcome = Status(Phase.CANCELLED, "Cancelled")
            elif self.is_write_conflict(error) and not request.in_transaction:
                execution.outcome = Status(Phase.NOT_STARTED, "write conflict", message)
            else:
                execution.outcome = Status(Phase.FAILED, "Failed", message)

    def _insert_all(self, execution: _Execution, request: StatementRequest, key: str) -> None:
        session, in_group = execution.session, not request.in_transaction
        until = time.monotonic() + GROUP_SECONDS
        if in_group:
            self.begin_group(session)
        for statement in request.inserts:
            if execution.cancelled:
                raise InterruptedError
            try:
                self.insert(session, statement, key, in_group)
            except Exception as error:
                if not in_group or execution.cancelled or self.describe(error)[1]:
                    raise
                # The statement is then sent on its own, to fail as it would have without a group.
                return self.undo_failed_insert(session, request.inserts[: session.inserted])
            session.inserted += 1
            if time.monotonic() > until:
                break
        return None
