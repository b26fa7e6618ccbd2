"""The one scheduler of a run: it takes a plan and the run's history, and says what to do next.

It starts nothing, asks no service and reads no clock. Its caller carries its actions out and tells it the time, so the
same rules serve a real run, a preview and a simulation.
"""

from dataclasses import replace
from functools import partial

from slotwise.common.stop import CANCELLED as CANCELLED_IN_PREFECT
from slotwise.common.stop import Stop
from slotwise.common.text import duration
from slotwise.engine import keeping
from slotwise.engine.actions import (
    Action,
    AwaitPast,
    Close,
    Follow,
    ListItems,
    Observer,
    Open,
    Opened,
    Outcome,
)
from slotwise.engine.dispatcher import Dispatcher
from slotwise.engine.results import Run, pipeline_failure, units_failure
from slotwise.engine.retry import explained
from slotwise.engine.routines import Event, Routine, Routines
from slotwise.engine.scopes import Undecided, field_of, holds, scope_of, unexpected
from slotwise.engine.units import Call, Past, PipelineRun, TaskRun, Unit
from slotwise.state.history import History
from slotwise.state.ledger.task_records import (
    CANCELLED,
    FAILED,
    NOT_STARTED,
    RUNNING,
    SKIPPED,
    SUCCEEDED,
    WAITING,
    End,
    Round,
)
from slotwise.values.items import Item


