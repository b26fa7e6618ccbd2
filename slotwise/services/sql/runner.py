"""Taking one item through a script: each statement is one entry in the ledger, and one run on the loop.

An item's entries are `ITEM-wN` for its Nth write or a group that begins with it,
`ITEM-rDIGESTgN` for the Nth time that a read is run,
and `ITEM-sRANDOM` for what lasts only as long as its session.
"""

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from itertools import count, takewhile
from typing import Any

from slotwise.common.digest import digest
from slotwise.common.errors import SlotwiseError
from slotwise.common.logs import logger
from slotwise.common.text import count as count_of
from slotwise.engine.loop import Loop
from slotwise.engine.plan import RETRY_SECONDS
from slotwise.engine.results import Run
from slotwise.engine.retry import retry_transient
from slotwise.service import Busy, NotFound, OutcomeUnknown, Parameters, Phase
from slotwise.services.sql.effects import QUERIES, Effect
from slotwise.services.sql.engine import Engine, Handle, Session, StatementRequest
from slotwise.services.sql.results import Rows
from slotwise.services.sql.script import Statement, parse_script
from slotwise.services.sql.spool import ResultSet, Spool
from slotwise.services.sql.steps import START_OVER, Lifetime, Step, remaining
from slotwise.state.ledger import AttemptRecord
from slotwise.state.ledger.task_records import UNKNOWN

MOST_LOST_SESSIONS = 3
# So many plain INSERTs in a row are sent as one group, with one transaction and one record.
FEWEST_IN_A_GROUP, MOST_IN_A_GROUP = 10, 2000


