"""Sharing one of Prefect's global concurrency limits with other flow runs.

Prefect's leases live in its server's memory by default, so a restart would leave their slots taken for good. Each slot
that slotwise takes has a lock instead, and whoever waits gives back the slots of the holders that have ended.
"""

import shlex
import threading
import time
import uuid
from bisect import insort
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count

import httpx
from prefect.client.orchestration import get_client
from prefect.client.schemas import FlowRun
from prefect.client.schemas.responses import GlobalConcurrencyLimitResponse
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
# After no reply, or one of these from a gateway, the slot counts as taken.
_MAY_HAVE_ARRIVED = (0, 502, 504)


class _Line:
    """The units that wait for one limit in this process, where a backfill has several runs."""

    def __init__(self) -> None:
        self.asking, self._changed, self._numbers = threading.Lock(), threading.Condition(), count()
        self._places: list[tuple[float, int]] = []

    @contextmanager
    def standing(self, priority: float) -> Iterator[Callable[[float], bool]]:
        """Gives a function that waits up to some seconds to be first, and says whether it is."""
        place = (-priority, next(self._numbers))

        def is_first(seconds: float) -> bool:
            with self._changed:
                return self._changed.wait_for(lambda: self._places[0] == place, seconds)

        with self._changed:
            insort(self._places, place)
        try:
            yield is_first
        finally:
            with self._changed:
                self._places.remove(place)
                self._changed.notify_all()


_lines: dict[str, _Line] = {}


class SharedLimit:
    """`root` is the flow run that holds the slots.

    A slot's lock is made before the slot is taken, and removed after it is given back. So a crash between two requests
    can give a slot back twice, which passes the limit by one until it is next idle, but it never leaks one.
    """

    def __init__(self, name: str, root: FlowRun, stop: Stop) -> None:
        self._name, self._root, self._stop, self._client = name, root, stop, get_client(sync_client=True)
        self._prefix, self._locks = f"slotwise-limit-{digest(name)}-", Locks(self._client, stop)
        self._line, self._checked_at = _lines.setdefault(name, _Line()), float("-inf")
        # The holders that the log has named. This run itself is not worth a line.
        self._named: set[str | None] = {str(root.id)}
        with self._explaining_errors(stop):
            self._read(stop)

    def take(self, stop: Stop, priority: float) -> Lock | None:
        """Wait for one of the limit's slots. After a stop there is none."""
        # One unit asks at a time, and often, because Prefect's own wait ignores a stop and ends up to 30 s late.
        with self._line.standing(priority) as is_first, self._explaining_errors(stop):
            while not stop.is_set():
                if not is_first(ASK_SECONDS):
                    continue
                with self._line.asking:
                    limit = self._read(stop)
                    if limit.active and limit.active_slots >= limit.limit:
                        self._check_holders(limit.active_slots, stop)
                    elif lock := self._ask():
                        return lock
                stop.wait(ASK_SECONDS)
        return None

    def give_back(self, lock: Lock) -> None:
        """Where that fails, the lock stays, and whoever waits gives the slot back once its holder has ended."""
        with suppress(httpx.HTTPError):
            if self._locks.read(lock.name):
                patiently(lambda: self._client.release_concurrency_slots([self._name], 1, 1.0), self._stop)
                self._locks.remove(lock)

    @contextmanager
    def _explaining_errors(self, stop: Stop) -> Iterator[None]:
        try:
            yield
        except httpx.HTTPError as error:
            if status_of(error) in (401, 403):
                raise SlotwiseError(
                    f"The Prefect server refuses the use of the limit {self._name!r} ({status_of(error)}).",
                    "Check PREFECT_API_KEY or PREFECT_API_AUTH_STRING, and that it may use limits and variables.",
                ) from None
            if not stop.is_set():
                raise SlotwiseError(f"The limit {self._name!r} gives no slot: {error}") from None

    def _read(self, stop: Stop) -> GlobalConcurrencyLimitResponse:
        try:
            return patiently(lambda: self._client.read_global_concurrency_limit_by_name(self._name), stop)
        except ObjectNotFound:
            raise SlotwiseError(
                f"There is no global concurrency limit {self._name!r}.",
                "Create it: prefect gcl create NAME --limit 50",
            ) from None

    def _ask(self) -> Lock | None:
        lock = self._take_lock(f"{self._prefix}{uuid.uuid4().hex}")
        try:
            with without_prefects_retries():
                self._client.increment_concurrency_slots([self._name], 1, "concurrency")
        except httpx.HTTPError as error:
            status = status_of(error)
            if isinstance(error, httpx.ConnectError) or status not in _MAY_HAVE_ARRIVED:
                self._locks.remove(lock)
                if status in range(400, 500) and status not in (LOCKED, 408, 429):
                    raise
                return None
        return lock

    def _take_lock(self, name: str) -> Lock:
        note = {"name": self._root.name, "attempt": self._root.run_count}
        return self._locks.take(Lock(name, str(self._root.id), note))

    def _check_holders(self, taken: int, stop: Stop) -> None:
        """Give back the slots of the holders that have ended, or else say who holds them."""
        if time.monotonic() < self._checked_at + SECONDS_BETWEEN_CHECKS_OF_HOLDERS:
            return
        self._checked_at, locks = time.monotonic(), self._locks.under(self._prefix)
        by_process = {(lock.run, lock.host, lock.pid): lock for lock in locks}
        ended = {process for process, lock in by_process.items() if self._has_ended(lock)}
        if ended:
            self._reclaim([lock for lock in locks if (lock.run, lock.host, lock.pid) in ended])
        else:
            self._name_holders(locks, min(taken, self._read(stop).active_slots) - len(locks))

    def _has_ended(self, lock: Lock) -> bool:
        """A later attempt of a run takes slots of its own."""
        with suppress(ObjectNotFound):
            run = patiently(lambda: self._client.read_flow_run(uuid.UUID(lock.run)), self._stop)
            return run.run_count > int(lock.note["attempt"]) or not self._locks.is_held(lock)
        return True

    def _reclaim(self, locks: Sequence[Lock]) -> None:
        """Of all the runs that wait, one at a time does this, so that each slot is given back once."""
        turn = self._take_lock(f"slotwise-reclaiming-{digest(self._name)}")
        if turn.run == str(self._root.id):
            try:
                for lock in locks:
                    self.give_back(lock)
            finally:
                self._locks.remove(turn)

    def _name_holders(self, locks: Sequence[Lock], without_a_lock: int) -> None:
        holders = {lock.run for lock in locks} | ({None} if without_a_lock > 0 else set())
        if holders <= self._named:
            return
        self._named |= holders
        runs = Counter(f"{lock.note['name']!r} ({lock.run})" for lock in locks)
        held = [f"{number} by {run}" for run, number in runs.items()]
        if without_a_lock > 0:
            reset = shlex.join(["prefect", "gcl", "update", self._name, "--active-slots", str(len(locks))])
            held.append(f"{without_a_lock} outside slotwise (if nothing else uses the limit: {reset})")
        logger().info(
            "Waiting for a slot of the limit %r. Its slots are held: %s.", self._name, ", ".join(held)
        )
