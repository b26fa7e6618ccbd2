"""Keeping a live run's expected end up to date, and remembering its durations for the next forecast."""

import time
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime, timedelta

from slotwise.common.text import duration
from slotwise.engine.actions import Observer
from slotwise.engine.forecast import Load, forecast
from slotwise.engine.order import Order
from slotwise.engine.plan import Plan
from slotwise.engine.units import Past, PipelineRun, TaskRun, Unit
from slotwise.server.display import ProgressArtifact, View
from slotwise.state.ledger.records import Record
from slotwise.state.ledger.task_records import SKIPPED
from slotwise.state.profiles import MOST_ROWS, Profile, Row, TaskProfile, evenly, save_profile

FIRST_AFTER_SECONDS, SECONDS_BETWEEN = 2.0, 20.0
# For a listener a forecast is made this often, unless that would take more than a twentieth of the time.
SECONDS_BETWEEN_FOR_A_LISTENER = 3.0
MOST_NAMED = 3


class ExpectedEnd(Observer):
    """It goes by the outermost pipeline. `write` adds a record to the ledger."""

    def __init__(
        self, view: View, profile: Profile, environments: Sequence[str], write: Callable[[Record], None]
    ) -> None:
        self._view, self._profile, self._environments, self._write = view, profile, environments, write
        self._root: PipelineRun | None = None
        # For each task that has queued its units: the seconds that are left of each, by its steps.
        self._left: dict[TaskRun, dict[Unit, dict[str, float]]] = {}
        # When each running unit, or step of one, began.
        self._running: dict[tuple[Unit, str], float] = {}
        self._began = time.monotonic()
        self._due = self._began + FIRST_AFTER_SECONDS
        self._artifact, self._shown_at = ProgressArtifact(view), float("-inf")
        # It is told each expected end, and which work is holding the run up.
        self.listener: Callable[[datetime, str], None] | None = None

    def pipeline_began(self, pipeline: PipelineRun) -> None:
        self._root = self._root or pipeline

    def units_queued(self, task: TaskRun, order: Order, units: Sequence[Unit]) -> None:
        if task.pipeline.caller or not (profile := self._profile.get(task.spec.name)):
            return
        # The units are in the order of their starts, which is longest first as far as that is known.
        rows = dict(zip(order.order, profile.rows_for(len(order.sizes)), strict=True))
        listed = (unit for unit in units if unit.past not in (Past.KEPT, Past.REMOVED))
        self._left[task] = {unit: dict(rows[unit.position]) for unit in listed}

    def unit_began(self, unit: Unit) -> None:
        if _part(unit)[0].task in self._left:
            self._running[_part(unit)] = time.monotonic()

    def unit_ended(self, unit: Unit, is_retried: bool) -> None:
        self._running.pop(_part(unit), None)
        if not is_retried:
            self._left.get(unit.task, {}).pop(unit, None)

    def task_ended(self, task: TaskRun) -> None:
        if item := task.pipeline.item:
            self._left.get(item.task, {}).get(item, {}).pop(task.spec.name, None)

    def tick(self) -> None:
        if self._profile and self._root and (now := time.monotonic()) > self._due:
            self._due = float("inf")
            plan, load = self._root.plan, self._load(self._root, now)
            running = self._longest_running() if self.listener else {}
            self._view.background.later(lambda: self._make(now, plan, load, running))

    def pipeline_ended(self, pipeline: PipelineRun) -> None:
        if pipeline.caller:
            return
        found = {name: _profile_of(task) or self._profile.get(name) for name, task in pipeline.tasks.items()}
        if (profile := {name: each for name, each in found.items() if each}) != self._profile:
            self._view.background.later(lambda: save_profile(pipeline.plan.name, self._environments, profile))
        took = f"It took {duration(time.monotonic() - self._began)}."
        self._view.background.later(lambda: self._artifact.show(100, took) if self._artifact.id else None)

    def _load(self, root: PipelineRun, now: float) -> Load:
        def left(unit: Unit, row: Row) -> Row:
            return {k: max(0.0, s - (now - self._running.get((unit, k), now))) for k, s in row.items()}

        found = {}
        for name, task in root.tasks.items():
            if task in self._left:
                found[name] = [left(unit, row) for unit, row in self._left[task].items()]
            elif not (task.ended.is_set or task.had_succeeded) and (profile := self._profile.get(name)):
                found[name] = profile.rows_for(profile.items)
        return found

    def _longest_running(self) -> dict[str, list[str]]:
        """For each task, the labels of its running items, those with the most left to do first."""
        found: dict[str, list[str]] = {}
        units = {unit: sum(self._left[unit.task].get(unit, {}).values()) for unit, _ in self._running}
        for unit in sorted((each for each in units if each.task.has_items), key=lambda each: -units[each]):
            found.setdefault(unit.task.spec.name, []).append(unit.label)
        return found

    def _make(self, at: float, plan: Plan, load: Load, running: Mapping[str, Sequence[str]]) -> None:
        began, found = time.monotonic(), forecast(plan, self._profile, load)
        now, seconds = time.monotonic(), found.seconds
        self._due = now + (
            max(SECONDS_BETWEEN_FOR_A_LISTENER, 20 * (now - began)) if self.listener else SECONDS_BETWEEN
        )
        end = datetime.now(UTC) + timedelta(seconds=at + seconds - now)
        if self.listener and (path := [name for name in found.critical_path if load.get(name)]):
            items = f" ({'; '.join(running[path[0]][:MOST_NAMED])})" if path[0] in running else ""
            self.listener(
                end, f"It is held up by {path[0]}{items}{''.join(f', then {name}' for name in path[1:])}."
            )
        if now >= self._shown_at + SECONDS_BETWEEN:
            self._shown_at = now
            self._show(at, seconds, end)

    def _show(self, at: float, seconds: float, end: datetime) -> None:
        self._write({"type": "expected-end", "value": end.isoformat()})
        share = (at - self._began) / (at - self._began + seconds)
        self._artifact.show(100 * share, f"The run is expected to end at {end:%H:%M:%S} UTC.")


def _part(unit: Unit) -> tuple[Unit, str]:
    item = unit.task.pipeline.item
    return (item, unit.task.spec.name) if item else (unit, "")


def _profile_of(task: TaskRun) -> TaskProfile | None:
    """None where too little of the task has been done to speak for it."""
    if task.end.state == SKIPPED and task.end.passed:
        return TaskProfile(0, [])
    timed = (unit for unit in task.units if unit.seconds_taken is not None)
    rows = [(unit.parts or {}) if task.spec.steps else {"": unit.seconds_taken or 0.0} for unit in timed]
    if not task.is_listed or 2 * len(rows) < len(task.units):
        return None
    rounded = [
        {name: round(seconds, 3) for name, seconds in row.items()}
        for row in evenly(rows, min(len(rows), MOST_ROWS))
    ]
    return TaskProfile(len(task.units), rounded, task.work.concurrency, task.work.takes_a_slot)
