"""Polling many runs with few requests.

In each round of polls one listing says which runs are still active, and a run is read on its own as soon as it
leaves that listing. Listings lag, so each round also reads one of the listed runs and two of the unlisted, in turn.
"""

import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from slotwise.engine.retry import SERVICE_ERRORS
from slotwise.service import Adapter, Status, display_id

# Up to this many runs cost no more to read one by one than to list.
FEW = 4
DURATIONS_KEPT = 9


@dataclass
class _PolledRun:
    last_read_in_round: int | None = None
    listed: bool = False


class RunPoller:
    def __init__(self, adapter: Adapter, poll: float) -> None:
        self._adapter, self._poll = adapter, poll
        self._runs: dict[str, _PolledRun] = {}
        self._listing: Mapping[str, Status] | None = {}
        self._next_listing = 0
        self._lock = threading.Lock()
        self._durations: deque[float] = deque(maxlen=DURATIONS_KEPT)

    def note_duration(self, seconds: float) -> None:
        self._durations.append(seconds)

    def usual_seconds(self) -> float | None:
        """How long the last few runs took at most, if that is less than half a poll."""
        longest = max(self._durations.copy(), default=self._poll)
        return longest if longest < self._poll / 2 and not self._adapter.first_poll else None

    def until_next_poll(self) -> float:
        """Seconds to the next round. All slots wake at that moment, so that they share one listing."""
        return self._poll - time.monotonic() % self._poll + 0.001

    @contextmanager
    def watching(self, run_id: str) -> Iterator[None]:
        self._runs[run_id] = _PolledRun()
        try:
            yield
        finally:
            self._runs.pop(run_id, None)

    def status(self, run_id: str) -> Status | None:
        """The run's status, or None where this round brings no news of it."""
        run, now = self._runs[run_id], self._round()
        if len(self._runs) > FEW and self._listing is not None:
            # A slot waits only briefly for another slot's listing, and then goes by the one before.
            if self._lock.acquire(timeout=min(self._poll, 1)):
                try:
                    self._list()
                finally:
                    self._lock.release()
            listing = self._listing
            if listing is not None and not self._is_due(run, display_id(run_id) in listing, now):
                return listing.get(display_id(run_id))
        status = self._adapter.status(run_id)
        run.last_read_in_round, run.listed = now, display_id(run_id) in (self._listing or {})
        return status

    def _is_due(self, run: _PolledRun, listed: bool, now: int) -> bool:
        if listed:
            run.listed = True
            run.last_read_in_round = run.last_read_in_round or now
            return now - run.last_read_in_round >= len(self._runs)
        if run.listed or run.last_read_in_round is None:
            return True
        unlisted = sum(not other.listed for other in list(self._runs.values()))
        return now - run.last_read_in_round >= unlisted / 2

    def _list(self) -> None:
        if self._round() < self._next_listing:
            return
        wait = 0.0
        try:
            self._listing = self._adapter.active()
        except SERVICE_ERRORS as error:
            # The last listing stands in for this one, and the reads in turn still notice every end.
            wait = getattr(error, "retry_after", None) or 0.0
        self._next_listing = self._round() + 1 + int(wait / self._poll)

    def _round(self) -> int:
        return int(time.monotonic() / self._poll)
