"""The Prefect server that a command talks to."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import httpx
from prefect.context import SyncClientContext
from prefect.exceptions import Abort, TerminationSignal
from prefect.settings import get_current_settings

from slotwise.common.errors import SlotwiseError
from slotwise.compat.flow_runs import CancelledByUser
from slotwise.compat.log_messages import changing_links, short_final_states
from slotwise.server.links import in_the_default_ui


@contextmanager
def prefect_server() -> Iterator[None]:
    """Make sure that a server answers. Every command that runs a flow or reads a block does so in here.

    With none configured, one runs on a thread for as long as the block does. The whole block shares one client,
    because making one takes as long as several requests.
    """
    url = get_current_settings().api.url
    try:
        with _orderly_sigterm(), _configured_server(url) if url else _embedded_server(), short_final_states():
            yield
    except TerminationSignal as termination:
        raise SystemExit(128 + termination.signal) from None
    except CancelledByUser:
        raise SystemExit(128 + signal.SIGINT) from None
    except Abort as abort:
        raise SlotwiseError(str(abort)) from None


@contextmanager
def _orderly_sigterm() -> Iterator[None]:
    """Prefect passes a SIGTERM on once the flow has ended. By default that kills us with records unsent."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


@contextmanager
def _embedded_server() -> Iterator[None]:
    from slotwise.compat.embedded_server import embedded_server

    with embedded_server(), SyncClientContext():
        yield


@contextmanager
def _configured_server(url: str) -> Iterator[None]:
    server = f"The Prefect server at {_without_login(url)}"
    start = (
        "Start it with `prefect server start`, or unset PREFECT_API_URL to run without one. "
        "Its runs cannot be resumed without it."
    )
    shared = SyncClientContext()
    try:
        with shared.client:
            if error := shared.client.api_healthcheck():
                raise SlotwiseError(f"{server} does not answer ({type(error).__name__}).", start)
            with shared, changing_links(in_the_default_ui):
                yield
    except (httpx.TransportError, httpx.HTTPStatusError) as error:
        if not _without_login(error.request.url).startswith(_without_login(url)):
            raise
        if isinstance(error, httpx.TransportError):
            raise SlotwiseError(f"{server} stopped answering ({type(error).__name__}).", start) from None
        if error.response.status_code not in (401, 403, 404):
            raise
        raise SlotwiseError(
            f"{server} answered {error.response.status_code} {error.response.reason_phrase}.",
            "Check PREFECT_API_URL, which ends in /api on a server of your own, "
            "and PREFECT_API_KEY or PREFECT_API_AUTH_STRING.",
        ) from None


def _without_login(url: str | httpx.URL) -> str:
    return str(httpx.URL(url).copy_with(userinfo=b""))
