"""Write-once JSON values, kept as the inputs of a flow run, where every worker sees them."""

import time
from collections.abc import Callable
from contextvars import copy_context
from typing import TypeVar
from uuid import UUID

import httpx
from prefect.client.orchestration import get_client
from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, temporary_settings
from tenacity import RetryCallState, Retrying, retry_if_exception, wait_random_exponential

from slotwise.common.errors import SlotwiseError
from slotwise.common.stop import Stop

T = TypeVar("T")

OUTAGE_SECONDS = 900.0


class LedgerUnavailable(SlotwiseError):
    """The Prefect server did not take or give a part of the ledger."""


class InputStore:
    """A request is repeated through an outage or throttling, until `give_up` is set."""

    def __init__(self, flow_run_id: UUID, give_up: Stop | None = None) -> None:
        self.flow_run_id, self._give_up = flow_run_id, give_up or Stop()
        self._client = get_client(sync_client=True)
        # Prefect's own retries sleep for up to a minute, and a cancel cannot interrupt them.
        with temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 0}):
            self._context = copy_context()

    def put(self, key: str, text: str) -> bool:
        """Write `text` under `key`. Returns False if the key is taken."""
        try:
            self._call(lambda: self._client.create_flow_run_input(self.flow_run_id, key, text))
        except LedgerUnavailable as error:
            if _status(error.__cause__) != 409:
                raise
            return False
        return True

    def read(self, prefix: str) -> dict[str, str]:
        """The JSON texts whose keys start with `prefix`. A flow run that has been deleted has none."""
        found = self._call(
            lambda: self._client.filter_flow_run_input(self.flow_run_id, prefix, 10_000_000, set())
        )
        return {each.key: each.value for each in found}

    def _call(self, request: Callable[[], T]) -> T:
        deadline = time.monotonic() + OUTAGE_SECONDS
        retrying = Retrying(
            retry=retry_if_exception(_is_transient),
            wait=_seconds_to_wait,
            stop=lambda _: time.monotonic() > deadline or self._give_up.is_set(),
            sleep=self._give_up.wait,  # type: ignore[arg-type]
            reraise=True,
        )
        try:
            return retrying(lambda: self._context.copy().run(request))
        except httpx.HTTPError as error:
            if _status(error) == 404:
                raise LedgerUnavailable(
                    f"The flow run {self.flow_run_id} has been deleted, and its ledger with it."
                ) from error
            raise unavailable(str(error) or type(error).__name__) from error


def unavailable(cause: str) -> LedgerUnavailable:
    return LedgerUnavailable(f"The Prefect server, which keeps the ledger of runs, failed: {cause}")


def _seconds_to_wait(state: RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    asked = error.response.headers.get("Retry-After", "") if isinstance(error, httpx.HTTPStatusError) else ""
    backoff = wait_random_exponential(0.1, 2)(state)
    return backoff + float(asked) if asked.replace(".", "", 1).isdecimal() else backoff


def _status(error: BaseException | None) -> int:
    return error.response.status_code if isinstance(error, httpx.HTTPStatusError) else 0


def _is_transient(error: BaseException) -> bool:
    return isinstance(error, httpx.TransportError) or _status(error) in (408, 429) or _status(error) >= 500
