"""The order in which items start, and how long that order should take."""

import heapq
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from slotwise.common.text import count, duration

FOREACH_MOST_QUEUES = 50


@dataclass(frozen=True)
class Order:
    """Items by their position. A size is seconds where `unit` is None, and None for an unknown item."""

    labels: Sequence[str]
    sizes: Sequence[float | None]
    slots: int
    unit: str | None = None

    @property
    def order(self) -> list[int]:
        """Longest first. An unknown item could be the longest of all, so it goes before the known ones."""
        return sorted(
            range(len(self.sizes)), key=lambda i: (self.sizes[i] is not None, -(self.sizes[i] or 0))
        )

    @property
    def estimates(self) -> list[float]:
        """The sizes, with the mean standing in for each unknown one."""
        typical = fmean([size for size in self.sizes if size is not None] or [1])
        return [typical if size is None else size for size in self.sizes]

    @property
    def prediction(self) -> str:
        work = f"{count(len(self.sizes), 'item')} on {count(self.slots, 'slot')}"
        unknown = sum(size is None for size in self.sizes)
        if unknown == len(self.sizes):
            return f"{work}: no predicted time, as no duration is remembered and no weight given."
        sizes = self.estimates
        ours, theirs = (
            f"{time:,.6g} (in units of {self.unit})" if self.unit else duration(time)
            for time in (makespan((sizes[i] for i in self.order), self.slots), foreach(sizes, self.slots))
        )
        guess = f" {count(unknown, 'unknown item')} counted as average." if unknown else ""
        return f"{work}: predicted {ours}; ForEach's fixed queues would take {theirs}.{guess}"


def makespan(sizes: Iterable[float], slots: int) -> float:
    """When the last item ends, if each in turn takes the first slot that is free."""
    ends: list[float] = []
    for size in sizes:
        heapq.heappush(ends, size + (heapq.heappop(ends) if len(ends) == slots else 0))
    return max(ends, default=0)


def foreach(sizes: Sequence[float], slots: int) -> float:
    """When ADF's ForEach ends, if it deals the items round-robin into queues that never rebalance."""
    queues = min(slots, FOREACH_MOST_QUEUES)
    return max(sum(sizes[queue::queues]) for queue in range(queues))
