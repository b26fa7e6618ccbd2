"""How a run's pipelines, tasks and items appear in Prefect, and the lines that their logs get.

A task run costs a Prefect server more than a short item costs its service, so many short items share one.
"""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

from prefect import State
from prefect.client.schemas import FlowRun
from prefect.states import Cancelled, Completed, Failed, Pending

from slotwise.common.stop import CANCELLED as CANCELLED_IN_PREFECT
from slotwise.common.stop import Stop
from slotwise.common.text import count
from slotwise.engine.actions import Observer
from slotwise.engine.order import Order
from slotwise.engine.progress import Progress
from slotwise.engine.results import pipeline_failure
from slotwise.engine.units import Past, PipelineRun, TaskRun, Unit
from slotwise.server.display import Background, SubflowView, TaskRunView, View
from slotwise.state.ledger.task_records import CANCELLED, NOT_STARTED, SKIPPED, SUCCEEDED, End
from slotwise.values.codec import plain

MOST_OWN_TASK_RUNS = 50
# An item that shares a task run gets one of its own when it has run for this long, or has failed.
LONG_SECONDS = 3.0
MOST_FAILURES_SHOWN = 20
# Prefect refuses a flow run whose parameters pass 512 KiB.
MOST_CHARACTERS_SHOWN = 50_000


@dataclass
class _Items:
    progress: Progress
    shared: TaskRunView | None
    # The views of the units that are running, oldest first.
    running: dict[Unit, TaskRunView] = field(default_factory=dict)
    failures: int = 0


class Views(Observer):
    """With `is_one_task`, the flow run itself stands for the plan's only task."""

    def __init__(self, flow_run: FlowRun, is_one_task: bool = False) -> None:
        self.root, self._is_one_task = View.of(Background(), flow_run), is_one_task
        self._pipelines: dict[PipelineRun, View] = {}
        self._tasks: dict[TaskRun, View] = {}
        self._items: dict[TaskRun, _Items] = {}
        self._live_subflows: dict[View, Stop] = {}

    @contextmanager
    def running(self, stop: Stop) -> Iterator[None]:
        with self.root.background.running(stop):
            yield

    def of(self, task: TaskRun, unit: Unit | None = None) -> View:
        items = self._items.get(task)
        return (items and unit and items.running.get(unit)) or self._tasks.get(task) or self.root

    def subflows(self) -> dict[UUID, Stop]:
        return {
            view.own_flow_run: stop for view, stop in self._live_subflows.copy().items() if view.own_flow_run
        }

    def tick(self) -> None:
        for items in self._items.values():
            items.progress.tick()
            oldest = next((view for view in items.running.values() if view.is_hidden), None)
            if oldest and (datetime.now(UTC) - oldest.began).total_seconds() > LONG_SECONDS:
                oldest.show()

    def task_began(self, task: TaskRun) -> None:
        view = self._tasks[task] = self.root if self._is_one_task else self._new_view(task, task.work.flow)
        if isinstance(view, SubflowView):
            self._live_subflows[view] = task.stop
        if task.reason:
            view.info("It runs anew, because %s.", task.reason)

    def units_queued(self, task: TaskRun, order: Order, units: Sequence[Unit]) -> None:
        if not (task.has_begun and (task.has_items or task.removed)):
            return
        view = self.of(task)
        if not self._is_one_task and not task.is_first_go:
            view.info("Continuing: %s.", continuation(task))
        if len(task.units) != 1 and not task.spec.policy.sequential:
            view.info("%s", order.prediction)
        removed = [unit.label for unit in task.removed]
        order = replace(order, labels=[*order.labels, *removed], sizes=[*order.sizes, *[None] * len(removed)])
        shares = len(units) > MOST_OWN_TASK_RUNS and not (task.work.calls or task.work.relays_output)
        shared = TaskRunView(view, str(task.spec.kind), count(len(units), "item")) if shares else None
        self._items[task] = _Items(Progress(view, order, [unit.position for unit in units]), shared)

    def unit_began(self, unit: Unit) -> None:
        if items := self._items.get(unit.task):
            items.progress.begin(unit.position)
            if not unit.task.work.calls:
                parent, kind = items.shared or self.of(unit.task), str(unit.task.spec.kind)
                items.running[unit] = TaskRunView(parent, kind, unit.label, hidden=bool(items.shared))

    def unit_ended(self, unit: Unit, is_retried: bool) -> None:
        if not (unit.run and (items := self._items.get(unit.task))):
            return
        error = None if unit.succeeded else unit.run.account
        items.progress.end(unit.position, error, is_retried)
        if view := items.running.pop(unit, None):
            items.failures += bool(error)
            if error and view.is_hidden and items.failures <= MOST_FAILURES_SHOWN:
                view.show()
            view.end(_state(unit.run.state, error))

    def retrying(self, unit: Unit, line: str) -> None:
        self.of(unit.task, unit).warning("%s", line)

    def task_ended(self, task: TaskRun) -> None:
        end = task.end
        if items := self._items.pop(task, None):
            items.progress.close()
            if items.shared:
                items.shared.end(_state(end.state, end.error and end.error.partition("\n")[0]))
        is_kept = end == task.before.end and not task.has_worked
        if self._is_one_task or (task not in self._tasks and is_kept and task.pipeline.caller):
            return
        if task not in self._tasks:
            self._tasks[task] = self._new_view(task, None)
        view = self._tasks[task]
        if end.state == SKIPPED and task.reason:
            view.info("Skipped: %s.", task.reason)
        elif is_kept and end.passed:
            view.info("Kept: this %s in an earlier attempt.", end.state.lower())
        self._live_subflows.pop(view, None)
        # A task whose own subflow someone has cancelled counts as failed, but that subflow stays Cancelled.
        is_cancelled = end.error and task.stop.reason == CANCELLED_IN_PREFECT
        state = CANCELLED if is_cancelled else end.state
        view.end(Pending(name="NotReady") if end == End() else _state(state, end.error))

    def pipeline_ended(self, pipeline: PipelineRun) -> None:
        if not (unit := pipeline.caller) or (pipeline not in self._pipelines and unit.past == Past.KEPT):
            return
        view, ends = self._view_of(pipeline), {name: task.end for name, task in pipeline.tasks.items()}
        self._live_subflows.pop(view, None)
        error = (
            None if pipeline.has_passed else pipeline_failure(pipeline.plan.name, ends, pipeline.stop.reason)
        )
        is_cancelled = unit.task.stop.is_set() or pipeline.stop.reason == CANCELLED_IN_PREFECT
        view.end(_state(SUCCEEDED if not error else CANCELLED if is_cancelled else "Failed", error))
        for task in pipeline.tasks.values():
            self._tasks.pop(task, None)
        del self._pipelines[pipeline]

    def _view_of(self, pipeline: PipelineRun) -> View:
        """A called pipeline is shown only once there is news of it."""
        if not (unit := pipeline.caller):
            return self.root
        if pipeline not in self._pipelines:
            if unit.task not in self._tasks:
                self._tasks[unit.task] = self._new_view(unit.task, None)
            call, parent = pipeline.call, self._tasks[unit.task]
            view = SubflowView(parent, call.plan.name, call.title, _shown(call.parameters), time=call.time)
            self._pipelines[pipeline], self._live_subflows[view] = view, pipeline.stop
        return self._pipelines[pipeline]

    def _new_view(self, task: TaskRun, flow: str | None) -> View:
        parent, name = self._view_of(task.pipeline), task.spec.name
        after = [self._tasks[need] for need in task.needs if need in self._tasks]
        if flow:
            return SubflowView(parent, flow, name, _shown(task.work.shown), after)
        return TaskRunView(parent, name, name, after)


