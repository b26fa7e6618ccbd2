"""What a task's expressions can read: parameters, variables, the run's dates, and the tasks that have ended."""

from dataclasses import replace
from typing import Any

from slotwise.common.errors import SlotwiseError
from slotwise.common.text import data_lines
from slotwise.engine.plan import DATA
from slotwise.engine.units import PipelineRun, TaskRun, Unit
from slotwise.state.history import History
from slotwise.state.ledger.task_records import FAILED, SUCCEEDED, End
from slotwise.values.codec import Absent, as_text
from slotwise.values.references import BARE, Scope, references, sole_expression, uses


class Undecided(Exception):
    """A preview has come to an output that only the real work will give."""


def scope_of(pipeline: PipelineRun, texts: object, history: History, task: TaskRun | None = None) -> Scope:
    """The names that the expressions in `texts` read. A stored output is loaded only if they read it."""
    names: dict[str, Any] = {
        "parameters": pipeline.call.parameters,
        "tasks": {},
        "steps": {},
        "vars": pipeline.plan.variables,
    }
    for path in references([texts]):
        if path[0] in ("tasks", "steps"):
            outer = pipeline.item.task.pipeline if pipeline.item else pipeline
            other = (outer if path[0] == "tasks" else pipeline).tasks[path[1]]
            names[path[0]].setdefault(path[1], {})[path[2]] = field_of(other, path[2], history)
        elif path[0] == "run":
            names["run"] = pipeline.call.run_fields()
        elif path[0] in DATA and task:
            names[path[0]] = _data(task, path[0], history)
    lines = task.spec.lines if task else {}
    places = {expression: f"{pipeline.plan.source}:{line}" for expression, line in lines.items()}
    return replace(pipeline.call.item_scope or Scope({}), names=names, places=places)


def holds(task: TaskRun, condition: str, history: History) -> bool:
    return scope_of(task.pipeline, condition, history, task).holds(str(sole_expression(condition)))


def unexpected(task: TaskRun, history: History) -> SlotwiseError | None:
    """The error for an output that does not meet the task's `expect`."""
    if not (expect := task.spec.expect):
        return None
    scope, expression = scope_of(task.pipeline, expect, history, task), str(sole_expression(expect))
    if scope.holds(expression):
        return None
    from slotwise.values.expressions import compared_values

    shown = compared_values(expression, scope.names)[:10]
    if uses(expect, "output"):
        shown.append(f"The output is {as_text(scope.names['output']):.1000}")
    return scope.failure(expression, "this was expected, and is not true." + data_lines("\n".join(shown)))


def field_of(task: TaskRun, field: str, history: History) -> Any:
    if task.is_undecided:
        raise Undecided
    if field == "error":
        return task.end.error
    if field in ("succeeded", "failed"):
        return _items(task, field)
    if field not in DATA:
        # A task that a failure kept from running is told apart from one that was skipped on purpose.
        return "UpstreamFailed" if task.end == End() else task.end.state
    # A task that handles a failure may read what the failed run's activities gave.
    has_activities = field != "output" and task.units and all(_result(unit, history) for unit in task.units)
    if task.end.state == SUCCEEDED or (task.end.state == FAILED and has_activities):
        return _data(task, field, history)
    return Absent(f"the task {task.spec.name} has no {field}, because its state is {task.end.state}")


def _items(task: TaskRun, field: str) -> Any:
    """An item that has not succeeded counts as failed, also where it never started."""
    if task.end.state not in (SUCCEEDED, FAILED) or not task.is_listed:
        return Absent(f"the task {task.spec.name} has no items, because it did not run them")
    units = (unit for unit in task.units if not unit.is_skipped)
    found = (unit.item.values for unit in units if unit.succeeded == (field == "succeeded"))
    return [each[BARE] if task.work.has_bare_items else dict(each) for each in found]


def _data(task: TaskRun, field: str, history: History) -> Any:
    if task.is_undecided:
        raise Undecided
    if task.mark and task.mark.result and field == "output":
        return history.load(task.mark.result)[field]
    units = [unit for unit in task.units if not unit.is_skipped]
    results = [_result(unit, history) for unit in units]
    lacking = [unit for unit, result in zip(units, results, strict=True) if field not in result]
    if (task.mark and (lacking or not task.is_listed)) or any(unit.verdict for unit in lacking):
        what = task.spec.name if task.mark else f"the item {lacking[0].label} of {task.spec.name}"
        raise SlotwiseError(
            f"{what} has no {field}, because it was marked as succeeded with none.",
            "Mark it again with --output JSON, or as skipped.",
        )
    if lacking:
        raise SlotwiseError(
            f"the {field} of {task.spec.name} was not stored, because nothing referred to it when it ran.",
            f"To run it again, resume with --from {task.title}",
        )
    values = [result[field] for result in results]
    return values if task.has_items else next(iter(values), None)


def _result(unit: Unit, history: History) -> dict[str, Any]:
    if unit.result is None and unit.stored:
        unit.result = history.load(unit.stored)
    return unit.result or {}
