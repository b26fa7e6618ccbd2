"""Ctrl-C and SIGTERM: never lost while work runs, and never in the way of its clean-up."""

import _imp
import _thread
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

RESEND_SECONDS = 0.05


@contextmanager
def resend_dropped_signals() -> Iterator[None]:
    """Send a signal again if its handler ran inside a finalizer, where Python drops the exception.

    That is no rare place: a signal that comes during a garbage collection is handled in its first finalizer.
    """
    if not _on_main_thread():
        yield
        return
    before = sys.unraisablehook

    def hook(dropped: "sys.UnraisableHookArgs") -> None:
        if not (number := _signal_behind(dropped.exc_value)):
            before(dropped)
            return
        if "importlib" in str(getattr(dropped.object, "__module__", "")):
            # Its finalizer takes the import lock outside its `try`. Kept, it would hang every other thread.
            with suppress(RuntimeError):
                _imp.release_lock()
        # `threading` takes locks that the interrupted code may hold.
        _thread.start_new_thread(_resend, (number,))

    sys.unraisablehook = hook
    try:
        yield
    finally:
        sys.unraisablehook = before


@contextmanager
def ignore_signals() -> Iterator[None]:
    """Drop Ctrl-C and SIGTERM, which would cut a clean-up short.

    Only for a clean-up: while Prefect's own handler is away, it takes a worker's cancel for a crash.
    """
    numbers = (signal.SIGINT, signal.SIGTERM) if _on_main_thread() else ()
    handlers = {number: signal.signal(number, lambda *_: None) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _signal_behind(error: BaseException | None) -> int | None:
    if isinstance(error, KeyboardInterrupt):
        return signal.SIGINT
    # For SIGTERM, Prefect's handler raises the first, and the command's the second.
    exits = isinstance(error, SystemExit) and error.code == 128 + signal.SIGTERM
    return signal.SIGTERM if type(error).__name__ == "TerminationSignal" or exits else None


def _resend(number: int) -> None:
    time.sleep(RESEND_SECONDS)
    os.kill(os.getpid(), number)


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
