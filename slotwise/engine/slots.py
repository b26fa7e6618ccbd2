"""The units of one task that wait for a slot, and the limits that they count against."""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")


@dataclass(eq=False)
class Slots:
    """A task's `concurrency`, or a run's `max_active_tasks`."""

    size: float = math.inf
    used: int = 0


class Queue(Generic[T]):
    """A unit that waits for its retry holds no slot. With `in_order` it keeps those behind it waiting too."""

    def __init__(self, units: Iterable[T], limits: Sequence[Slots], in_order: bool = False) -> None:
        self.waiting, self.limits, self._in_order = deque(units), limits, in_order
        self._delayed: dict[T, None] = {}

    @property
    def next(self) -> T | None:
        """The unit that can have a slot now."""
        if not self.waiting or (self._in_order and self._delayed):
            return None
        return self.waiting[0] if all(each.used < each.size for each in self.limits) else None

    def take(self) -> T:
        for each in self.limits:
            each.used += 1
        return self.waiting.popleft()

    def free_a_slot(self) -> None:
        for each in self.limits:
            each.used -= 1

    def delay(self, unit: T) -> None:
        self._delayed[unit] = None

    def end_delay(self, unit: T) -> None:
        if unit in self._delayed:
            del self._delayed[unit]
            self.waiting.appendleft(unit)

    def end_all_delays(self) -> None:
        for unit in list(self._delayed):
            self.end_delay(unit)
