"""Sharing one of Prefect's global concurrency limits with other flow runs."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import httpx
from prefect.client.orchestration import get_client
from prefect.concurrency.asyncio import ConcurrencySlotAcquisitionError
from prefect.concurrency.sync import concurrency
from prefect.exceptions import ObjectNotFound

from slotwise.common.errors import SlotwiseError
from slotwise.common.stop import Stop

# The shortest lease that Prefect allows: it is how long a killed run keeps its share.
LEASE_SECONDS = 60
ASK_SECONDS = 0.5


class SharedLimit:
    def __init__(self, name: str | None) -> None:
        self._name = name
        self._asking = threading.Lock()
        if name:
            try:
                with get_client(sync_client=True) as client:
                    client.read_global_concurrency_limit_by_name(name)
            except ObjectNotFound:
                raise SlotwiseError(
                    f"There is no global concurrency limit {name!r}.",
                    "Create it: prefect gcl create NAME --limit 50",
                ) from None

    @contextmanager
    def share(self, stop: Stop) -> Iterator[None]:
        """Hold one of the limit's slots, or none once `stop` is set."""
        held = ExitStack()
        # One slot asks at a time, and often, because Prefect's own wait ignores a stop and ends up to 30 s late.
        with self._asking:
            while self._name and not stop.is_set():
                with suppress(ConcurrencySlotAcquisitionError, httpx.HTTPError):
                    lease = concurrency(
                        self._name,
                        max_retries=0,
                        lease_duration=LEASE_SECONDS,
                        raise_on_lease_renewal_failure=False,
                    )
                    held.enter_context(lease)
                    break
                stop.wait(ASK_SECONDS)
        try:
            yield
        finally:
            with suppress(httpx.HTTPError):
                held.close()
