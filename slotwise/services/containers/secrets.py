"""The values of a task's secrets, for the runs that it starts."""

import threading
import time
from collections.abc import Callable, Mapping

# A run that starts later than this after a rotation gets the new value.
KEPT_SECONDS = 10.0


class RunSecrets:
    def __init__(self, references: Mapping[str, str], read: Callable[[str], str]) -> None:
        self._references, self._read = references, read
        self._values: dict[str, str] = {}
        self._read_at, self._lock = float("-inf"), threading.Lock()
        # Every value so far, which the log must not show.
        self.seen: frozenset[str] = frozenset()

    def current(self) -> dict[str, str]:
        with self._lock:
            if time.monotonic() > self._read_at + KEPT_SECONDS:
                self._values = {name: self._read(reference) for name, reference in self._references.items()}
                self._read_at, self.seen = time.monotonic(), self.seen | {*self._values.values()}
            return self._values