class Scheduler:
    def __init__(self, call: Call, path: str, history: History, stop: Stop, observer: Observer) -> None:
        self._history, self._observer, self._routines = history, observer, Routines()
        self._dispatcher = Dispatcher(self._routines, history, observer, self._call)
        # The paths under which earlier attempts left runs going. The Event is that of following them to their end.
        self._left_running: dict[str, Event | None] = dict.fromkeys(sorted(history.left_running()))
        self._opening: set[Action] = set()
        self.root = PipelineRun(call, path, stop, history.round)
        self.is_done = False
        self._routines.start(self._run())

    def actions(self, now: float) -> list[Action]:
        """What to do now. Ask again after each `report`, at `wake_at`, and once a stop has been set."""
        found: list[Action] = []
        while True:
            asked = self._routines.advance(now)
            self._opening.update(each for each in asked if isinstance(each, ListItems | Open))
            found += asked
            # What runs already must get its slots of `max_active_tasks` back before new work takes them.
            self._dispatcher.fill_slots(only_own_slots=bool(self._left_running and self._opening))
            if not self._routines.can_advance:
                return found

    def report(self, action: Action, reply: object) -> None:
        """Give an action's reply, or the exception that it raised."""
        self._opening.discard(action)
        self._routines.reply(action, reply)

    @property
    def wake_at(self) -> float:
        return self._routines.next_timer

    def _run(self) -> Routine[None]:
        yield from self._pipeline(self.root)
        yield from self._follow([path for path in self._left_running if not path], self.root.stop)
        self.is_done = True

    def _pipeline(self, pipeline: PipelineRun) -> Routine[None]:
        tasks = pipeline.tasks.values()
        for task in tasks:
            end = task.round.end
            self._history.report(task.name, end if end and end.passed else End(WAITING))
        self._observer.pipeline_began(pipeline)
        # A task that has been renamed, or set to run anew, must not run beside its old copy.
        current = self._under(*(task.path for task in tasks))
        yield from self._follow(
            [path for path in self._under(pipeline.path) if path not in current], pipeline.stop
        )
        for task in tasks:
            self._routines.start(self._task(task))
        for task in tasks:
            yield task.ended
        # A task that was skipped this time may have left runs in an earlier attempt.
        yield from self._follow(self._under(pipeline.path), pipeline.stop)
        self._observer.pipeline_ended(pipeline)

    def _task(self, task: TaskRun) -> Routine[None]:
        for need in task.needs:
            yield need.ended
        began, is_new_end = self._routines.now, False
        try:
            if not (end := self._held_back(task) or (yield from self._keep_or_run(task))):
                end, is_new_end = End(SUCCEEDED, True), True
        except Undecided:
            end, is_new_end, task.is_undecided = End(SUCCEEDED, True), True, True
        except Exception as error:
            is_stopped, text = (
                task.pipeline.stop.is_set(),
                task.pipeline.call.explain(task.spec, explained(error)),
            )
            end = End(
                CANCELLED if is_stopped else FAILED, task.spec.allow_failure and not is_stopped, error=text
            )
            # A task that was refused for a change has done nothing, and must be refused again.
            is_new_end = not task.changed or self._history.request.keep_changed
            end = end if is_new_end else replace(end, passed=False)
        if is_new_end:
            end = replace(end, seconds=self._routines.now - began)
            self._set_round(task, began=task.round.began or self._history.tick(), worked=self._history.tick())
            self._accept(task, end)
        task.end, task.worked = end, task.round.worked
        if end.state == SKIPPED:
            task.worked = max([task.worked, *(need.worked for need in task.needs)])
        self._history.report(task.name, end)
        self._observer.task_ended(task)
        self._routines.set(task.ended)

    def _held_back(self, task: TaskRun) -> End | None:
        """The end of a task that is not to run."""
        spec, needs, last = task.spec, [need.end for need in task.needs], task.round.end
        is_chosen = keeping.is_chosen(task, self._history)
        if task.pipeline.stop.is_set():
            return last if last and last.passed else End()
        if last and not is_chosen:
            return None
        if spec.run_on == "success" and not all(need.passed for need in needs):
            failed = ", ".join(need.spec.name for need in task.needs if not need.end.passed)
            task.reason = f"it depends on {failed}, which did not succeed"
            return End()
        if spec.run_on == "success" and needs and all(need.state == SKIPPED for need in needs):
            task.reason = "all the tasks that it depends on were skipped"
        elif spec.run_on == "failure" and not any(need.is_failure for need in needs):
            task.reason = "no task that it depends on has failed"
        elif spec.when and not holds(task, spec.when, self._history):
            task.reason = f"{spec.when} is false"
        else:
            return None if is_chosen else End(NOT_STARTED)
        return End(SKIPPED, True)

    def _keep_or_run(self, task: TaskRun) -> Routine[End | None]:
        """Returns the end that the task keeps, or None where it has succeeded now. Raises where it has failed."""
        history, is_chosen = self._history, keeping.is_chosen(task, self._history)
        task.reason = keeping.why_out_of_date(task, history)
        if task.reason:
            yield from self._begin_anew(task)
        last = task.round.end
        try:
            if task.spec.kind:
                scope = scope_of(task.pipeline, [task.spec.options, task.spec.for_each], history, task)
                task.work = yield ListItems(task, scope)
        except Exception:
            if not last or (is_chosen and (task.had_succeeded or not last.passed)):
                raise
            # Its end stands all the same. The unit has no output, so a task that reads one gets an error.
            task.units = [Unit(task, 0, "", Item({}, ""))]
            return last
        task.units = keeping.list_units(task, history)
        if is_chosen and not keeping.is_allowed_failure(task):
            keeping.check_changes(task, history)
        if not (last and keeping.stands(task, history)):
            if task.round.is_rejected:
                task.reason = "its output was not as expected"
                yield from self._begin_anew(task)
                task.units = keeping.list_units(task, history)
            yield from self._work(task)
            if task.has_worked or not task.had_succeeded:
                return None
        if last and is_chosen:
            self._accept(task, last)
        return last

    def _work(self, task: TaskRun) -> Routine[None]:
        policy, is_delayed = task.spec.policy, False
        if not (task.work.calls and keeping.is_whole(task)):
            yield from self._begin(task)
        if task.spec.depends_on_past and task.has_begun:
            yield AwaitPast(task)
        if policy.timeout:
            self._routines.after(
                policy.timeout, partial(task.stop.set, f"Timed out after {duration(policy.timeout)}")
            )
        while True:
            if task.spec.kind:
                yield from self._units(task, is_delayed)
            if not all(unit.succeeded for unit in task.units):
                raise units_failure([(u.label, u.run) for u in task.units], task.has_items, task.stop.reason)
            if not (wrong := unexpected(task, self._history)):
                return
            self._set_round(task, is_rejected=True)
            # The items of a task have been retried one by one, and a wrong output does not say which to run again.
            if task.has_items or not task.units or not (unit := task.units[0]).take_retry():
                raise wrong
            self._dispatcher.announce_retry(unit, wrong.message)
            yield from self._begin_anew(task)
            self._set_round(task, began=self._history.tick())
            task.units = [
                Unit(task, 0, unit.key, unit.item, failures=unit.failures, run=Run(FAILED, error=str(wrong)))
            ]
            is_delayed = True

    def _units(self, task: TaskRun, is_delayed: bool) -> Routine[None]:
        opened: Opened = yield Open(task)
        if task.work.calls and task.has_items:
            places = {self._path_of(unit).rpartition("/")[2]: unit.position for unit in task.units}
            left = {path.removeprefix(f"{task.path}/").partition("/")[0] for path in self._under(task.path)}
            opened = Opened(
                opened.order, (), {places[key] for key in left & places.keys()}, sorted(left - {*places})
            )
        elif not task.work.calls:
            self._left_running.pop(task.path, None)
        for unit in task.units:
            if unit.past != Past.KEPT and unit.position in opened.running:
                unit.past = Past.RUNNING
            elif unit.position in opened.succeeded:
                unit.past = Past.KEPT
            if unit.past == Past.KEPT or task.work.calls:
                self._record_if_known(unit)
        task.removed = [
            Unit(task, at, label, Item({}, label), Past.REMOVED)
            for at, label in enumerate(opened.removed, len(task.units))
        ]
        kept = [] if task.work.calls else [unit for unit in task.units if unit.past == Past.KEPT]
        yield from self._dispatcher.run(task, opened.order, is_delayed)
        outcomes: dict[int, Outcome] = yield Close(task, kept)
        for position, outcome in outcomes.items():
            unit = task.units[position]
            unit.run, unit.result, unit.stored = outcome
            keeping.record_unit(unit, self._history)

    def _record_if_known(self, unit: Unit) -> None:
        if unit.record or unit.task.work.calls:
            keeping.record_unit(unit, self._history)

    def _call(self, unit: Unit) -> Routine[Outcome]:
        """One attempt at a unit whose work is another pipeline."""
        task, began, stop = unit.task, self._routines.now, Stop(unit.task.stop)
        if unit.past == Past.REMOVED:
            yield from self._follow(self._under(self._path_of(unit)), stop)
            return Outcome(Run(SUCCEEDED))
        if limit := task.spec.policy.try_timeout:
            self._routines.after(limit, partial(stop.set, f"The attempt timed out after {duration(limit)}"))
        called = PipelineRun(
            task.work.calls[unit.position], self._path_of(unit), stop, self._history.round, unit
        )
        yield from self._pipeline(called)
        tasks = called.tasks.values()
        if not called.has_passed:
            ends = {each.spec.name: each.end for each in tasks}
            error = pipeline_failure(called.plan.name, ends, "" if task.stop.is_set() else stop.reason)
            is_cancelled = task.stop.is_set() or stop.reason == CANCELLED_IN_PREFECT
            return Outcome(Run(CANCELLED if is_cancelled else FAILED, error=error))
        seconds: float | None = self._routines.now - began
        if unit.past == Past.KEPT and unit.record and not any(each.has_worked for each in tasks):
            seconds = unit.record.seconds
        result = None
        try:
            succeeded = [each for each in tasks if called.fields_read and each.end.state == SUCCEEDED]
            result = {
                "output": {each.spec.name: field_of(each, "output", self._history) for each in succeeded}
            }
        except Undecided:
            task.is_undecided = True
        return Outcome(Run(SUCCEEDED, duration=seconds), result)

    def _begin_anew(self, task: TaskRun) -> Routine[None]:
        yield from self._follow(self._under(task.path), task.pipeline.stop)
        task.round = Round(task.round.number + 1, worked=task.round.worked)
        task.had_succeeded = False
        self._history.set_round(task.name, task.round)

    def _begin(self, task: TaskRun) -> Routine[None]:
        """New work in a task is also new work in each task that has called its pipeline."""
        callers = list(task.with_callers())[::-1]
        for each in (each for each in callers if not each.has_begun):
            each.has_begun, each.is_first_go = True, each.round.began is None
            self._set_round(
                each, began=self._history.tick() if each.is_first_go else each.round.began, end=None
            )
            self._history.report(each.name, End(RUNNING))
            self._observer.task_began(each)
        # What depends on the task, such as a clean-up that an earlier attempt began, must not run beside it.
        for each in callers if self._left_running else []:
            later = each.pipeline.plan.with_dependents([each.spec.name]) - {each.spec.name}
            paths = self._under(*(each.pipeline.tasks[name].path for name in later))
            yield from self._follow(paths, each.pipeline.stop)

    def _accept(self, task: TaskRun, end: End) -> None:
        """Record the task's end, as of its definition and its items now."""
        for unit in task.units if task.changed or task.ran_before_an_edit else []:
            if unit.past == Past.KEPT:
                self._record_if_known(unit)
        items = keeping.items_digest(task.work) if task.units or end.state == SUCCEEDED else None
        self._set_round(task, end=end, definition=task.spec.definition, items=items)

    def _set_round(self, task: TaskRun, **changes: object) -> None:
        task.round = replace(task.round, **changes)  # type: ignore[arg-type]
        self._history.set_round(task.name, task.round)

    def _follow(self, paths: list[str], stop: Stop) -> Routine[None]:
        def follow(path: str, over: Event) -> Routine[None]:
            yield Follow(path, stop)
            del self._left_running[path]
            self._routines.set(over)

        events = []
        for path in paths:
            if not (event := self._left_running[path]):
                event = self._left_running[path] = Event()
                self._routines.start(follow(path, event))
            events.append(event)
        yield from events

    def _under(self, *paths: str) -> list[str]:
        """Those of the paths with runs left going that are one of these, or lie under one."""
        starts = tuple(f"{path}/" for path in paths)
        return [each for each in self._left_running if f"{each}/".startswith(starts)]

    @staticmethod
    def _path_of(unit: Unit) -> str:
        position = unit.record.position if unit.record else None
        return (
            f"{unit.task.path}/{unit.key if position is None else position}"
            if unit.task.has_items
            else unit.task.path
        )
