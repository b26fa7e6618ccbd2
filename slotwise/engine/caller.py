"""What the code around a service's flow asks of it, beyond the flow's parameters. A pipeline's task sets this."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from enum import Enum, auto

from slotwise.common.logs import logger
from slotwise.common.stop import Stop
from slotwise.common.text import duration
from slotwise.values.references import Scope


class Outputs(Enum):
    """Whether anything reads the runs' outputs, which can cost a request each."""

    UNUSED = auto()
    OPTIONAL = auto()
    REQUIRED = auto()


@dataclass(frozen=True)
class Caller:
    outputs: Outputs = Outputs.OPTIONAL
    # What the expressions in a program's arguments can read.
    scope: Scope | None = None
    # Seconds for which a failed item waits, outside its slot, before its retry.
    retry_delay: float | None = None
    # Seconds after which an attempt is cancelled and counts as failed.
    try_timeout: float | None = None
    # Whether the items start in their listed order, whatever their lengths.
    in_order: bool = False
    # Called with the line that announces a retry.
    on_retry: Callable[[str], None] = lambda _: None
    # The slots that all tasks and items of one pipeline run share.
    shared_slots: threading.Semaphore | None = None

    def announce_retry(self, number: int, retries: int, error: str | None) -> None:
        when = f" in {duration(self.retry_delay)}" if self.retry_delay else ""
        logger().warning("%s", line := f"Retry {number} of {retries}{when}, after: {error}")
        self.on_retry(line)

    @contextmanager
    def shared_slot(self, stop: Stop, is_needed: bool = True) -> Iterator[None]:
        """Hold one of the shared slots, or none once `stop` is set."""
        held = False
        while self.shared_slots and is_needed and not (held or stop.is_set()):
            held = self.shared_slots.acquire(timeout=0.25)
        try:
            yield
        finally:
            if self.shared_slots and held:
                self.shared_slots.release()


_current: ContextVar[Caller | None] = ContextVar("slotwise_caller", default=None)


def caller() -> Caller:
    return _current.get() or Caller()


@contextmanager
def called_by(settings: Caller) -> Iterator[None]:
    token = _current.set(settings)
    try:
        yield
    finally:
        _current.reset(token)
