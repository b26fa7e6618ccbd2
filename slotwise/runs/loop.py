"""The one loop that follows every remote run: start or re-attach, poll, retry, cancel."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from slotwise.common.errors import SlotwiseError
from slotwise.common.logs import logger
from slotwise.runs.launch import LONGEST_PAUSE, Launcher
from slotwise.runs.ledger import AttemptRecord, Ledger
from slotwise.runs.poller import RunPoller
from slotwise.runs.results import Run
from slotwise.runs.retry import cause, retry_transient
from slotwise.runs.store import StoreError
from slotwise.service import Adapter, NotFound, OutcomeUnknown, Parameters, Phase, Status, display_id
from slotwise.slots.stop import Stop

UNKNOWN = "Unknown"
MOST_LOST_STARTS = 3
# A worker kills its process 30 s after asking it to stop.
CANCEL_SECONDS = 20.0
CONFIRM_SECONDS = 3.0
STALLED_SECONDS = 1.0


class Loop:
    """Follows the entries of one ledger on one service. Each slot's thread calls `run` for its own."""

    def __init__(self, service: Adapter, ledger: Ledger, stop: Stop, poll: float, retries: int = 0) -> None:
        self.service, self.ledger, self.stop = service, ledger, stop
        self._poll, self._retries = poll, retries
        self._launcher = Launcher(service, ledger, stop, poll)
        self._poller = RunPoller(service, poll)
        # When each poll that is under way began.
        self._polls: dict[str, float] = {}

    def run(self, entry: str, parameters: Parameters) -> Run:
        """See one entry to its end, from wherever the ledger says that it stands."""
        record = self.ledger.latest(entry)
        failures = lost = turned_away = 0
        try:
            while not (record and record.succeeded):
                if record and not record.end:
                    if not self._rejoin(record):
                        continue
                elif self.stop.is_set():
                    break
                else:
                    record, ours = self.ledger.begin(entry, parameters)
                    if not ours:
                        continue
                    if run_id := self._launcher.start(record):
                        self._follow(record, run_id)

                if not record.end or record.end["phase"] in (Phase.SUCCEEDED, Phase.CANCELLED):
                    break
                if record.end["phase"] == Phase.FAILED:
                    if (failures := failures + 1) > self._retries or self.stop.is_set():
                        break
                    logger().warning(
                        "Retry %d of %d, after: %s", failures, self._retries, record.end["error"]
                    )
                    self.stop.wait(self._poll)
                elif record.run_id:
                    turned_away += 1
                    self.stop.wait(min(self._poll * 2 ** min(turned_away, 16), LONGEST_PAUSE))
                elif (lost := lost + 1) >= MOST_LOST_STARTS:
                    return Run(Phase.FAILED.value, error=f"{lost} starts made no run. {record.end['error']}")
        except (OutcomeUnknown, StoreError) as error:
            return replace(self._outcome(record), state=UNKNOWN, error=str(error))
        return self._outcome(record)

    def rejoin(self, record: AttemptRecord) -> Run | None:
        """Follow a try that another process began, and start no other. None if it had ended in vain by then."""
        try:
            counts = self._rejoin(record)
        except (OutcomeUnknown, StoreError) as error:
            return replace(self._outcome(record), state=UNKNOWN, error=str(error))
        return self._outcome(record) if counts or record.succeeded else None

    def abandon(self, record: AttemptRecord) -> Run:
        """Cancel whatever an unfinished try has running."""
        try:
            if run_id := record.run_id or self._launcher.find(record):
                self._cancel(record, run_id)
        except OutcomeUnknown as error:
            return Run(UNKNOWN, error=str(error))
        return self._outcome(record)

    def cancel_stalled(self) -> None:
        """After a stop, cancel the runs whose own slots cannot, because their polls have had no answer yet."""

        def cancel(run_id: str) -> None:
            with suppress(Exception):
                self.service.cancel(run_id)

        for run_id, began in self._polls.copy().items():
            if self.stop.is_set() and time.monotonic() > began + STALLED_SECONDS:
                self._polls.pop(run_id, None)
                threading.Thread(target=cancel, args=[run_id], daemon=True).start()

    def _rejoin(self, record: AttemptRecord) -> bool:
        """Follow a try that another process began. False if it was over by then, so that it costs no retry."""
        run_id = record.run_id or self._launcher.recover(record)
        if run_id:
            logger().info("Re-attached to run %s %s", display_id(run_id), self.service.link(run_id) or "")
        seen_active = bool(run_id) and self._follow(record, str(run_id))
        # A cancel that the earlier process sent may have been taking effect still.
        return not record.end or (
            seen_active and not (record.cancel and record.end["phase"] == Phase.CANCELLED)
        )

    def _follow(self, record: AttemptRecord, run_id: str) -> bool:
        """Poll until the run ends or must be cancelled. Returns whether it was ever seen active."""
        label = trouble = ""
        known_at, wait, seen_active = time.monotonic(), 0.0, False
        soon = self.service.first_poll or math.inf
        with self._poller.watching(run_id):
            while not self.stop.wait(wait or min(soon, self._poller.until_beat())):
                wait, soon = 0.0, 1.5 * soon
                self._polls[run_id] = time.monotonic()
                try:
                    status = self._poller.status(run_id)
                except OutcomeUnknown:
                    raise
                except Exception as error:
                    # Whatever a poll meets, the run itself goes on.
                    if not isinstance(error, NotFound):
                        known_at = time.monotonic()
                    elif time.monotonic() > known_at + self.service.listing_lag:
                        raise OutcomeUnknown(
                            error.message, "It may have run, so it was not started again."
                        ) from None
                    if trouble != (trouble := cause(error)):
                        logger().warning(
                            "Could not read run %s, and will try again: %s", display_id(run_id), trouble
                        )
                    wait = getattr(error, "retry_after", None) or 0.0
                    continue
                finally:
                    self._polls.pop(run_id, None)
                if status is None:
                    continue
                known_at, trouble = time.monotonic(), ""
                if label != (label := status.label):
                    logger().info("Run %s: %s", display_id(run_id), label)
                if status.phase != Phase.ACTIVE:
                    self._end(record, run_id, status)
                    return seen_active
                seen_active = True
        self._cancel(record, run_id)
        return seen_active

    def _cancel(self, record: AttemptRecord, run_id: str) -> None:
        """Ask for the end, and read the real outcome: a cancel can lose to completion."""
        try:
            retry_transient(lambda: self.service.cancel(run_id), seconds=CANCEL_SECONDS)
        except Exception as error:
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
                status = self.service.status(run_id)
            except NotFound:
                status = Status(Phase.CANCELLED, "Removed")
            except Exception:
                continue
            if status.phase != Phase.ACTIVE:
                self._end(record, run_id, status)
                return
        self.ledger.cancelling(record)

    def _end(self, record: AttemptRecord, run_id: str, status: Status) -> None:
        error = status.message
        if status.phase == Phase.FAILED:
            error = self._ask(lambda: self.service.explain(run_id, status)) or error or status.label
        since = self.ledger.attempt(record).since
        seconds = (datetime.now(UTC) - since).total_seconds() if status.seconds is None else status.seconds
        self.ledger.ended(record, status.phase, seconds, "" if status.phase == Phase.SUCCEEDED else error)

    def _ask(self, question: Callable[[], str]) -> str:
        try:
            return retry_transient(question, self.stop)
        except SlotwiseError as error:
            logger().warning("Could not read why the run failed: %s", error.message)
            return ""

    def _outcome(self, record: AttemptRecord | None) -> Run:
        if record is None:
            return Run(Phase.NOT_STARTED.value)
        # With no end recorded, the service has accepted a cancel and is still winding the run down.
        end = record.end or {"phase": Phase.CANCELLED, "seconds": None, "error": ""}
        run = Run(str(end["phase"]), duration=end["seconds"], error=end["error"] or None)
        if not (run_id := record.run_id):
            return run
        run = replace(run, id=display_id(run_id), url=self.service.link(run_id))
        if not run.succeeded:
            return run
        try:
            return replace(
                run, output=retry_transient(lambda: self.service.output(run_id), self.stop, seconds=120)
            )
        except SlotwiseError as error:
            return replace(
                run, state=UNKNOWN, error=f"It succeeded, but its output could not be read: {error}"
            )
