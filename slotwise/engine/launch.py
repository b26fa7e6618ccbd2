"""Getting the one run of an attempt: starting it, or finding it again when a reply or a process was lost."""

import logging
import random
import threading
import time
from contextlib import suppress

from slotwise.common.errors import SlotwiseError
from slotwise.common.logs import logger
from slotwise.common.stop import Stop
from slotwise.common.text import duration
from slotwise.engine.in_process import InProcess
from slotwise.engine.retry import SERVICE_ERRORS, cause, retry_transient
from slotwise.service import Adapter, Busy, OutcomeUnknown, Phase, ReplyLost, display_id
from slotwise.state.ledger import AttemptRecord
from slotwise.state.ledger.attempts import Attempts
from slotwise.state.ledger.writer import CONFIRMED_SECONDS, NotOwner

LONGEST_PAUSE = 30.0
# How long past the listing's lag a service may stay unable to say whether a start arrived.
DOUBT_SECONDS = 600.0
DOUBT_SECONDS_WHEN_STOPPING = 20.0


class Launcher:
    """`start` and `find` return the run's id, or None once the attempt has ended without one."""

    def __init__(self, adapter: Adapter, attempts: Attempts, stop: Stop, poll: float) -> None:
        self._adapter, self._attempts, self._stop, self._poll = adapter, attempts, stop, poll
        # That a call in this process has a run and a state is no news to its user.
        self.log_level = logging.DEBUG if isinstance(adapter, InProcess) else logging.INFO
        self._in_flight: set[threading.Event] = set()

    def start(self, record: AttemptRecord, resent: bool = False) -> str | None:
        """Send the attempt. `resent` says that an earlier request for it may have arrived."""
        pause, logged, failing_since = min(self._poll, 1.0), "", None
        while True:
            self._attempts.confirm()
            if record.end:
                return None
            if self._stop.is_set():
                break
            wait = pause * random.uniform(0.5, 1)
            try:
                run_id = self._send(record)
            except Busy as busy:
                wait, failing_since = busy.retry_after or wait, None
                if logged != busy.message:
                    logged = busy.message
                    logger().info("Waiting to start: %s", busy.message)
            except OutcomeUnknown:
                raise
            except (ReplyLost, ConnectionError, TimeoutError) as error:
                if logged != cause(error):
                    logged = cause(error)
                    logger().warning("The reply to a start was lost (%s). Looking for the run.", logged)
                if not self._adapter.idempotent:
                    return self.find(record, logged)
                resent, failing_since = True, failing_since or time.monotonic()
                if time.monotonic() > failing_since + DOUBT_SECONDS:
                    raise _doubt(error) from None
            except SlotwiseError as refusal:
                if resent:
                    message = f"A start may have arrived, and its repeat was refused: {refusal}"
                    raise OutcomeUnknown(message) from None
                self._attempts.ended(record, Phase.FAILED, error=str(refusal))
                return None
            else:
                return self._started(record, run_id)
            self._stop.wait(wait)
            pause = min(2 * pause, LONGEST_PAUSE)
        if resent:
            return self.find(record)
        self._attempts.ended(record, Phase.NOT_STARTED)
        return None

    def recover(self, record: AttemptRecord) -> str | None:
        """Continue an attempt that another process began and recorded no run for."""
        if self._adapter.idempotent:
            return self.start(record, resent=True)
        logger().info("An earlier process may have started this. Looking for up to %s.", duration(self._lag))
        return self.find(record)

    def find(self, record: AttemptRecord, lost_reply: str = "") -> str | None:
        """Look until the listing can no longer be late, because before then an empty answer proves nothing."""
        began, pause = time.monotonic(), min(self._poll, 1.0)
        # A process that has been replaced still looks for a run that it sent itself, which may be a second one.
        check = self._attempts.check_handover if lost_reply else self._attempts.check
        lag = self._adapter.listing_lag if lost_reply else self._lag
        while True:
            waited = time.monotonic() - began
            check()
            if record.run_id or record.end:
                return record.run_id
            try:
                run_id = self._only_run(record)
            except OutcomeUnknown:
                raise
            except SERVICE_ERRORS as error:
                limit = DOUBT_SECONDS_WHEN_STOPPING if self._stop.is_set() else DOUBT_SECONDS
                if waited > lag + limit:
                    raise _doubt(error) from None
                time.sleep(getattr(error, "retry_after", None) or 0)
            else:
                if run_id:
                    return self._started(record, run_id)
                if waited >= lag:
                    self._attempts.ended(record, Phase.NOT_STARTED, error=lost_reply)
                    return None
            # A stop does not end the search, because a run that is not found cannot be cancelled.
            time.sleep(pause)
            pause = min(1.2 * pause, 2 * self._poll if self._stop.is_set() else 5 * self._poll)

    def cancel_late_run(self, record: AttemptRecord) -> None:
        """Look once more for an attempt that was given up as unsent. Its process may have thawed and sent it."""
        with suppress(*SERVICE_ERRORS):
            self._attempts.check()
            if not self._adapter.idempotent and (run_id := self._only_run(record)):
                self._cancel_second_run(run_id)

    @property
    def _lag(self) -> float:
        """An earlier owner may send a start for a moment after it was replaced, and the listing lags behind that."""
        return self._adapter.listing_lag + (0 if self._adapter.idempotent else CONFIRMED_SECONDS)

    def _send(self, record: AttemptRecord) -> str:
        answered = threading.Event()
        self._in_flight.add(answered)
        try:
            run_id = self._adapter.start(self._attempts.attempt(record))
            self._attempts.assign(record, [run_id])
            return run_id
        finally:
            self._in_flight.remove(answered)
            answered.set()

    def _only_run(self, record: AttemptRecord) -> str | None:
        found = self._adapter.find(self._attempts.attempt(record))
        if found:
            # An equal item's run can be listed before its own slot has read the reply.
            for answered in self._in_flight.copy():
                answered.wait()
        candidates = self._attempts.assign(record, found)
        if len(candidates) > 1:
            raise OutcomeUnknown(
                f"The reply to a start was lost, and any of these runs could be it: {', '.join(candidates)}.",
                "Nothing was started again. Look at them in the service, and cancel any that is not wanted.",
            )
        return candidates[0] if candidates else None

    def _started(self, record: AttemptRecord, run_id: str) -> str:
        url = self._adapter.link(run_id)
        logger().log(self.log_level, "Started run %s %s", display_id(run_id), url or "")
        try:
            self._attempts.started(record, run_id, url)
        except NotOwner:
            if self._is_second_run(record, run_id):
                self._cancel_second_run(run_id)
            raise
        return run_id

    def _is_second_run(self, record: AttemptRecord, run_id: str) -> bool:
        """Whether the new owner gave the attempt up as unsent. If it never decides, the next owner finds the run."""
        deadline = time.monotonic() + self._lag + DOUBT_SECONDS_WHEN_STOPPING
        while time.monotonic() < deadline:
            theirs, known = self._attempts.at_the_new_owner(record)
            if run_id in known or (theirs and (theirs.run_id or theirs.end)):
                return run_id not in known
            time.sleep(1)
        return False

    def _cancel_second_run(self, run_id: str) -> None:
        try:
            retry_transient(lambda: self._adapter.cancel(run_id), seconds=DOUBT_SECONDS_WHEN_STOPPING)
            outcome = "It was asked to cancel. Check what it did before then."
        except SERVICE_ERRORS as error:
            outcome = f"It could not be cancelled, so cancel it in the service: {cause(error)}"
        logger().error(
            "Run %s is a second run of its item, sent by a process that had been replaced. %s",
            display_id(run_id),
            outcome,
        )


def _doubt(error: Exception) -> OutcomeUnknown:
    return OutcomeUnknown(
        f"A start may have arrived, and the service cannot say: {cause(error)}",
        "Nothing was started again. A resume asks the service again.",
    )
