"""What each slot has done and is doing, and a progress bar with the time left."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast
from uuid import UUID

from prefect.artifacts import create_progress_artifact, update_progress_artifact

from slotwise.common.logs import logger
from slotwise.common.text import duration, progress_bar
from slotwise.engine.order import Order, makespan

QUIET_SECONDS = 60


@dataclass(slots=True)
class Span:
    """One item's stay in a slot, in seconds of the monotonic clock."""

    item: int
    slot: int
    start: float
    end: float | None = None
    error: str | None = None
    # Whether the item starts again later, in another span.
    is_retried: bool = False

    @property
    def seconds(self) -> float:
        return (self.end or time.monotonic()) - self.start


class Progress:
    """Reads `spans` while the fan-out appends to it, in the order of `order`."""

    def __init__(self, plan: Order, order: Sequence[int], spans: list[Span]) -> None:
        self._plan, self._order, self._spans = plan, order, spans
        self._sizes = plan.estimates
        self._artifact: UUID | None = None
        self._shown = (-1, 0.0)

    def show(self) -> None:
        spans = [span for span in list(self._spans) if not span.is_retried]
        done, total = sum(span.end is not None for span in spans), len(self._order)
        if total < 2 or (done == self._shown[0] and time.monotonic() < self._shown[1] + QUIET_SECONDS):
            return
        self._shown = (done, time.monotonic())
        line = f"{done:,} of {total:,} done"
        if running := len(spans) - done:
            left = self.seconds_left(spans)
            line += f", {running} running, " + (
                f"about {duration(left)} left" if left else "time left unknown"
            )
        logger().info("%s %s", progress_bar(done, total), line)
        if self._artifact:
            update_progress_artifact(self._artifact, 100 * done / total, line)
        else:
            self._artifact = cast(UUID, create_progress_artifact(100 * done / total, description=line))

    def seconds_left(self, spans: Sequence[Span]) -> float | None:
        """Play the rest of the plan forward, at the pace that the finished items set."""
        done = [span for span in spans if span.end is not None and span.error is None]
        if self._plan.unit is None and any(size is not None for size in self._plan.sizes):
            pace = 1.0
        elif size_done := sum(self._sizes[span.item] for span in done):
            pace = sum(span.seconds for span in done) / size_done
        else:
            return None
        running = [max(0, self._sizes[s.item] * pace - s.seconds) for s in spans if s.end is None]
        waiting = [self._sizes[item] * pace for item in self._order[len(spans) :]]
        return makespan(running + waiting, self._plan.slots)