class ScriptRunner:
    """`run` returns the last statement's Run, whose output is the Rows of its result."""

    def __init__(
        self, engine: Engine, loop: Loop, entry: str, values: Parameters, retry: Callable[[Run], bool]
    ) -> None:
        self._loop, self._attempts, self._stop, self._engine = loop, loop.attempts, loop.stop, engine
        self._entry, self._values, self._retry = entry, values, retry
        self._steps = self._engine.steps
        self._writes = [step for step in self._steps if step.lifetime == Lifetime.DATABASE]
        self._numbers = {id(step): number for number, step in enumerate(self._writes, 1)}
        self._lost = 0
        self._began = datetime.now(UTC)
        self._inherited: set[str] = set()
        # The record of each write that has finished, in order. The writes of a group share one.
        self._finished_writes: list[AttemptRecord] = []

    def run(self) -> Run:
        try:
            run = self._settle_unfinished() or self._go_on()
        except OutcomeUnknown as error:
            run = Run(UNKNOWN, error=str(error))
        if run.state != UNKNOWN:
            for session in self._inherited:
                self._close(Session(session))
        return replace(run, duration=self._attempts.seconds_of_parts(self._entry)) if run.succeeded else run

    def _settle_unfinished(self) -> Run | None:
        """See to its end what an earlier process left running. Returns a Run only to end the item with it."""
        wanted = {f"{self._entry}-r{step.digest}" for step in self._steps if self._engine.reattaches}
        for record in self._attempts.unfinished(self._entry):
            intent = self._attempts.attempt(record).parameters
            self._inherited.add(intent["session"])
            if intent["repeatable"] and record.entry.rpartition("g")[0] not in wanted:
                self._loop.abandon(record)
            elif (run := self._loop.rejoin(record)) and not run.succeeded:
                lost_read = intent["repeatable"] and run.state == UNKNOWN and not self._stop.is_set()
                if not (lost_read or run.state == Phase.NOT_STARTED):
                    return self._placed(run, intent["place"])
            if intent["repeatable"] and not record.end:
                self._attempts.ended(record, Phase.CANCELLED)
        return None

    def _go_on(self) -> Run:
        while True:
            self._check_unchanged()
            finished = self._count_finished(len(self._steps))
            if record := self._finished(self._steps[-1]):
                if not record.is_marked:
                    with suppress(NotFound):
                        return self._with_result(record)
                if self._steps[-1].lifetime == Lifetime.DATABASE:
                    return self._without_result(record)
                finished = self._count_finished(len(self._steps) - 1)
            steps = remaining(self._steps, finished, partial(self._implied_settings, finished))
            if finished:
                logger().info("Going on from %s.", self._steps[finished].statement.place)
            if run := self._in_new_session(steps):
                return run

    def _implied_settings(self, finished: int, position: int) -> list[Statement]:
        write, engine = self._steps[position].statement, self._engine
        since = (self._steps[later].statement for later in range(position + 1, finished))
        record = self._finished(self._steps[position])
        text = record and engine.implied_settings(write, Handle.parse(self._run_id(record)), since)
        return (
            [replace(each, place=write.place) for each in parse_script(text, "", engine.dialect)]
            if text
            else []
        )

    def _in_new_session(self, steps: list[Step]) -> Run | None:
        """None asks for another session."""
        with self._session() as session:
            position, alone = 0, -1
            while position < len(steps):
                group = self._inserts_from(session, steps, position) if position != alone else []
                run = (
                    self._execute_group(session, group) if group else self._execute(session, steps[position])
                )
                if run.succeeded:
                    position += session.inserted if group else 1
                    # A group that ends early may have met a statement that fails.
                    alone = position if group and session.inserted < len(group) else -1
                    continue
                if run.state == UNKNOWN and self._engine.reattaches:
                    # The statement may be running still, and a later process can ask its session.
                    del self._engine.sessions[session.id]
                if not self._may_retry(run, session):
                    return run
                if session.lost or group or (session.request and session.request.in_transaction):
                    return None
            return run

    def _inserts_from(self, session: Session, steps: list[Step], position: int) -> list[Step]:
        """The last statement is never in a group, because its result is the script's."""
        following = map(steps.__getitem__, range(position, min(position + MOST_IN_A_GROUP, len(steps) - 1)))
        inside = steps[position].in_transaction
        lifetime = Lifetime.SESSION if inside else Lifetime.DATABASE

        def can_join(step: Step) -> bool:
            return step.lifetime == lifetime and self._engine.can_group(session, step.statement, inside)

        group = list(takewhile(can_join, following))
        return group if len(group) >= FEWEST_IN_A_GROUP else []

    def _execute_group(self, session: Session, group: list[Step]) -> Run:
        """Until its COMMIT a group is as safe to repeat as a read. The COMMIT is the write that the ledger keeps."""
        first, statements = group[0], [step.statement for step in group]
        session.inserted = 0
        request = StatementRequest(first.statement, {}, False, first.in_transaction, statements)
        run = self._send(session, request, f"{self._entry}-s{uuid.uuid4().hex[:16]}", {"repeatable": True})
        if not run.succeeded:
            return self._placed(run, statements[min(session.inserted, len(group) - 1)].place)
        if not (done := group[: session.inserted]):
            return run
        logger().info("%s: %s", first.statement.place, count_of(len(done), "INSERT"))
        if first.in_transaction:
            return run
        commit = StatementRequest(parse_script("COMMIT", "", self._engine.dialect)[0], {}, False, True)
        intent = {"repeatable": False, "digest": digest([step.digest for step in done]), "writes": len(done)}
        run = self._send(session, commit, self._name(first), {**intent, "place": first.statement.place})
        return self._placed(run, first.statement.place)

    def _send(self, session: Session, request: StatementRequest, entry: str, intent: dict[str, Any]) -> Run:
        if self._stop.is_set():
            return Run(Phase.CANCELLED.value)
        if self._loop.is_overdue(self._began):
            return Run(Phase.FAILED.value, error=self._loop.timed_out())
        session.request, intent = request, {"place": request.statement.place, "session": session.id, **intent}
        if not intent["repeatable"] and (transaction := self._engine.transaction_of(session, request)):
            intent["transaction"] = transaction
        run = self._loop.run(entry, intent, self._began)
        record = self._attempts.latest(entry)
        sent_by = record and self._attempts.attempt(record).parameters["session"]
        if run.succeeded and not intent["repeatable"] and sent_by != session.id:
            raise OutcomeUnknown(
                f"{intent['place']}: another run is carrying out this script, so this one stops."
            )
        return run

    def _execute(self, session: Session, step: Step) -> Run:
        statement, entry, last = step.statement, self._name(step), step is self._steps[-1]
        request = StatementRequest(
            statement, self._values, last, step.in_transaction or statement.effect == Effect.END
        )
        if not self._stop.is_set():
            logger().info("%s: %s", statement.place, statement.verb)
        intent = {"digest": step.digest, "repeatable": step.lifetime != Lifetime.DATABASE}
        run = self._placed(self._send(session, request, entry, intent), statement.place)
        if not (last and run.succeeded and (record := self._attempts.latest(entry))):
            return run
        try:
            if (
                session.lost
                and step.lifetime == Lifetime.DATABASE
                and not Spool.of(self._run_id(record)).path.exists()
            ):
                # The write is known to have committed, though its connection dropped.
                return self._without_result(record)
            return self._with_result(record)
        except NotFound as error:
            session.lost = True
            return Run(Phase.FAILED.value, error=str(error))

    def _may_retry(self, run: Run, session: Session) -> bool:
        if run.state != Phase.FAILED or self._stop.is_set():
            return False
        if session.lost and self._lost < MOST_LOST_SESSIONS:
            self._lost += 1
            logger().warning("Going on in a new session, after: %s", run.error)
        elif not self._retry(run):
            return False
        self._stop.wait(min(self._loop.poll, RETRY_SECONDS))
        self._began = datetime.now(UTC)
        return True

    @contextmanager
    def _session(self) -> Iterator[Session]:
        session, said = Session(), ""

        def open_it() -> None:
            nonlocal said
            try:
                self._engine.open(session)
            except Busy as busy:
                if said != busy.message:
                    said = busy.message
                    logger().info("Waiting: %s", said)
                raise

        try:
            if not self._stop.is_set():
                retry_transient(open_it, self._stop, self._engine.retry_seconds)
        except SlotwiseError:
            if not self._stop.is_set():
                raise
        self._engine.sessions[session.id] = session
        try:
            yield session
        finally:
            if self._engine.sessions.pop(session.id, None) and session.connection is not None:
                self._close(session)

    def _close(self, session: Session) -> None:
        # The work is done or has failed by now, and every engine drops an idle session in the end.
        with suppress(Exception):
            self._engine.end_session(session)

    def _with_result(self, record: AttemptRecord) -> Run:
        spool, place = Spool.of(self._run_id(record)), self._steps[-1].statement.place
        try:
            if not spool.path.exists():
                spool.save(self._engine.fetch(Handle.parse(self._run_id(record)), self._stop))
            # However old it is, it is in use now.
            spool.path.touch()
        except OSError as error:
            raise SlotwiseError(
                f"{place}: the result cannot be kept in {spool.path.parent}: {error.strerror}."
            ) from None
        except SlotwiseError as error:
            raise type(error)(f"{place}: {error.message}", error.remedy) from None
        return replace(self._loop.run(record.entry, {}), output=Rows(spool))

    def _without_result(self, record: AttemptRecord) -> Run:
        statement = self._steps[-1].statement
        if statement.verb in QUERIES or "RETURNING" in statement.keys:
            raise SlotwiseError(
                f"{statement.place}: this has run, and its result is no longer kept.",
                "It may write, so it was not sent again.",
            )
        Spool.of(self._run_id(record)).save(ResultSet())
        return self._with_result(record)

    def _run_id(self, record: AttemptRecord) -> str:
        """A statement that was marked as succeeded may have none of its own."""
        return record.run_id or Handle.of(self._attempts.attempt(record)).run_id

    def _check_unchanged(self) -> None:
        """The writes that have finished must still be the script's first ones. All else may be edited."""
        finished, number = self._all_finished_writes(), 0
        while number < len(finished):
            intent = self._attempts.attempt(finished[number]).parameters
            first, number = number, number + intent.get("writes", 1)
            digests = [step.digest for step in self._writes[first:number]]
            if intent["digest"] not in ([digest(digests)] if "writes" in intent else digests):
                raise SlotwiseError(
                    f"{intent['place']}: the write that stood here has finished, and the script has since "
                    "been changed at or before it, so it cannot be resumed.",
                    f"Undo that change, or add --keep-changed to keep an item that has succeeded. Or: {START_OVER}",
                )

    def _count_finished(self, among: int) -> int:
        return next((place for place in range(among, 0, -1) if self._finished(self._steps[place - 1])), 0)

    def _all_finished_writes(self) -> list[AttemptRecord]:
        found = self._finished_writes
        while (record := self._attempts.latest(f"{self._entry}-w{len(found) + 1}")) and record.succeeded:
            found += [record] * (record.intent or {})["parameters"].get("writes", 1)
        return found

    def _finished(self, step: Step) -> AttemptRecord | None:
        if step.lifetime == Lifetime.DATABASE:
            number, finished = self._numbers[id(step)], self._all_finished_writes()
            return finished[number - 1] if number <= len(finished) else None
        found = None
        for name in self._names(step):
            if not ((record := self._attempts.latest(name)) and record.succeeded):
                break
            found = record
        return found

    def _name(self, step: Step) -> str:
        if step.lifetime == Lifetime.SCRIPT:
            return next(
                name
                for name in self._names(step)
                if not ((last := self._attempts.latest(name)) and last.succeeded)
            )
        return next(self._names(step), f"{self._entry}-s{uuid.uuid4().hex[:16]}")

    def _names(self, step: Step) -> Iterator[str]:
        if step.lifetime == Lifetime.DATABASE:
            yield f"{self._entry}-w{self._numbers[id(step)]}"
        elif step.lifetime == Lifetime.SCRIPT:
            yield from (f"{self._entry}-r{step.digest}g{number}" for number in count(1))

    @staticmethod
    def _placed(run: Run, place: str) -> Run:
        return replace(run, error=f"{place}: {run.error}") if run.error else run