def continuation(task: TaskRun) -> str:
    """What a resume does with the task's items, in one phrase."""
    past = Counter(unit.past for unit in task.units)
    kept = f"keeping {count(past[Past.KEPT], 'item')} that succeeded"
    if task.ran_before_an_edit:
        kept += f" ({task.ran_before_an_edit:,} ran before the edit)"
    parts = [
        kept,
        f"re-attaching to {past[Past.RUNNING]:,}",
        f"starting {past[Past.NEW] + past[Past.UNFINISHED]:,}",
    ]
    if task.removed:
        parts.append(f"following {count(len(task.removed), 'removed item')} to the end")
    return ", ".join(parts)


def _state(name: str, error: str | None) -> State[Any]:
    if name in (SUCCEEDED, SKIPPED):
        return Completed(name=SKIPPED) if name == SKIPPED else Completed()
    if name == NOT_STARTED:
        return Cancelled(name=NOT_STARTED, message="It did not run.")
    return Cancelled(message=error) if name == CANCELLED else Failed(message=error)


def _shown(parameters: Mapping[str, Any]) -> dict[str, Any]:
    def shown(value: Any) -> Any:
        if isinstance(value, list) and len(value) > MOST_OWN_TASK_RUNS * 20:
            return count(len(value), "item")
        text = json.dumps(plain(value))
        return (
            json.loads(text, parse_constant=str)
            if len(text) < MOST_CHARACTERS_SHOWN
            else "(too long to show)"
        )

    return {name: shown(value) for name, value in parameters.items() if value is not None}
