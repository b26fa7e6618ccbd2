"""Telling tasks in threads to stop. Prefect's signals, timeouts and Cancel reach only the main thread."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from weakref import WeakSet

from slotwise.common.errors import SlotwiseError
from slotwise.common.text import duration
from slotwise.compat.signals import resend_dropped_signals

# The reason of a stop that someone asked for in the UI, or with `slotwise cancel`.
CANCELLED = "Cancelled in Prefect"
PAUSED = "Paused in Prefect"


class Stopped(SlotwiseError):
    """The work was cancelled or timed out before it was done."""


class Stop:
    """Set once, with a reason and the exception behind it. Setting it sets every stop that was made inside it."""

    def __init__(self, outer: "Stop | None" = None) -> None:
        self.reason = ""
        self.cause: BaseException | None = None
        self._event = threading.Event()
        self._lock = threading.Lock()
        self._inner: WeakSet[Stop] = WeakSet()
        self._callbacks: list[Callable[[], None]] = []
        if outer:
            with outer._lock:
                outer._inner.add(self)
            if outer.is_set():
                self.set(outer.reason, outer.cause)

    def set(self, reason: str, cause: BaseException | None = None) -> None:
        with self._lock:
            if not self._event.is_set():
                self.reason, self.cause = reason, cause
            self._event.set()
            inner, callbacks, self._callbacks = list(self._inner), self._callbacks, []
        for callback in callbacks:
            callback()
        for stop in inner:
            stop.set(reason, cause)

    def when_set(self, callback: Callable[[], None]) -> None:
        """It is called by the thread that sets the stop, and not at all if that has happened already."""
        with self._lock:
            self._callbacks.append(callback)

    def is_set(self) -> bool:
        return self._event.is_set()

    def wait(self, seconds: float) -> bool:
        """Sleep, but wake and return True as soon as the stop is set."""
        return self._event.wait(seconds)


_current: ContextVar[Stop | None] = ContextVar("slotwise_stop", default=None)


@contextmanager
def stopping(timeout: float | None = None) -> Iterator[Stop]:
    """Cancel the slotwise work begun in this block, in any thread, if it raises or `timeout` seconds pass."""
    stop = Stop(_current.get())
    token = _current.set(stop)
    timer = threading.Timer(timeout or 0, stop.set, [f"Timed out after {duration(timeout or 0)}"])
    timer.daemon = True
    if timeout is not None:
        timer.start()
    try:
        with resend_dropped_signals():
            yield stop
    except BaseException as error:
        stop.set("Interrupted", error)
        raise
    finally:
        timer.cancel()
        _current.reset(token)


def current_stop() -> Stop:
    return _current.get() or Stop()


def stop_with(stop: Stop) -> None:
    """Make `current_stop` return this one, for the rest of the current context."""
    _current.set(stop)


def sleep_unless_stopped(seconds: float) -> None:
    """Sleep, but raise Stopped as soon as the enclosing `stopping` block is stopped."""
    if (stop := current_stop()).wait(seconds):
        raise Stopped(stop.reason)


def raise_if_stopped() -> None:
    sleep_unless_stopped(0)
