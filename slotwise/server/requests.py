"""Asking a Prefect server that is busy or down again, in a way that a stop can interrupt."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from typing import TypeVar

import httpx
from prefect.context import get_settings_context
from tenacity import RetryCallState, Retrying, retry_if_exception, wait_random_exponential

from slotwise.common.stop import Stop

T = TypeVar("T")

OUTAGE_SECONDS = 900.0
# After this long a run asks Prefect less often, because Prefect Cloud limits an account's requests.
EARLY_SECONDS = 60.0


def patiently(request: Callable[[], T], give_up: Stop | None = None, seconds: float = OUTAGE_SECONDS) -> T:
    """Repeat `request` through an outage or throttling, for `seconds` or until `give_up` is set."""
    stop, deadline = give_up or Stop(), time.monotonic() + seconds
    retrying = Retrying(
        retry=retry_if_exception(_is_transient),
        wait=_seconds_to_wait,
        stop=lambda _: time.monotonic() > deadline or stop.is_set(),
        sleep=stop.wait,  # type: ignore[arg-type]
        reraise=True,
    )
    with without_prefects_retries():
        return retrying(request)


@contextmanager
def without_prefects_retries() -> Iterator[None]:
    """Those sleep for up to a minute, and a cancel cannot interrupt them."""
    # `temporary_settings` would validate all settings again, which takes ten times as long as a request.
    current = get_settings_context()
    client = current.settings.client.model_copy(update={"max_retries": 0})
    with current.model_copy(update={"settings": current.settings.model_copy(update={"client": client})}):
        yield


def status_of(error: BaseException | None) -> int:
    return error.response.status_code if isinstance(error, httpx.HTTPStatusError) else 0


@contextmanager
def every(seconds: float, action: Callable[[], None], later: float | None = None) -> Iterator[None]:
    """Repeat `action` during the block. It has its own thread, so an outage of Prefect holds nothing up.

    After the first minute the pauses are `later` seconds long.
    """
    over, early_until = threading.Event(), time.monotonic() + EARLY_SECONDS

    def repeat() -> None:
        while not over.wait(later if later and time.monotonic() > early_until else seconds):
            # A RuntimeError means that the flow run has ended meanwhile and closed its client.
            with suppress(httpx.HTTPError, RuntimeError):
                action()

    threading.Thread(target=copy_context().run, args=[repeat], daemon=True).start()
    try:
        yield
    finally:
        over.set()


def _seconds_to_wait(state: RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    asked = error.response.headers.get("Retry-After", "") if isinstance(error, httpx.HTTPStatusError) else ""
    backoff = wait_random_exponential(0.1, 2)(state)
    return backoff + float(asked) if asked.replace(".", "", 1).isdecimal() else backoff


def _is_transient(error: BaseException) -> bool:
    return (
        isinstance(error, httpx.TransportError) or status_of(error) in (408, 429) or status_of(error) >= 500
    )
