"""Sharing one of Prefect's global concurrency limits with other flow runs."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from uuid import UUID

import httpx
from prefect.client.orchestration import get_client
from prefect.exceptions import ObjectNotFound

from slotwise.common.errors import SlotwiseError
from slotwise.common.logs import logger
from slotwise.common.stop import Stop
from slotwise.server.requests import every, patiently, status_of

# The shortest lease that Prefect allows: it is how long a killed run keeps its share.
LEASE_SECONDS = 60
ASK_SECONDS = 0.5
LOCKED = 423


class SharedLimit:
    def __init__(self, name: str, stop: Stop) -> None:
        self._name, self._client = name, get_client(sync_client=True)
        self._asking, self._has_waited = threading.Lock(), False
        self._leases: set[UUID] = set()
        try:
            patiently(lambda: self._client.read_global_concurrency_limit_by_name(name), stop)
        except ObjectNotFound:
            raise SlotwiseError(
                f"There is no global concurrency limit {name!r}.",
                "Create it: prefect gcl create NAME --limit 50",
            ) from None

    @contextmanager
    def renewing(self) -> Iterator["SharedLimit"]:
        with every(LEASE_SECONDS / 3, self._renew):
            yield self

    def take(self, stop: Stop) -> UUID | None:
        """Wait for one of the limit's slots, and return its lease. After a stop there is none."""
        # One unit asks at a time, and often, because Prefect's own wait ignores a stop and ends up to 30 s late.
        with self._asking:
            while not stop.is_set():
                try:
                    lease = patiently(self._ask, stop)
                except httpx.HTTPError as error:
                    if status_of(error) != LOCKED and not stop.is_set():
                        raise SlotwiseError(f"The limit {self._name!r} gives no slot: {error}") from None
                    if not self._has_waited:
                        logger().info("Waiting for a slot of the limit %r.", self._name)
                    self._has_waited = True
                    stop.wait(ASK_SECONDS)
                else:
                    self._leases.add(lease)
                    return lease
        return None

    def give_back(self, lease: UUID) -> None:
        self._leases.discard(lease)
        with suppress(httpx.HTTPError):
            patiently(lambda: self._client.release_concurrency_slots_with_lease(lease), seconds=10)

    def _ask(self) -> UUID:
        reply = self._client.increment_concurrency_slots_with_lease(
            [self._name], 1, "concurrency", LEASE_SECONDS
        )
        return UUID(reply.json()["lease_id"])

    def _renew(self) -> None:
        for lease in self._leases.copy():
            with suppress(httpx.HTTPError):
                self._client.renew_concurrency_lease(lease, LEASE_SECONDS)
