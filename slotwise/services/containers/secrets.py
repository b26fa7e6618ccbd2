"""The values of a task's secrets, for the runs that it starts."""

import threading
import time
from collections.abc import Callable, Mapping

from prefect.blocks.system import Secret

from slotwise.common.errors import SlotwiseError
from slotwise.registry import is_secret_reference
from slotwise.secrets import load_block, resolve
from slotwise.values.codec import as_text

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


def from_a_block(reference: str) -> str:
    """What SECRET/KEY, or a reference to a vault, stands for in a process on the worker."""
    if is_secret_reference(reference):
        return resolve(reference)
    name, key = reference.split("/")
    value = load_block(Secret, name).get()
    if not isinstance(value, dict):
        return as_text(value)
    if key not in value:
        raise SlotwiseError(f"The block secret/{name} has no key {key!r}.", f"It has: {', '.join(value)}.")
    return as_text(value[key])
