"""Polling many runs with few requests.

On each beat one listing says which runs are still active, and a run is read on its own as soon as it leaves
that listing. Listings lag, so runs are also read in turn: one a beat of the listed, two of the unlisted.
That is the listing's pages and three requests a beat, and two more requests for each run.
"""

import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from slotwise.service import Adapter, Status, display_id

# This many runs cost no more to read one by one.
FEW = 4


@dataclass
class _Watch:
    read_at: int | None = None
    listed: bool = False


class RunPoller:
    def __init__(self, service: Adapter, poll: float) -> None:
        self._service, self._poll = service, poll
        self._watches: dict[str, _Watch] = {}
        self._listing: Mapping[str, Status] | None = {}
        self._next_listing = 0
        self._lock = threading.Lock()

    def until_beat(self) -> float:
        """Seconds to the next beat. All slots wake on it, so that they share one listing."""
        return self._poll - time.monotonic() % self._poll + 0.001

    @contextmanager
    def watching(self, run_id: str) -> Iterator[None]:
        self._watches[run_id] = _Watch()
        try:
            yield
        finally:
            self._watches.pop(run_id, None)

    def status(self, run_id: str) -> Status | None:
        """The run's status, or None where this beat brings no news of it."""
        watch, beat = self._watches[run_id], self._beat()
        if len(self._watches) > FEW and self._listing is not None:
            # A slot waits only so long for another's listing, and then goes by the one before.
            if self._lock.acquire(timeout=min(self._poll, 1)):
                try:
                    self._list()
                finally:
                    self._lock.release()
            listing = self._listing
            if listing is not None and not self._due(watch, display_id(run_id) in listing, beat):
                return listing.get(display_id(run_id))
        status = self._service.status(run_id)
        watch.read_at, watch.listed = beat, display_id(run_id) in (self._listing or {})
        return status

    def _due(self, watch: _Watch, listed: bool, beat: int) -> bool:
        if listed:
            watch.listed = True
            watch.read_at = watch.read_at or beat
            return beat - watch.read_at >= len(self._watches)
        if watch.listed or watch.read_at is None:
            return True
        unlisted = sum(not other.listed for other in list(self._watches.values()))
        return beat - watch.read_at >= unlisted / 2

    def _list(self) -> None:
        if self._beat() < self._next_listing:
            return
        wait = 0.0
        try:
            self._listing = self._service.active()
        except Exception as error:
            # The last listing stands in for this one, and the reads in turn still notice every end.
            wait = getattr(error, "retry_after", None) or 0.0
        self._next_listing = self._beat() + 1 + int(wait / self._poll)

    def _beat(self) -> int:
        return int(time.monotonic() / self._poll)
