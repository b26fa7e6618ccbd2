"""Write-once JSON records, kept as the inputs of a flow run, where every worker sees them."""

import json
import threading
import time
from collections.abc import Callable
from contextvars import copy_context
from typing import Any, TypeVar
from uuid import UUID

import httpx
from prefect.client.orchestration import get_client
from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, temporary_settings
from tenacity import RetryCallState, Retrying, retry_if_exception, wait_random_exponential

from slotwise.common.errors import SlotwiseError
from slotwise.slots.stop import Stop

T = TypeVar("T")
Record = dict[str, Any]

OUTAGE_SECONDS = 900.0
TRIES_WHEN_STOPPING = 3
# SQLite takes one write at a time, and lets more callers than this wait in long sleeps.
_callers = threading.Semaphore(2)


class StoreError(SlotwiseError):
    """The Prefect server did not take or give a record."""


class RecordStore:
    def __init__(self, flow_run_id: UUID, stop: Stop | None = None) -> None:
        self.id = flow_run_id
        self._stop = stop or Stop()
        self._client = get_client(sync_client=True)
        # Prefect's own retries sleep for up to a minute, deaf to a cancel.
        with temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 0}):
            self._context = copy_context()

    def put(self, key: str, record: Record) -> Record:
        """Write `record` unless the key is taken, and return what the key then holds."""
        value = json.dumps(record, default=str)
        try:
            self._call(lambda: self._client.create_flow_run_input(self.id, key, value))
        except StoreError as error:
            if _status(error.__cause__) != 409:
                raise
            return self.read(key)[key]
        return record

    def read(self, prefix: str) -> dict[str, Record]:
        found = self._call(lambda: self._client.filter_flow_run_input(self.id, prefix, 10_000_000, set()))
        return {record.key: json.loads(record.value) for record in found}

    def _call(self, request: Callable[[], T]) -> T:
        deadline = time.monotonic() + OUTAGE_SECONDS

        def give_up(state: RetryCallState) -> bool:
            return time.monotonic() > deadline or (
                self._stop.is_set() and state.attempt_number >= TRIES_WHEN_STOPPING
            )

        def send() -> T:
            with _callers:
                return self._context.copy().run(request)

        retrying = Retrying(
            retry=retry_if_exception(_passing),
            wait=wait_random_exponential(0.1, 2),
            stop=give_up,
            sleep=self._stop.wait,  # type: ignore[arg-type]
            reraise=True,
        )
        try:
            return retrying(send)
        except httpx.HTTPError as error:
            raise StoreError(
                f"The Prefect server, which keeps the ledger of runs, failed: {error or type(error).__name__}",
                "When it is back, retry the flow run or add --resume.",
            ) from error


def _status(error: BaseException | None) -> int:
    return error.response.status_code if isinstance(error, httpx.HTTPStatusError) else 0


def _passing(error: BaseException) -> bool:
    return isinstance(error, httpx.TransportError) or _status(error) in (408, 429) or _status(error) >= 500
