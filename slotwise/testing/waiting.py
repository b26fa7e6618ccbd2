"""Waiting on conditions, so that no test has to guess how long something takes."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")


def wait_until(condition: Callable[[], T], what: str = "the condition", seconds: float = 180) -> T:
    """Return the condition's first true value. The limit only keeps a broken test from hanging."""
    deadline, pause = time.monotonic() + seconds, 0.01
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Gave up waiting for {what} after {seconds} s.")
        time.sleep(pause)
        pause = min(1.5 * pause, 0.1)
    return value


@contextmanager
def meanwhile(action: Callable[[], object]) -> Iterator[None]:
    """Run the test's side of a scenario in a thread, while the command holds the main one."""
    outcome: Future[object] = Future()

    def run() -> None:
        try:
            outcome.set_result(action())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    yield
    outcome.result()


class Gate(threading.Event):
    """An event for `Fault.until` that also tells whether a request has come to wait for it."""

    reached = False

    def wait(self, timeout: float | None = None) -> bool:
        self.reached = True
        return super().wait(timeout)
