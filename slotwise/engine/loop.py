"""The one loop that follows every remote run: start or re-attach, poll, cancel."""

import math
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from slotwise.common.errors import SlotwiseError
from slotwise.common.logs import logger
from slotwise.common.stop import Stop
from slotwise.common.text import duration
from slotwise.engine.in_process import InProcess
from slotwise.engine.launch import LONGEST_PAUSE, Launcher
from slotwise.engine.poller import RunPoller
from slotwise.engine.results import Run
from slotwise.engine.retry import SERVICE_ERRORS, cause, retry_transient
from slotwise.service import Adapter, NotFound, OutcomeUnknown, Output, Parameters, Phase, Status, display_id
from slotwise.state.ledger import AttemptRecord
from slotwise.state.ledger.attempts import NOT_STORED, Attempts
from slotwise.state.ledger.store import LedgerUnavailable
from slotwise.state.ledger.task_records import UNKNOWN
from slotwise.state.ledger.writer import NotOwner
from slotwise.values.codec import Absent

MOST_LOST_STARTS = 3
# A worker kills its process 30 s after asking it to stop.
CANCEL_SECONDS = 20.0
CONFIRM_SECONDS = 3.0
STALLED_SECONDS = 1.0


class Loop:
    """Follows the entries of one ledger through one adapter. Each slot's thread calls `run` for its own entry."""

    def __init__(
        self,
        adapter: Adapter,
        attempts: Attempts,
        stop: Stop,
        poll: float,
        try_timeout: float | None = None,
        reads_outputs: bool = False,
        poller: RunPoller | None = None,
    ) -> None:
        self.adapter, self.attempts, self.stop = adapter, attempts, stop
        self.poll, self._try_timeout, self._reads_outputs = poll, try_timeout, reads_outputs
        self._launcher = Launcher(adapter, attempts, stop, poll)
        self._poller = poller or RunPoller(adapter, poll)
        # The polls that are waiting for an answer: when each began, and its attempt.
        self._polls: dict[str, tuple[float, AttemptRecord]] = {}
        self._cut_short: set[str] = set()
        # Whether an entry is no longer wanted, though the others go on.
        self.is_withdrawn: Callable[[str], bool] = lambda _: False

    def run(self, entry: str, parameters: Parameters, began: datetime | None = None) -> Run:
        """Make one attempt at an entry, or go on from wherever the ledger says that it stands.

        For an entry that is one part of an item, `began` is when the attempt at the whole item began.
        """
        inherited = self.attempts.latest(entry)
        may_be_sent_late = inherited and not (inherited.run_id or inherited.end)
        run = self._guarded(entry, lambda: self._run(entry, parameters, began))
        assert run
        if may_be_sent_late and inherited and inherited.end and not inherited.run_id:
            self._launcher.cancel_late_run(inherited)
        return run

    def rejoin(self, record: AttemptRecord, may_start: bool = True) -> Run | None:
        """Follow an attempt that another process began, and begin no other.

        Returns None if it had ended without success by then. With `may_start` false, an attempt whose start
        never arrived is not sent.
        """

        def follow() -> Run | None:
            if not (may_start or record.run_id or self._launcher.find(record)):
                return None
            return self.outcome(record) if self._rejoin(record) or record.succeeded else None

        return self._guarded(record.entry, follow)

    def abandon(self, record: AttemptRecord) -> Run:
        """Cancel whatever an unfinished attempt has running."""
        try:
            if run_id := record.run_id or self._launcher.find(record):
                self._cancel(record, run_id)
            return self.outcome(record)
        except OutcomeUnknown as error:
            return self._unfinished(record, UNKNOWN, str(error))
        except Exception:
            return self._unfinished(record, UNKNOWN, _bug())

    def cancel_stalled(self) -> None:
        """After a stop, cancel the runs whose own slots cannot, because their polls have had no answer yet."""

        def cancel(run_id: str, record: AttemptRecord) -> None:
            with suppress(*SERVICE_ERRORS):
                self.attempts.cancelling(record)
                self.adapter.cancel(run_id)

        for run_id, (began, record) in self._polls.copy().items():
            if self.stop.is_set() and time.monotonic() > began + STALLED_SECONDS:
                self._polls.pop(run_id, None)
                threading.Thread(target=cancel, args=[run_id, record], daemon=True).start()

    def _guarded(self, entry: str, work: Callable[[], Run | None]) -> Run | None:
        try:
            return work()
        except (OutcomeUnknown, LedgerUnavailable) as error:
            return self._unfinished(self.attempts.latest(entry), UNKNOWN, str(error))
        except Exception:
            bug, record = _bug(), self.attempts.latest(entry)
        # The slot is about to take another item, so a run that can no longer be followed must not stay behind.
        if record and not record.end and self.abandon(record).state == UNKNOWN and not record.cancel:
            bug += "\n  Its run may still be going. `slotwise cancel` stops it."
        return self._unfinished(record, Phase.FAILED.value, bug)

    def _run(self, entry: str, parameters: Parameters, began: datetime | None) -> Run:
        record = self.attempts.latest(entry)
        lost = turned_away = 0
        while not (record and record.succeeded):
            if record and not record.end:
                if not self._rejoin(record):
                    continue
            elif self.stop.is_set() or self.is_withdrawn(entry):
                break
            else:
                record, ours = self.attempts.begin(entry, parameters)
                if not ours:
                    continue
                if run_id := self._launcher.start(record):
                    self._follow(record, run_id, began)

            if not record.end or record.end["phase"] != Phase.NOT_STARTED:
                break
            if record.run_id:
                turned_away += 1
                self.stop.wait(min(self.poll * 2 ** min(turned_away, 16), LONGEST_PAUSE))
            elif (lost := lost + 1) >= MOST_LOST_STARTS:
                return Run(Phase.FAILED.value, error=f"{lost} starts made no run. {record.end['error']}")
        return self.outcome(record)

    def _rejoin(self, record: AttemptRecord) -> bool:
        """Follow an attempt that another process began. False if it was over by then, so that it costs no retry."""
        # A cancel that the earlier process sent may still be taking effect.
        was_cancelled = bool(record.cancel)
        run_id = record.run_id or self._launcher.recover(record)
        if run_id:
            url = self.adapter.link(run_id) or ""
            logger().log(self._launcher.log_level, "Re-attached to run %s %s", display_id(run_id), url)
        seen_active = bool(run_id) and self._follow(record, str(run_id))
        return not record.end or (
            seen_active and not (was_cancelled and record.end["phase"] == Phase.CANCELLED)
        )

    def _follow(self, record: AttemptRecord, run_id: str, began: datetime | None = None) -> bool:
        """Poll until the run ends or must be cancelled. Returns whether it was ever seen active."""
        label = logged_error = ""
        known_at, wait, seen_active = time.monotonic(), 0.0, False
        early_poll = self.adapter.first_poll or math.inf
        # Where runs have been ending well within one poll, each is read once when it is likely to have ended.
        usual = self._poller.usual_seconds()
        with self._poller.watching(run_id):
            while not self.stop.wait(
                wait or min(early_poll, self._poller.until_next_poll() if usual is None else usual)
            ):
                wait, early_poll, is_early, usual = 0.0, 1.5 * early_poll, usual is not None, None
                self._polls[run_id] = (time.monotonic(), record)
                try:
                    status = self.adapter.status(run_id) if is_early else self._poller.status(run_id)
                    if not status or status.phase == Phase.ACTIVE:
                        self._cancel_if_unwanted(record, run_id, began)
                except OutcomeUnknown:
                    raise
                except SERVICE_ERRORS as error:
                    # A failed poll says nothing about the run, which goes on.
                    if not isinstance(error, NotFound):
                        known_at = time.monotonic()
                    elif time.monotonic() > known_at + self.adapter.listing_lag:
                        remedy = "It may have run, so it was not started again."
                        raise OutcomeUnknown(error.message, remedy) from None
                    if logged_error != cause(error):
                        logged_error = cause(error)
                        logger().warning(
                            "Could not read run %s, and will try again: %s", display_id(run_id), logged_error
                        )
                    wait = getattr(error, "retry_after", None) or 0.0
                    continue
                finally:
                    self._polls.pop(run_id, None)
                if status is None:
                    continue
                known_at, logged_error = time.monotonic(), ""
                if label != status.label:
                    label = status.label
                    logger().log(self._launcher.log_level, "Run %s: %s", display_id(run_id), label)
                if status.phase != Phase.ACTIVE:
                    self._end(record, run_id, status)
                    return seen_active
                seen_active = True
        self._cancel(record, run_id)
        return seen_active

    def is_overdue(self, began: datetime) -> bool:
        return (datetime.now(UTC) - began).total_seconds() > (self._try_timeout or math.inf)

    def timed_out(self) -> str:
        return f"The attempt timed out after {duration(self._try_timeout or 0)}."

    def _cancel_if_unwanted(self, record: AttemptRecord, run_id: str, began: datetime | None) -> None:
        """The polls go on until the run has ended, so that its retry never runs beside it."""
        if run_id in self._cut_short:
            return
        is_overdue = self._try_timeout and self.is_overdue(began or self.attempts.attempt(record).since)
        if is_overdue or self.is_withdrawn(record.entry):
            self.attempts.cancelling(record)
            self.adapter.cancel(run_id)
            self._cut_short.add(run_id)

    def _cancel(self, record: AttemptRecord, run_id: str) -> None:
        """Ask for the run to end, and then read how it did end, because it may succeed before the cancel arrives."""
        try:
            self.attempts.cancelling(record)
        except NotOwner:
            if self.adapter.outlives_process:
                raise
        try:
            retry_transient(lambda: self.adapter.cancel(run_id), seconds=CANCEL_SECONDS)
        except SERVICE_ERRORS as error:
            raise OutcomeUnknown(
                f"Run {display_id(run_id)} could not be cancelled, and may be running: {cause(error)}",
                "`slotwise cancel FLOW_RUN` tries again.",
            ) from None
        logger().info("Asked run %s to cancel.", display_id(run_id))
        deadline, pause = time.monotonic() + CONFIRM_SECONDS, 0.25
        while time.monotonic() + pause < deadline:
            time.sleep(pause)
            pause *= 2
            try:
                status = self.adapter.status(run_id)
            except NotFound:
                status = Status(Phase.CANCELLED, "Removed")
            except SERVICE_ERRORS:
                continue
            if status.phase != Phase.ACTIVE:
                self._end(record, run_id, status)
                return

    def _end(self, record: AttemptRecord, run_id: str, status: Status) -> None:
        error = status.message
        if (
            status.phase != Phase.SUCCEEDED
            and run_id in self._cut_short
            and not self.is_withdrawn(record.entry)
        ):
            status, error = replace(status, phase=Phase.FAILED), self.timed_out()
        elif status.phase == Phase.FAILED:
            try:
                error = retry_transient(lambda: self.adapter.explain(run_id, status), self.stop) or error
            except SERVICE_ERRORS as trouble:
                logger().warning("Could not read why the run failed: %s", cause(trouble))
            error = error or status.label
        since = self.attempts.attempt(record).since
        seconds = (datetime.now(UTC) - since).total_seconds() if status.seconds is None else status.seconds
        self._poller.note_duration(seconds)
        if status.phase != Phase.SUCCEEDED:
            self.attempts.ended(record, status.phase, seconds, error)
        else:
            output = self.adapter.encoded_output(run_id) if isinstance(self.adapter, InProcess) else ""
            self.attempts.ended(record, status.phase, seconds, output=output)

    def outcome(self, record: AttemptRecord | None) -> Run:
        if record is None:
            return Run(Phase.NOT_STARTED.value)
        # With no end recorded, the service has accepted a cancel and is still stopping the run.
        end = record.end or {"phase": Phase.CANCELLED, "seconds": None, "error": ""}
        run = Run(str(end["phase"]), duration=end["seconds"], error=end["error"] or None)
        if not (run_id := record.run_id):
            return run
        # Where the link is still the recorded one, a large fan-out holds it only once.
        url = self.adapter.link(run_id)
        run = replace(run, id=display_id(run_id), url=record.url if url == record.url else url)
        is_read = run.state == Phase.FAILED and self.adapter.has_activities and self.adapter.output_is_needed
        if not ((run.succeeded or is_read) and self._reads_outputs):
            return run
        try:
            if (output := self.attempts.stored_output(record)) is NOT_STORED:
                output = retry_transient(lambda: self.adapter.output(run_id), self.stop, seconds=120)
        except SlotwiseError as error:
            what = "It succeeded" if run.succeeded else run.error
            return replace(run, state=UNKNOWN, error=f"{what}, but its output could not be read: {error}")
        if isinstance(output, Output):
            run, output = (
                replace(run, activities=output.activities, activity_runs=output.activity_runs),
                output.value,
            )
        if isinstance(output, Absent) and not self.adapter.output_is_needed:
            logger().warning("The run has no output: %s.", output.why)
            return run
        return replace(run, output=output)

    @staticmethod
    def _unfinished(record: AttemptRecord | None, state: str, error: str) -> Run:
        run_id = record and record.run_id
        return Run(
            state, display_id(run_id) if run_id else None, url=record.url if record else None, error=error
        )


def _bug() -> str:
    return f"The adapter raised an unexpected error, which is a bug in it.\n{traceback.format_exc().rstrip()}"
