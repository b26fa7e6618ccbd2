"""What each slot has done and is doing, and a progress bar with the time left."""

import time
from collections.abc import Iterable, Sequence

from slotwise.common.text import duration, progress_bar
from slotwise.engine.order import Order, makespan
from slotwise.engine.timeline import Span, timeline
from slotwise.server.display import ProgressArtifact, View
from slotwise.server.requests import EARLY_SECONDS

PROGRESS_SECONDS = 5.0
LATER_PROGRESS_SECONDS = 20.0
QUIET_SECONDS = 60


class Progress:
    """`queued` holds the positions of the items that are to run, in the order of their starts."""

    def __init__(self, view: View, order: Order, queued: Iterable[int]) -> None:
        self._view, self._order, self._waiting = view, order, dict.fromkeys(queued)
        self._sizes = order.estimates
        self.spans: list[Span] = []
        self._running: dict[int, Span] = {}
        self._free_slots: list[int] = []
        self._artifact = ProgressArtifact(view)
        self._began = self._checked_at = self._shown_at = time.monotonic()
        self._shown = -1

    def leave_out(self, item: int) -> None:
        """The item is not going to start, unless it has."""
        self._waiting.pop(item, None)

    def begin(self, item: int) -> None:
        self._waiting.pop(item, None)
        slot = self._free_slots.pop(0) if self._free_slots else len(self._running)
        self._running[item] = span = Span(item, slot, time.monotonic())
        self.spans.append(span)

    def end(self, item: int, error: str | None, is_retried: bool = False, is_stopped: bool = False) -> None:
        if span := self._running.pop(item, None):
            span.end, span.error, span.is_retried = time.monotonic(), error, is_retried
            span.is_stopped = is_stopped
            self._free_slots.append(span.slot)
            if is_retried:
                self._waiting[item] = None

    def tick(self) -> None:
        """Show the progress if that is due."""
        now = time.monotonic()
        if now > self._checked_at + (
            PROGRESS_SECONDS if now < self._began + EARLY_SECONDS else LATER_PROGRESS_SECONDS
        ):
            self._checked_at = now
            self._show()

    def close(self) -> None:
        if len(self.spans) > 1 or self._shown >= 0:
            self._show()
        if len(self.spans) > 1:
            data, view = timeline(self._order, self.spans), self._view
            view.background.later(lambda: view.create_artifact("markdown", data, "Timeline of the slots"))

    def _show(self) -> None:
        spans = [span for span in self.spans if not span.is_retried]
        done, total = len(spans) - len(self._running), len(spans) + len(self._waiting)
        if total < 2 or (done == self._shown and time.monotonic() < self._shown_at + QUIET_SECONDS):
            return
        self._shown, self._shown_at = done, time.monotonic()
        failed, stopped = sum(s.error is not None for s in spans), sum(s.is_stopped for s in spans)
        # The failures come first, because an artifact's card shows only the first few words.
        line = f"{failed:,} failed, " if failed else ""
        line += f"{done - failed - stopped:,} of {total:,} succeeded"
        line += f", {stopped:,} stopped" if stopped else ""
        if self._running:
            left = self.seconds_left(spans)
            line += f", {len(self._running)} running, "
            line += f"about {duration(left)} left" if left else "time left unknown"
        self._view.info("%s %s", progress_bar(done, total), line)
        self._view.background.later(lambda: self._artifact.show(100 * done / total, line))

    def seconds_left(self, spans: Sequence[Span]) -> float | None:
        """Play the rest of the order forward, at the pace that the finished items set."""
        done = [span for span in spans if span.end is not None and span.error is None and not span.is_stopped]
        if self._order.unit is None and any(size is not None for size in self._order.sizes):
            pace = 1.0
        elif size_done := sum(self._sizes[span.item] for span in done):
            pace = sum(span.seconds for span in done) / size_done
        else:
            return None
        running = [max(0, self._sizes[s.item] * pace - s.seconds) for s in spans if s.end is None]
        waiting = [self._sizes[item] * pace for item in self._waiting]
        return makespan(running + waiting, self._order.slots)
