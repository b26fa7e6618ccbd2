"""What an operator's marks mean for a task's units: the rules of "Overruling" in docs/operating.md, with no I/O."""

import shlex
from dataclasses import replace

from slotwise.engine.keeping import record_unit
from slotwise.engine.results import Outcome, Run
from slotwise.engine.units import Past, TaskRun, Unit
from slotwise.state.history import History
from slotwise.state.ledger.task_records import (
    FAILED,
    RUNNING,
    SUCCEEDED,
    Mark,
    standing_marks,
    without_rounds,
)


def is_under(mark: Mark, path: str) -> bool:
    """Whether the mark is on the task at that path, or on a task of a pipeline that is called there."""
    return f"{without_rounds(mark.task)}/".startswith(f"{without_rounds(path)}/")


def is_live(mark: Mark, history: History) -> bool:
    """Whether it was made during this attempt of the run. What it fails then runs again only in the next."""
    return mark.number > history.marks_at_the_start


def new_marks(task: TaskRun, history: History) -> list[Mark]:
    """Those at or under the task that it has not yet ended with."""
    return [mark for mark in history.marks[task.round.marks :] if is_under(mark, task.name)]


def mark_units(task: TaskRun, history: History) -> bool:
    """Give the units their verdicts. Returns whether the task must be looked into though its last end would stand."""
    standing, new = standing_marks(history.marks, task.path), new_marks(task, history)
    for unit in task.units if standing or task.keeps_failures else ():
        mark = standing.get(unit.key)
        if mark and not mark.is_of_a_statement and (mark.passes or is_live(mark, history)):
            unit.verdict = verdict_of(mark, unit)
            settle(unit, history)
        elif mark in new:
            unit.past, unit.run, unit.stored = Past.UNFINISHED, Run(FAILED, error=mark.account), None
            record_unit(unit, history)
            unit.record = unit.record and replace(unit.record, state=FAILED)
        elif task.work.calls and any(is_under(each, unit.path) for each in new):
            continue
        elif task.keeps_failures and unit.past == Past.UNFINISHED and unit.run and unit.run.state != RUNNING:
            unit.verdict = Outcome(unit.run, None, unit.stored)
    return any(mark.key or without_rounds(mark.task) != without_rounds(task.name) for mark in new)


def verdict_of(mark: Mark, unit: Unit) -> Outcome:
    """An item that had succeeded keeps its output, unless the mark gives one."""
    if not mark.passes:
        return Outcome(Run(FAILED, error=mark.account))
    is_kept = unit.succeeded and mark.state == SUCCEEDED
    return Outcome(Run(mark.state), None, mark.result or (unit.stored if is_kept else None))


def settle(unit: Unit, history: History) -> None:
    """Make the unit's verdict its outcome. Where that changes anything, it is new work for the later tasks."""
    assert unit.verdict
    if (unit.run and unit.run.state, unit.stored) != (unit.verdict.run.state, unit.verdict.stored):
        for each in unit.task.with_callers():
            each.has_worked = True
    unit.run, unit.result, unit.stored = unit.verdict
    unit.past = Past.KEPT if unit.has_passed else Past.UNFINISHED
    record_unit(unit, history)


def how_to_settle(unit: Unit, run_id: object, title: str) -> str:
    """The two commands for a unit in doubt. `title` is what `slotwise status` calls a fan-out outside a pipeline."""
    callers = (each.pipeline.caller for each in unit.task.with_callers())
    items = [_name(each) for each in [unit, *callers] if each and each.task.has_items][::-1]
    command = shlex.join(
        ["slotwise", "mark", str(run_id), title or unit.task.title.replace("/", "."), *items]
    )
    return f"If it has run: {command} --as succeeded\n  If it has not: {command} --as failed"


def _name(unit: Unit) -> str:
    is_shared = sum(each.label == unit.label for each in unit.task.units) > 1
    return unit.key if is_shared or unit.label.startswith("-") else unit.label
