"""How a run's pipelines, tasks and items appear in Prefect, and the lines that their logs get.

A task run costs a Prefect server more than a short item costs its service, so many short items share one.
"""

import json
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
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
        # The steps of each task, until one of them runs. A resume may find that none has to.
        self._steps_queued: dict[TaskRun, tuple[Order, dict[int, None]]] = {}
        self._live_subflows: dict[View, Stop] = {}
        # Once the run is being left to another process, this names the state of what is unfinished.
        self.interruption: Callable[[], str | None] = lambda: None

    @contextmanager
    def running(self, stop: Stop) -> Iterator[None]:
        with self.root.background.running(stop):
            yield

    def of(self, task: TaskRun, unit: Unit | None = None) -> View:
        items = self._items.get(task.pipeline.item.task if task.pipeline.item else task)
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
        if item := task.pipeline.item:
            # A step has no view but that of its unit, which stands among those of its task's other items.
            view = self._tasks[task] = self._tasks[item.task]
            return
        view = self._tasks[task] = self.root if self._is_one_task else self._new_view(task, task.work.flow)
        if isinstance(view, SubflowView):
            self._live_subflows[view] = task.stop
        if task.reason:
            view.info("It runs anew, because %s.", task.reason)

    def units_queued(self, task: TaskRun, order: Order, units: Sequence[Unit]) -> None:
        if task.spec.steps:
            self._steps_queued[task] = _of_steps(task, order, units)
        if not (task.has_begun and (task.has_items or task.removed)):
            return
        view = self.of(task)
        if not self._is_one_task and not task.is_first_go:
            view.info("Continuing: %s.", continuation(task))
        if task.spec.steps:
            return
        if len(task.units) != 1 and not task.spec.policy.sequential:
            view.info("%s", order.prediction)
        removed = [unit.label for unit in task.removed]
        order = replace(order, labels=[*order.labels, *removed], sizes=[*order.sizes, *[None] * len(removed)])
        self._show_items(task, order, [unit.position for unit in units])

    def _show_items(self, task: TaskRun, order: Order, queued: Collection[int]) -> None:
        view, shared = self.of(task), None
        if (task.spec.steps or not task.work.calls) and len(queued) > MOST_OWN_TASK_RUNS:
            name = count(len(queued), "step" if task.spec.steps else "item")
            shared = TaskRunView(view, str(task.spec.kind), name)
        self._items[task] = _Items(Progress(view, order, queued), shared)

    def _place(self, unit: Unit) -> tuple[_Items | None, int]:
        """Where the unit is shown, and its position there. Of a task with steps, those are shown and not its items."""
        task = unit.task
        if item := task.pipeline.item:
            if item.task not in self._items:
                self._show_items(item.task, *self._steps_queued.pop(item.task))
            return self._items[item.task], _position_of_step(item, task)
        return None if task.spec.steps else self._items.get(task), unit.position

    def unit_began(self, unit: Unit) -> None:
        task = unit.task
        # A call that is only being looked into has nothing to show.
        items, position = self._place(unit) if task.has_begun else (None, 0)
        if items:
            items.progress.begin(position)
            if not task.work.calls:
                item, kind = task.pipeline.item, str(task.spec.kind)
                label = f"{item.label}: {task.spec.name}" if item else unit.label
                view = TaskRunView(items.shared or self.of(task), kind, label, hidden=bool(items.shared))
                items.running[unit], view.is_shown_by_any_line = view, task.work.relays_output

    def unit_ended(self, unit: Unit, is_retried: bool) -> None:
        items, position = self._place(unit) if unit.task.has_begun else (None, 0)
        if not (unit.run and items):
            return
        error = None if unit.has_passed else unit.run.account
        state = self._state(unit.run.state, error, unit.task.stop)
        is_stopped = state.is_cancelled() and unit.task.stop.is_set()
        items.progress.end(position, None if is_stopped else error, is_retried, is_stopped)
        if view := items.running.pop(unit, None):
            items.failures += bool(error)
            if error and view.is_hidden and items.failures <= MOST_FAILURES_SHOWN:
                view.show()
            view.end(state)

    def retrying(self, unit: Unit, line: str) -> None:
        self.of(unit.task, unit).warning("%s", line)

    def task_ended(self, task: TaskRun) -> None:
        end = task.end
        if item := task.pipeline.item:
            self._step_ended(item, task)
            return
        self._steps_queued.pop(task, None)
        if items := self._items.pop(task, None):
            items.progress.close()
            if items.shared:
                items.shared.end(
                    self._state(end.state, end.error and end.error.partition("\n")[0], task.stop)
                )
        is_kept = end == task.before.end and not task.has_worked
        if self._is_one_task or (task not in self._tasks and is_kept and task.pipeline.caller):
            return
        if task not in self._tasks:
            if self.interruption() and task.stop.is_set():
                return
            self._tasks[task] = self._new_view(task, None)
        view = self._tasks[task]
        if end.state == SKIPPED and task.reason:
            view.info("Skipped: %s.", task.reason)
        elif is_kept and end.passed:
            view.info("Kept: this %s in an earlier attempt.", end.state.lower())
        elif end.error and end.passed:
            view.warning("This failure is allowed, so the tasks after it go on.")
        self._live_subflows.pop(view, None)
        # A task whose own subflow someone has cancelled counts as failed, but that subflow stays Cancelled.
        is_cancelled = end.error and task.stop.reason == CANCELLED_IN_PREFECT
        state = CANCELLED if is_cancelled else end.state
        view.end(Pending(name="NotReady") if end == End() else self._state(state, end.error, task.stop))

    def _step_ended(self, item: Unit, step: TaskRun) -> None:
        self._tasks.pop(step, None)
        position = _position_of_step(item, step)
        if items := self._items.get(item.task):
            items.progress.leave_out(position)
        elif queued := self._steps_queued.get(item.task):
            queued[1].pop(position, None)
        # Such a failure is not that of a run, which would have been shown with its unit.
        if (
            step.end.error
            and step.end != step.before.end
            and all(not u.run or u.succeeded for u in step.units)
        ):
            self.of(item.task).error("%s: %s: %s", item.label, step.spec.name, step.end.error)

    def pipeline_ended(self, pipeline: PipelineRun) -> None:
        if pipeline.item:
            return
        if not (unit := pipeline.caller) or (pipeline not in self._pipelines and unit.past == Past.KEPT):
            return
        view, ends = self._view_of(pipeline), {name: task.end for name, task in pipeline.tasks.items()}
        self._live_subflows.pop(view, None)
        error = (
            None if pipeline.has_passed else pipeline_failure(pipeline.plan.name, ends, pipeline.stop.reason)
        )
        is_cancelled = unit.task.stop.is_set() or pipeline.stop.reason == CANCELLED_IN_PREFECT
        state = SUCCEEDED if not error else CANCELLED if is_cancelled else "Failed"
        view.end(self._state(state, error, pipeline.stop))
        for task in pipeline.tasks.values():
            self._tasks.pop(task, None)
        del self._pipelines[pipeline]

    def _state(self, name: str, error: str | None, stop: Stop) -> State[Any]:
        if name in (SUCCEEDED, SKIPPED):
            return Completed(name=SKIPPED) if name == SKIPPED else Completed()
        if stop.is_set() and (interruption := self.interruption()):
            return Cancelled(name=interruption, message="The run's next process continues it.")
        if name == NOT_STARTED:
            return Cancelled(name=NOT_STARTED, message="It did not run.")
        return Cancelled(message=error) if name == CANCELLED else Failed(message=error)

    def _view_of(self, pipeline: PipelineRun) -> View:
        """A called pipeline is shown only once there is news of it."""
        if not (unit := pipeline.caller):
            return self.root
        if pipeline not in self._pipelines:
            item = unit.task.pipeline.item
            if (task := item.task if item else unit.task) not in self._tasks:
                self._tasks[task] = self._new_view(task, None)
            call, parent = pipeline.call, self._tasks[task]
            view = SubflowView(
                parent,
                call.plan.name,
                call.title,
                _shown(call.parameters),
                time=call.time,
                labels=call.labels,
            )
            self._pipelines[pipeline], self._live_subflows[view] = view, pipeline.stop
        return self._pipelines[pipeline]

    def _new_view(self, task: TaskRun, flow: str | None) -> View:
        parent, name = self._view_of(task.pipeline), task.spec.name
        after = [self._tasks[need] for need in task.needs if need in self._tasks]
        if flow:
            return SubflowView(parent, flow, name, _shown(task.work.shown), after)
        return TaskRunView(parent, name, name, after)


def _of_steps(task: TaskRun, order: Order, items: Sequence[Unit]) -> tuple[Order, dict[int, None]]:
    """Each step of each item as one entry, and the positions of those that may have to run."""
    steps = [step.name for step in task.spec.steps]
    labels = [f"{label}: {step}" for label in order.labels for step in steps]
    sizes = [call.seconds.get(step) or None for call in task.work.calls for step in steps]
    listed = (item.position * len(steps) for item in items if item.past != Past.REMOVED)
    return Order(labels, sizes, order.slots), dict.fromkeys(
        at + n for at in listed for n in range(len(steps))
    )


def _position_of_step(item: Unit, step: TaskRun) -> int:
    # Each step depends on all those before it.
    return item.position * len(item.task.spec.steps) + len(step.spec.depends_on)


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
