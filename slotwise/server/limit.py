"""Sharing one of Prefect's global concurrency limits with other flow runs.

Prefect's leases live in its server's memory by default, so a restart would leave their slots taken for good. Each slot
that slotwise takes has a lock instead, and whoever waits gives back the slots of the holders that have ended.
"""

import threading
import time
import uuid
from collections import Counter
from contextlib import suppress

import httpx
from prefect.client.orchestration import get_client
from prefect.client.schemas import FlowRun
from prefect.exceptions import ObjectNotFound

from slotwise.common.digest import digest
from slotwise.common.errors import SlotwiseError
from slotwise.common.logs import logger
from slotwise.common.stop import Stop
from slotwise.server.locks import Lock, Locks
from slotwise.server.requests import patiently, status_of, without_prefects_retries

ASK_SECONDS = 0.5
SECONDS_BETWEEN_CHECKS_OF_HOLDERS = 10
LOCKED = 423


class SharedLimit:
    """`root` is the flow run that holds the slots."""

    def __init__(self, name: str, root: FlowRun, stop: Stop) -> None:
        self._name, self._root, self._client = name, root, get_client(sync_client=True)
        self._prefix, self._locks = f"slotwise-limit-{digest(name)}-", Locks(self._client, stop)
        self._asking, self._checked_at, self._holders = threading.Lock(), float("-inf"), ""
        self._has_room(stop)

    def take(self, stop: Stop) -> Lock | None:
        """Wait for one of the limit's slots. After a stop there is none."""
        # One unit asks at a time, and often, because Prefect's own wait ignores a stop and ends up to 30 s late.
        with self._asking:
            while not stop.is_set():
                try:
                    if self._has_room(stop) and (lock := self._ask()):
                        return lock
                    self._check_holders()
                except httpx.HTTPError as error:
                    if not stop.is_set():
                        raise SlotwiseError(f"The limit {self._name!r} gives no slot: {error}") from None
                stop.wait(ASK_SECONDS)
        return None

    def give_back(self, lock: Lock) -> None:
        """Whoever removes the lock gives its slot back, so that happens once."""
        with suppress(httpx.HTTPError):
            if self._locks.remove(lock):
                patiently(lambda: self._client.release_concurrency_slots([self._name], 1, 1.0), seconds=60)

    def _has_room(self, stop: Stop) -> bool:
        try:
            limit = patiently(lambda: self._client.read_global_concurrency_limit_by_name(self._name), stop)
        except ObjectNotFound:
            raise SlotwiseError(
                f"There is no global concurrency limit {self._name!r}.",
                "Create it: prefect gcl create NAME --limit 50",
            ) from None
        return not limit.active or limit.active_slots < limit.limit

    def _ask(self) -> Lock | None:
        """The lock comes first, so that no slot is ever taken without one."""
        note = {"name": self._root.name, "attempt": self._root.run_count}
        lock = self._locks.take(Lock(f"{self._prefix}{uuid.uuid4().hex}", str(self._root.id), note))
        try:
            with without_prefects_retries():
                self._client.increment_concurrency_slots([self._name], 1, "concurrency")
        except (httpx.HTTPStatusError, httpx.ConnectError) as error:
            self._locks.remove(lock)
            if status_of(error) in range(400, 500) and status_of(error) not in (LOCKED, 408, 429):
                raise
            return None
        except httpx.TransportError:
            # The reply was lost. Counting the slot as taken can pass the limit by one for a while, but leaks nothing.
            pass
        return lock

    def _check_holders(self) -> None:
        if time.monotonic() < self._checked_at + SECONDS_BETWEEN_CHECKS_OF_HOLDERS:
            return
        self._checked_at, holders = time.monotonic(), Counter[str]()
        is_held: dict[object, bool] = {}
        for lock in self._locks.under(self._prefix):
            if (process := (lock.run, lock.host, lock.pid)) not in is_held:
                is_held[process] = self._locks.is_held(lock) and not self._was_replaced(lock)
            if is_held[process]:
                holders[f"{lock.note['name']!r} ({lock.run})"] += 1
            else:
                self.give_back(lock)
        held = (
            ", ".join(f"{number} by {run}" for run, number in holders.items())
            or "all by others than slotwise"
        )
        if set(holders) != {f"{self._root.name!r} ({self._root.id})"} and held != self._holders:
            self._holders = held
            logger().info("Waiting for a slot of the limit %r. Its slots are held: %s.", self._name, held)

    def _was_replaced(self, lock: Lock) -> bool:
        """A later attempt of a run takes slots of its own."""
        with suppress(ObjectNotFound):
            return self._client.read_flow_run(uuid.UUID(lock.run)).run_count > int(lock.note["attempt"])
        return True
