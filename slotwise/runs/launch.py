"""Getting the one run of a try: starting it, or finding it again when a reply or a process was lost."""

import random
import threading
import time

from slotwise.common.errors import SlotwiseError
from slotwise.common.logs import logger
from slotwise.common.text import duration
from slotwise.runs.ledger import AttemptRecord, Ledger
from slotwise.runs.retry import cause
from slotwise.service import Adapter, Busy, OutcomeUnknown, Phase, ReplyLost, display_id
from slotwise.slots.stop import Stop

LONGEST_PAUSE = 30.0
# How long past the listing's lag a service may stay unable to say whether a start arrived.
DOUBT_SECONDS = 600.0
DOUBT_SECONDS_WHEN_STOPPING = 20.0


class Launcher:
    """`start` and `find` return the run's id, or None once the ledger shows that the try ended without one."""

    def __init__(self, service: Adapter, ledger: Ledger, stop: Stop, poll: float) -> None:
        self._service, self._ledger, self._stop, self._poll = service, ledger, stop, poll
        self._in_flight: set[threading.Event] = set()

    def start(self, record: AttemptRecord, resent: bool = False) -> str | None:
        """Send the try. `resent` says that an earlier request for it may have arrived."""
        pause, said, failing_since = min(self._poll, 1.0), "", None
        while not self._stop.is_set():
            wait = pause * random.uniform(0.5, 1)
            try:
                return self._started(record, self._send(record))
            except Busy as busy:
                wait, failing_since = busy.retry_after or wait, None
                if said != (said := busy.message):
                    logger().info("Waiting to start: %s", busy.message)
            except OutcomeUnknown:
                raise
            except Exception as error:
                if isinstance(error, SlotwiseError) and not isinstance(error, ReplyLost):
                    if resent:
                        raise OutcomeUnknown(
                            f"A start may have arrived, and its repeat was refused: {error}"
                        ) from None
                    self._ledger.ended(record, Phase.FAILED, error=str(error))
                    return None
                if said != (said := cause(error)):
                    logger().warning("The reply to a start was lost (%s). Looking for the run.", said)
                if not self._service.idempotent:
                    return self.find(record, said)
                resent, failing_since = True, failing_since or time.monotonic()
                if time.monotonic() > failing_since + DOUBT_SECONDS:
                    raise _doubt(error) from None
            self._stop.wait(wait)
            pause = min(2 * pause, LONGEST_PAUSE)
            if not self._service.idempotent and not self._stop.is_set():
                # A run that resumed this one may have given the try up while we waited.
                self._ledger.refresh(record)
                if record.end:
                    return None
        if resent:
            return self.find(record)
        self._ledger.ended(record, Phase.NOT_STARTED)
        return None

    def recover(self, record: AttemptRecord) -> str | None:
        """Continue a try that another process began and recorded no run for."""
        if self._service.idempotent:
            return self.start(record, resent=True)
        logger().info(
            "An earlier process may have started this. Looking for up to %s.",
            duration(self._service.listing_lag),
        )
        return self.find(record)

    def find(self, record: AttemptRecord, why: str = "") -> str | None:
        """Look until the listing can no longer be late: before then, an empty answer proves nothing."""
        began, pause = time.monotonic(), min(self._poll, 1.0)
        while True:
            waited = time.monotonic() - began
            try:
                if not self._stop.is_set():
                    self._ledger.refresh(record)
                if record.run_id or record.end:
                    return record.run_id
                if run_id := self._only(record):
                    return self._started(record, run_id)
                if waited >= self._service.listing_lag:
                    self._ledger.ended(record, Phase.NOT_STARTED, error=why)
                    return None
            except OutcomeUnknown:
                raise
            except Exception as error:
                patience = DOUBT_SECONDS_WHEN_STOPPING if self._stop.is_set() else DOUBT_SECONDS
                if waited > self._service.listing_lag + patience:
                    raise _doubt(error) from None
                time.sleep(getattr(error, "retry_after", None) or 0)
            # A stop does not end the search: a run that is not found cannot be cancelled.
            time.sleep(pause)
            pause = min(1.2 * pause, 2 * self._poll if self._stop.is_set() else 5 * self._poll)

    def _send(self, record: AttemptRecord) -> str:
        answered = threading.Event()
        self._in_flight.add(answered)
        try:
            run_id = self._service.start(self._ledger.attempt(record))
            self._ledger.own(record, [run_id])
            return run_id
        finally:
            self._in_flight.remove(answered)
            answered.set()

    def _only(self, record: AttemptRecord) -> str | None:
        found = self._service.find(self._ledger.attempt(record))
        if found:
            # An equal item's run can be listed before its own slot has read the reply.
            for answered in self._in_flight.copy():
                answered.wait()
        candidates = self._ledger.own(record, found)
        if len(candidates) > 1:
            raise OutcomeUnknown(
                f"The reply to a start was lost, and any of these runs could be it: {', '.join(candidates)}.",
                "Nothing was started again. Look at them in the service, and cancel any that is not wanted.",
            )
        return candidates[0] if candidates else None

    def _started(self, record: AttemptRecord, run_id: str) -> str:
        logger().info("Started run %s %s", display_id(run_id), self._service.link(run_id) or "")
        self._ledger.started(record, run_id)
        return run_id


def _doubt(error: Exception) -> OutcomeUnknown:
    return OutcomeUnknown(
        f"A start may have arrived, and the service cannot say: {cause(error)}",
        "Nothing was started again. When the service answers, retry the flow run or add --resume.",
    )
