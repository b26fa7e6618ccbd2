"""The one scheduler of a run: it takes a plan and the run's history, and says what to do next.

It starts nothing, asks no service and reads no clock. Its caller carries its actions out and tells it the time, so the
same rules serve a real run, a preview and a simulation.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from slotwise.common.stop import CANCELLED as CANCELLED_IN_PREFECT
from slotwise.common.stop import Stop
from slotwise.common.text import count, duration
from slotwise.engine import keeping, marks
from slotwise.engine.actions import (
    Action,
    AwaitPast,
    Close,
    ListItems,
    Observer,
    Open,
    Opened,
)
from slotwise.engine.dispatcher import Dispatcher
from slotwise.engine.left_running import LeftRunning
from slotwise.engine.results import Outcome, Run, pipeline_failure, steps_failure, units_failure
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
    Mark,
    Round,
    standing_marks,
    without_rounds,
)
from slotwise.values.items import Item


class Scheduler:
    def __init__(self, call: Call, path: str, history: History, stop: Stop, observer: Observer) -> None:
        self._history, self._observer, self._routines = history, observer, Routines()
        self._dispatcher = Dispatcher(self._routines, history, observer, self._call)
        self._left = LeftRunning(self._routines, history.left_running())
        self._opening: set[Action] = set()
        # The tasks that a stop has left with their earlier end. Their items and outputs have not been looked at.
        self._passed_over: set[TaskRun] = set()
        self.root = PipelineRun(call, path, stop, history.round)
        self.is_done = False
        self._marks_taken = history.marks_at_the_start
        self._routines.start(self._run())

    def actions(self, now: float) -> list[Action]:
        """What to do now. Ask again after each `report`, at `wake_at`, and once a stop has been set."""
        found: list[Action] = []
        for mark in self._history.marks[self._marks_taken :]:
            self._marks_taken = mark.number
            self._take_mark(mark, self.root)
        while True:
            asked = self._routines.advance(now)
            self._opening.update(each for each in asked if isinstance(each, ListItems | Open | Close))
            found += asked
            # What runs already must get its slots of `max_active_tasks` back before new work takes them.
            self._dispatcher.fill_slots(only_own_slots=bool(self._left))
            if self._left and not (self._opening or self._routines.can_advance):
                self._dispatcher.fill_slots(only_own_slots=False)
            if not (self._routines.can_advance or self._dispatcher.has_changes):
                return found

    def report(self, action: Action, reply: object) -> None:
        """Give an action's reply, or the exception that it raised."""
        self._opening.discard(action)
        self._routines.reply(action, reply)

    def pause(self) -> None:
        """Give no unit a slot any more."""
        self._dispatcher.is_paused = True

    @property
    def wake_at(self) -> float:
        return self._routines.next_timer

    def _run(self) -> Routine[None]:
        yield from self._pipeline(self.root)
        yield from self._follow("", self.root)
        self.is_done = True

    def _pipeline(self, pipeline: PipelineRun) -> Routine[None]:
        tasks = pipeline.tasks.values()
        if seconds := pipeline.plan.timeout:
            self._routines.after(seconds, partial(pipeline.stop.set, f"Timed out after {duration(seconds)}"))
        for task in tasks:
            end = task.round.end
            self._report(task, end if end and end.passed else End(WAITING))
        self._observer.pipeline_began(pipeline)
        # A task that has been renamed, or set to run anew, must not run beside its old copy.
        current = self._left.under(*(task.path for task in tasks))
        yield from self._left.follow(
            [path for path in self._left.under(pipeline.path) if path not in current],
            pipeline.limits,
            pipeline.stop,
        )
        for task in tasks:
            self._routines.start(self._task(task))
        yield from _until_ended(pipeline, pipeline.tasks)
        pipeline.has_ended = True
        yield from self._follow(pipeline.path, pipeline)
        self._observer.pipeline_ended(pipeline)

    def _task(self, task: TaskRun) -> Routine[None]:
        yield from _until_ended(task.pipeline, task.spec.depends_on)
        began, is_new_end = self._routines.now, False
        if not task.round.end:
            self._dispatcher.reserve_a_slot(task, task.expected_seconds + task.seconds_after)
        try:
            if end := (yield from self._go_by_a_mark(task)):
                is_new_end = end.state != SKIPPED and end is not task.round.end
            elif not (end := (yield from self._keep_or_run(task))):
                end, is_new_end = End(SUCCEEDED, True), True
        except Undecided:
            end, is_new_end, task.is_undecided = End(SUCCEEDED, True), True, True
            keeping.check_changes(task, self._history)
        except Exception as error:
            end, is_new_end = self._failure(task, error)
        if is_new_end:
            end = replace(end, seconds=self._routines.now - began)
            self._set_round(task, began=task.round.began or self._history.tick(), worked=self._history.tick())
            self._accept(task, end)
        task.end, task.worked = end, task.round.worked
        if end.state == SKIPPED:
            task.worked = max([task.worked, *(need.worked for need in task.needs)])
        # A task that has not run this time may have left runs in an earlier attempt.
        self._follow(task.path, task.pipeline)
        self._report(task, end)
        self._dispatcher.end_reservation(task)
        self._dispatcher.let_the_next_item_in(task)
        self._observer.task_ended(task)
        self._routines.set(task.ended)
        self._look_again(task, task.missed_marks)

    def _go_by_a_mark(self, task: TaskRun) -> Routine[End | None]:
        """The end that a mark on the whole task gives it, if any."""
        history = self._history
        if not (mark := standing_marks(history.marks, task.path).get(None)) or task.pipeline.stop.is_set():
            return None
        if mark.state == SKIPPED:
            task.reason = "it is marked as skipped"
            return End(SKIPPED, True)
        if mark.state == FAILED:
            if mark.number <= task.round.marks or not keeping.is_chosen(task, history):
                return None
            if keeping.is_real_success(task):
                yield from self._begin_anew(task, "it was marked as failed")
            self._set_round(task, end=None, marks=mark.number)
            task.had_succeeded = False
            return End(FAILED, error=mark.account) if marks.is_live(mark, history) else None
        if all(need.end.passed for need in task.needs) and (why := keeping.why_out_of_date(task, history)):
            yield from self._begin_anew(task, why)
            return None
        task.mark, last = mark, task.round.end
        # Later tasks may read the items, and the outputs that were stored.
        with suppress(Exception):
            yield from self._list_items(task)
            task.units = keeping.list_units(task, history)
        is_kept = task.had_succeeded and mark.number <= task.round.marks
        return last if is_kept else End(SUCCEEDED, True, is_marked=not keeping.is_real_success(task))

    def _take_mark(self, mark: Mark, pipeline: PipelineRun) -> None:
        """Act on a mark that has come while the run is live."""
        task = next((each for each in pipeline.tasks.values() if marks.is_under(mark, each.name)), None)
        if not task or not all(need.ended.is_set for need in task.needs):
            return
        is_own = without_rounds(mark.task) == without_rounds(task.name)
        units = (u for u in task.units if (u.key == mark.key if is_own else marks.is_under(mark, u.path)))
        if task.ended.is_set:
            self._look_again(task, [mark])
        elif is_own and not mark.key:
            task.missed_marks.append(mark)
            task.stop.set(mark.account)
        elif not (unit := next(units, None)):
            return
        elif is_own and not mark.is_of_a_statement:
            self._dispatcher.overrule(unit, marks.verdict_of(mark, unit))
        elif unit.called and not unit.called.has_ended:
            self._take_mark(mark, unit.called)
        elif not self._dispatcher.queue_again(unit):
            task.missed_marks.append(mark)

    def _look_again(self, task: TaskRun, late: list[Mark]) -> None:
        """Give a task that has ended another turn for those marks, and so the tasks that it has kept from running."""
        pipeline = task.pipeline
        matters = any(mark.state != FAILED or mark.is_of_a_statement or task.end.passed for mark in late)
        if not matters or pipeline.has_ended or pipeline.stop.is_set():
            return
        later = pipeline.plan.with_dependents([task.spec.name])
        for name, old in pipeline.tasks.items():
            if old is task or (name in later and old.ended.is_set and old.end == End()):
                new = pipeline.tasks[name] = TaskRun(pipeline, old.spec, self._history.round)
                new.keeps_failures = old is task
                self._routines.start(self._task(new))

    def _failure(self, task: TaskRun, error: Exception) -> tuple[End, bool]:
        """The end of a task that has raised, and whether that is a new end."""
        is_stopped = task.pipeline.stop.is_set() or any(m.passes and not m.key for m in task.missed_marks)
        last = task.round.end
        if is_stopped and last and last.passed:
            # It was only being looked into, and has begun no new work.
            self._passed_over.add(task)
            return last, False
        # A task that was refused for a change has done nothing, and must be refused again.
        is_refused = bool(task.changed) and not self._history.request.keep_changed
        passed = _is_allowed(task) and not (is_stopped or is_refused)
        text = task.pipeline.call.explain(task.spec, explained(error)) + _past_its_allowance(task)
        return End(CANCELLED if is_stopped else FAILED, passed, error=text), not is_refused

    def _held_back(self, task: TaskRun) -> End | None:
        """The end of a task that is not to run."""
        spec, needs, last = task.spec, [need.end for need in task.needs], task.round.end
        is_chosen = keeping.is_chosen(task, self._history)
        if task.pipeline.stop.is_set():
            self._passed_over.add(task)
            return last if last and last.passed else End()
        if last and not is_chosen:
            return None
        if spec.run_on == "success" and not all(need.passed for need in needs):
            failed = ", ".join(need.spec.name for need in task.needs if not need.end.passed)
            task.reason = f"it depends on {failed}, which did not succeed"
            return End()
        # A step that is skipped does not take the later ones with it.
        follows_skips = spec.run_on == "success" and not task.pipeline.item
        if follows_skips and needs and all(need.state == SKIPPED for need in needs):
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
        try:
            if end := self._held_back(task):
                return end
            yield from self._begin_anew(task, keeping.why_out_of_date(task, history))
            yield from self._list_items(task)
        except Exception:
            # Where its `when` has raised, this has not been asked yet.
            yield from self._begin_anew(task, keeping.why_out_of_date(task, history))
            if not (last := task.round.end) or (is_chosen and (task.had_succeeded or not last.passed)):
                raise
            # Its end stands all the same. The unit has no output, so a task that reads one gets an error.
            task.units = [Unit(task, 0, "", Item({}, ""))]
            return last
        last, task.units = task.round.end, keeping.list_units(task, history)
        is_allowed = keeping.is_allowed_failure(task, history)
        task.keeps_failures |= is_allowed
        has_new_marks = is_chosen and marks.mark_units(task, history)
        if not (is_allowed or task.round.is_rejected):
            keeping.check_changes(task, history)
        if has_new_marks or not (last and keeping.stands(task, history)):
            if task.round.is_rejected and not task.keeps_failures:
                yield from self._begin_anew(task, "its output was not as expected")
                task.units = keeping.list_units(task, history)
                marks.mark_units(task, history)
            yield from self._work(task)
            if task.has_worked or not task.had_succeeded:
                return None
        if last and is_chosen:
            self._accept(task, last)
        return last

    def _list_items(self, task: TaskRun) -> Routine[None]:
        if task.spec.kind:
            scope = scope_of(task.pipeline, [task.spec.options, task.spec.for_each], self._history, task)
            task.work = yield ListItems(task, scope)
            task.is_listed = True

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
            if not all(unit.has_passed for unit in task.units):
                raise units_failure([(u.label, u.run) for u in task.units], task.has_items, task.stop.reason)
            if not (wrong := unexpected(task, self._history)):
                return
            self._set_round(task, is_rejected=True)
            # The items of a task have been retried one by one, and a wrong output does not say which to run again.
            if task.has_items or not task.units or not (unit := task.units[0]).take_retry():
                raise wrong
            self._dispatcher.announce_retry(unit, wrong.message)
            yield from self._begin_anew(task, "its output was not as expected")
            self._set_round(task, began=self._history.tick())
            task.units = [
                Unit(task, 0, unit.key, unit.item, failures=unit.failures, run=Run(FAILED, error=str(wrong)))
            ]
            is_delayed = True

    def _units(self, task: TaskRun, is_delayed: bool) -> Routine[None]:
        opened: Opened = yield Open(task)
        if task.work.calls and task.has_items:
            places = {unit.path.rpartition("/")[2]: unit.position for unit in task.units}
            left = {
                path.removeprefix(f"{task.path}/").partition("/")[0] for path in self._left.under(task.path)
            }
            opened = Opened(
                opened.order, (), {places[key] for key in left & places.keys()}, sorted(left - {*places})
            )
        elif not task.work.calls:
            self._left.hand_over(task.path)
        for unit in task.units:
            if (
                unit.has_passed if unit.verdict else unit.past != Past.KEPT
            ) and unit.position in opened.running:
                unit.past = Past.RUNNING
            elif unit.position in opened.succeeded and not unit.verdict:
                unit.past = Past.KEPT
            if task.work.calls or (unit.record and unit.record.state in (SUCCEEDED, RUNNING)):
                keeping.record_unit(unit, self._history)
        task.removed = [
            Unit(task, at, label, Item({}, label), Past.REMOVED)
            for at, label in enumerate(opened.removed, len(task.units))
        ]
        kept = (
            []
            if task.work.calls
            else [unit for unit in task.units if unit.past == Past.KEPT and not unit.verdict]
        )
        yield from self._dispatcher.run(task, opened.order, is_delayed)
        outcomes: dict[int, Outcome] = yield Close(task, kept)
        for position, outcome in outcomes.items():
            unit = task.units[position]
            unit.run, unit.result, unit.stored = unit.verdict or outcome
            keeping.record_unit(unit, self._history)

    def _call(self, unit: Unit) -> Routine[Outcome]:
        """One attempt at a unit whose work is another pipeline."""
        task, began, stop = unit.task, self._routines.now, Stop(unit.task.stop)
        if unit.past == Past.REMOVED:
            steps = [task.shared_slots, *task.step_slots.values()] if task.spec.steps else []
            paths = self._left.under(unit.path)
            yield from self._left.follow(paths, [*task.pipeline.limits, *steps], stop)
            return Outcome(Run(SUCCEEDED))
        if limit := task.spec.policy.try_timeout:
            self._routines.after(limit, partial(stop.set, f"The attempt timed out after {duration(limit)}"))
        if unit.verdict:
            stop.set("It has been marked")
        called = unit.called = PipelineRun(
            task.work.calls[unit.position], unit.path, stop, self._history.round, unit
        )
        yield from self._pipeline(called)
        unit.called = None
        tasks = called.tasks.values()
        if not called.has_passed or self._passed_over.intersection(tasks):
            if unit.past == Past.KEPT and task.stop.is_set() and not any(each.has_begun for each in tasks):
                return Outcome(Run(NOT_STARTED))
            ends = {each.spec.name: each.end for each in tasks}
            reason = "" if task.stop.is_set() else stop.reason
            error = steps_failure(ends) if called.item else pipeline_failure(called.plan.name, ends, reason)
            is_cancelled = task.stop.is_set() or stop.reason == CANCELLED_IN_PREFECT
            return Outcome(Run(CANCELLED if is_cancelled else FAILED, error=error))
        # A pipeline that was continued has taken only a part of its time in this process.
        unit.parts = called.seconds_taken
        seconds: float | None = max(self._routines.now - began, called.plan.longest_path(unit.parts))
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

    def _begin_anew(self, task: TaskRun, reason: str) -> Routine[None]:
        """If there is a reason, nothing that the task has done so far counts any more."""
        if not reason:
            return
        task.reason = reason
        yield from self._follow(task.path, task.pipeline)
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
            self._report(each, End(RUNNING))
            self._observer.task_began(each)
        # What depends on the task, such as a clean-up that an earlier attempt began, must not run beside it.
        for each in callers:
            if self._left.under(each.pipeline.path):
                later = each.pipeline.plan.with_dependents([each.spec.name]) - {each.spec.name}
                paths = self._left.under(*(each.pipeline.tasks[name].path for name in later))
                yield from self._left.follow(paths, each.pipeline.limits, each.pipeline.stop)

    def _accept(self, task: TaskRun, end: End) -> None:
        """Record the task's end, as of its definition and its items now."""
        for unit in task.units if task.changed or task.ran_before_an_edit else []:
            if unit.past == Past.KEPT and unit.record and unit.succeeded:
                keeping.record_unit(unit, self._history)
        items = keeping.items_digest(task.work) if task.units or end.state == SUCCEEDED else None
        seen = task.round.marks if task.missed_marks else self._marks_taken
        self._set_round(task, end=end, definition=task.spec.definition, items=items, marks=seen)

    def _report(self, task: TaskRun, end: End) -> None:
        if task.pipeline.item:
            self._history.report(task.name, end, is_step=True)
        else:
            steps = [step.name for step in task.spec.steps]
            self._history.report(task.name, end, key=task.spec.policy.key, steps=steps)

    def _set_round(self, task: TaskRun, **changes: object) -> None:
        task.round = replace(task.round, **changes)  # type: ignore[arg-type]
        self._history.set_round(task.name, task.round)

    def _follow(self, path: str, pipeline: PipelineRun) -> list[Event]:
        return self._left.follow(self._left.under(path), pipeline.limits, pipeline.stop)


def _until_ended(pipeline: PipelineRun, names: Iterable[str]) -> Routine[None]:
    """A mark may give a task another turn meanwhile, which is then waited for too."""
    while waiting := [pipeline.tasks[name].ended for name in names if not pipeline.tasks[name].ended.is_set]:
        for ended in waiting:  # noqa: UP028
            yield ended


def _is_allowed(task: TaskRun) -> bool:
    """Whether the task's failure is one that `allow_failure` lets pass."""
    if isinstance(allowed := task.spec.allow_failure, bool):
        return allowed
    failed = [unit for unit in task.units if not unit.has_passed]
    return 0 < len(failed) <= allowed and all(unit.run and unit.run.state == FAILED for unit in failed)


def _past_its_allowance(task: TaskRun) -> str:
    allowed, failed = task.spec.allow_failure, sum(bool(u.run and u.run.state == FAILED) for u in task.units)
    is_past = not isinstance(allowed, bool) and 0 < allowed < failed
    return f"\nallow_failure lets only {count(allowed, 'item')} fail." if is_past else ""
