"""Units that wait for a slot, the limits that they count against, and which of them goes next."""

import heapq
import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import count
from typing import Generic, TypeVar

T = TypeVar("T")


@dataclass(eq=False)
class Slots:
    """The `concurrency` of a task or a step, or a run's `max_active_tasks`."""

    size: float = math.inf
    used: int = 0


class Queue(Generic[T]):
    """The units of one task. `shared` are the limits that other tasks count against too.

    A unit that waits for its retry holds no slot. With `in_order` it keeps those behind it waiting too.
    """

    def __init__(self, units: Iterable[T], own: Slots, shared: tuple[Slots, ...], in_order: bool) -> None:
        self.waiting, self.shared = deque(units), shared
        self._own, self._in_order = own, in_order
        self._delayed: dict[T, None] = {}

    @property
    def next(self) -> T | None:
        """The unit that the task itself would let start now."""
        is_held = (self._in_order and self._delayed) or self._own.used >= self._own.size
        return self.waiting[0] if self.waiting and not is_held else None

    def take(self) -> T:
        for each in (self._own, *self.shared):
            each.used += 1
        return self.waiting.popleft()

    def free_a_slot(self) -> None:
        for each in (self._own, *self.shared):
            each.used -= 1

    def remove(self, unit: T) -> bool:
        """Returns whether the unit was waiting, for a slot or for its retry."""
        self.end_delay(unit)
        is_waiting = unit in self.waiting
        if is_waiting:
            self.waiting.remove(unit)
        return is_waiting

    def delay(self, unit: T) -> None:
        self._delayed[unit] = None

    def end_delay(self, unit: T) -> None:
        if unit in self._delayed:
            del self._delayed[unit]
            self.waiting.appendleft(unit)

    def end_all_delays(self) -> None:
        for unit in list(self._delayed):
            self.end_delay(unit)


class Ready(Generic[T]):
    """The queues whose next unit lacks only a shared slot, best first.

    They are grouped by their shared limits, so a full limit costs one look, however many tasks wait for it.
    """

    def __init__(self) -> None:
        self._groups: defaultdict[tuple[Slots, ...], list[tuple[float, int, Queue[T]]]] = defaultdict(list)
        self._listed: set[Queue[T]] = set()
        self._numbers = count()

    def add(self, queue: Queue[T], priority: Callable[[T], float]) -> None:
        if (unit := queue.next) and queue not in self._listed:
            self._listed.add(queue)
            heapq.heappush(self._groups[queue.shared], (-priority(unit), next(self._numbers), queue))

    def pop(self, least_for_shared: float) -> Queue[T] | None:
        """The best one that has room. A unit whose priority is below that least one gets no shared slot."""
        heads = [
            heap[0]
            for limits, heap in self._groups.items()
            if not limits or (-heap[0][0] >= least_for_shared and all(e.used < e.size for e in limits))
        ]
        if not heads:
            return None
        queue = min(heads)[2]
        heapq.heappop(self._groups[queue.shared])
        if not self._groups[queue.shared]:
            del self._groups[queue.shared]
        self._listed.remove(queue)
        return queue
