"""Write-once JSON values, kept as the inputs of a flow run, where every worker sees them."""

from collections.abc import Callable
from contextvars import copy_context
from typing import TypeVar
from uuid import UUID

import httpx
from prefect.client.orchestration import get_client

from slotwise.common.errors import SlotwiseError
from slotwise.common.stop import Stop
from slotwise.server.requests import patiently, status_of, without_prefects_retries

T = TypeVar("T")


class LedgerUnavailable(SlotwiseError):
    """The Prefect server did not take or give a part of the ledger."""


class InputStore:
    """A request is repeated through an outage or throttling, until `give_up` is set."""

    def __init__(self, flow_run_id: UUID, give_up: Stop | None = None) -> None:
        self.flow_run_id, self._give_up = flow_run_id, give_up or Stop()
        self._client = get_client(sync_client=True)
        with without_prefects_retries():
            self._context = copy_context()

    def put(self, key: str, text: str) -> bool:
        """Write `text` under `key`. Returns False if the key is taken."""
        try:
            self._call(lambda: self._client.create_flow_run_input(self.flow_run_id, key, text))
        except LedgerUnavailable as error:
            if status_of(error.__cause__) != 409:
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
        try:
            return self._context.copy().run(patiently, request, self._give_up)
        except httpx.HTTPError as error:
            if status_of(error) == 404:
                raise LedgerUnavailable(
                    f"The flow run {self.flow_run_id} has been deleted, and its ledger with it."
                ) from error
            raise unavailable(str(error) or type(error).__name__) from error


def unavailable(cause: str) -> LedgerUnavailable:
    return LedgerUnavailable(f"The Prefect server, which keeps the ledger of runs, failed: {cause}")
