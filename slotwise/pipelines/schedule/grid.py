"""A pipeline's tasks by its ticks. The command and the artifact each draw this."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import takewhile
from typing import Any, NamedTuple

from slotwise.pipelines.schedule.timetable import Timetable
from slotwise.state.ledger.task_records import NOT_STARTED, RUNNING, SKIPPED, WAITING
from slotwise.state.outcomes import FORGOTTEN
from slotwise.state.tick import Tick

LAST = 31
# The state of a tick that has no run, and that of a task or an item which its run did not have.
MISSING, ABSENT = "Missing", "Absent"
# For each state, its sign and its colour. Any other is drawn as a crash.
LOOKS = {
    "Succeeded": ("✓", "#16a34a"),
    "Failed": ("✗", "#dc2626"),
    "UpstreamFailed": ("↑", "#ea580c"),
    "Skipped": ("-", "#94a3b8"),
    "Cancelled": ("c", "#a855f7"),
    "Running": ("▶", "#2563eb"),
    "Waiting": ("…", "#94a3b8"),
    "Scheduled": ("s", "#ca8a04"),
    "NotStarted": ("○", "#94a3b8"),
    MISSING: ("?", "#ca8a04"),
    FORGOTTEN: ("f", "#94a3b8"),
    ABSENT: ("·", "#cbd5e1"),
}
OTHER_LOOK = ("!", "#dc2626")


class Cell(NamedTuple):
    state: str
    seconds: float | None = None


@dataclass(frozen=True)
class Grid:
    timetable: Timetable
    # Oldest first. A tick that has had no run has the state MISSING.
    ticks: Sequence[Tick]
    # A cell for each tick, by the name of the task or the item.
    rows: Mapping[str, Sequence[Cell]]

    @property
    def local_times(self) -> list[datetime]:
        return [tick.time.astimezone(self.timetable.zone) for tick in self.ticks]

    @property
    def whole_runs(self) -> list[Cell]:
        return [Cell(tick.state, tick.seconds) for tick in self.ticks]


def timetable_of(known: Iterable[Tick]) -> Timetable:
    """The schedule that the pipeline had in its newest run."""
    newest = max((tick for tick in known if tick.schedule), key=lambda tick: tick.began, default=None)
    return Timetable(**newest.schedule) if newest else Timetable()


def columns(
    known: Sequence[Tick], timetable: Timetable, first: datetime | None, last: datetime | None, most: int
) -> list[Tick]:
    """The newest ticks in the range. An end that is left out is that of the known ticks."""
    forgotten = max((tick.time for tick in known if tick.state == FORGOTTEN), default=None)
    found = [tick for tick in known if tick.state != FORGOTTEN]
    # A trial with other parameters, or by hand beside a schedule, stands in for nothing.
    found = [tick for tick in found if tick.is_scheduled or not tick.overrides] or found
    found = ([tick for tick in found if tick.is_dated] if timetable.cron else found) or found
    by_time = {tick.time: tick for tick in sorted(found, key=lambda tick: tick.began)}
    first, last = first or min(by_time, default=last), last or max(by_time, default=first)
    if not (first and last):
        return []
    days = {time.astimezone(timetable.zone).date() for time in by_time}
    # With no schedule a date is missing only where the pipeline is run for dates.
    is_regular = timetable.cron or all(tick.is_dated for tick in found)
    due = takewhile(lambda time: time >= first, _backwards(timetable, last, most) if is_regular else ())
    for time in filter(timetable.includes, due):
        if timetable.cron or time.astimezone(timetable.zone).date() not in days:
            by_time.setdefault(time, Tick(time, FORGOTTEN if forgotten and time <= forgotten else MISSING))
    return [by_time[time] for time in sorted(by_time) if first <= time <= last][-most:]


def grid_of(
    ticks: Sequence[Tick], timetable: Timetable, tasks_of: Callable[[Tick], Mapping[str, Mapping[str, Any]]]
) -> Grid:
    cells = [{name: _cell(task, tick) for name, task in tasks_of(tick).items()} for tick in ticks]
    return Grid(timetable, ticks, rows_of(ticks, cells))


def rows_of(ticks: Sequence[Tick], cells: Sequence[Mapping[str, Cell]]) -> dict[str, list[Cell]]:
    """In the order of the newest run. Where nothing is known of a tick's rows, each has the tick's own state."""
    names = dict.fromkeys(name for each in reversed(cells) for name in each)
    empty = [Cell(ABSENT if each else tick.state) for tick, each in zip(ticks, cells, strict=True)]
    return {name: [each.get(name, gap) for each, gap in zip(cells, empty, strict=True)] for name in names}


def _cell(task: Mapping[str, Any], tick: Tick) -> Cell:
    state = "UpstreamFailed" if task["state"] == SKIPPED and not task["passed"] else task["state"]
    if tick.state != RUNNING:
        state = {RUNNING: "Interrupted", WAITING: NOT_STARTED}.get(state, state)
    return Cell(state, task["duration"])


def _backwards(timetable: Timetable, last: datetime, most: int) -> Iterable[datetime]:
    time = timetable.latest(min(last, timetable.span(timetable.end)[1]) if timetable.end else last)
    for _ in range(most):
        yield time
        time = timetable.before(time)
