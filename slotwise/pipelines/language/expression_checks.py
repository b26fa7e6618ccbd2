"""The checks on what stands inside `${{ }}`: everything that it names must exist where it stands."""

import re
from collections.abc import Collection, Iterator

from slotwise.common.errors import SlotwiseError
from slotwise.pipelines.language.document import Document, Map, Place, at, is_null, scalars
from slotwise.pipelines.language.entries import Entry
from slotwise.pipelines.language.kinds import kinds
from slotwise.pipelines.language.platform import Platform
from slotwise.pipelines.language.problems import Problem, suggest
from slotwise.pipelines.language.validation import spelt
from slotwise.values.references import BARE, expressions, item_field, paths

RUN_FIELDS = ("date", "time", "previous", "next", "id")
TASK_FIELDS = ("output", "activities", "activity_runs", "state", "error")
NAMES = ("parameters", "tasks", "run", "vars", "item")
KEEP_AS_TEXT = "To keep the text ${{ as it is, write $${{."

Fault = tuple[str, str]


def expression_problems(document: Document, tasks: list[Entry], platform: Platform) -> Iterator[Problem]:
    known = _Names(document, [task.name for task in tasks if task.name], platform)
    for task in tasks:
        for place, text in task.texts():
            kind = kinds().get(str(place[0]))
            for expression in expressions(text):
                if kind and not kind.takes_expression(place[1:]):
                    name = last if (last := expression.rpartition(".")[2]).isidentifier() else "name"
                    remedy = f"In SQL, write :{name}, or IDENTIFIER(:{name}) for a table, and set it under `param`."
                    yield task.problem(place, f"{spelt(place)} cannot hold ${{{{ {expression} }}}}", remedy)
                elif fault := known.fault(expression, task, place):
                    yield task.problem(place, *fault)
    for place, text in scalars(at(document.root, "notify", "message"), "notify", "message"):
        faults = filter(None, (known.fault(expression, None, place) for expression in expressions(text)))
        yield from (document.problem(place, *fault) for fault in faults)


class _Names:
    def __init__(self, document: Document, tasks: Collection[str], platform: Platform) -> None:
        declared = at(document.root, "parameters")
        self._parameters = declared if isinstance(declared, Map) else {}
        self._tasks, self._variables = tasks, platform.vars
        self._has_schedule = not is_null(at(document.root, "schedule"))

    def fault(self, expression: str, task: Entry | None, place: Place) -> Fault | None:
        field = item_field(expression) if task and not task.has_computed_items else None
        fields = task.item_fields if task else None
        if field and (field in fields if isinstance(fields, list) else not _is_expression(expression)):
            # The header of a file may be any text, such as `size (MB)`.
            return _item_fault(task, place, None)
        try:
            found = paths(expression)
        except SlotwiseError as error:
            if field and not re.search(r"[|()\[]", field):
                return _item_fault(task, place, field)
            return (
                f"${{{{ {expression[:200]} }}}} is not a valid expression: {error.message.rstrip('.')}",
                KEEP_AS_TEXT,
            )
        return next(filter(None, (self._path_fault(task, place, *path) for path in found)), None)

    def _path_fault(
        self, task: Entry | None, place: Place, root: str, name: str = "", *rest: str
    ) -> Fault | None:
        if root == "item":
            return _item_fault(task, place, name or None)
        if root == "parameters" and name and name not in self._parameters:
            remedy = suggest(name, self._parameters, "Declare it under `parameters:`.")
            return f"the pipeline has no parameter {name!r}", remedy
        if root == "vars" and name and name not in self._variables:
            remedy = suggest(name, self._variables, "Add it under `vars:` in platform.yaml.")
            return f"the platform has no variable {name!r}", remedy
        if root == "run" and name not in RUN_FIELDS:
            return f"a run has no field {name!r}", suggest(name, RUN_FIELDS)
        if root == "run" and name in ("previous", "next") and not self._has_schedule:
            return f"run.{name} needs a schedule", "Add one, or write ${{ run.time | shift('-1d') }}."
        if root == "tasks" and name not in self._tasks:
            return f"there is no task {name!r}" if name else "a task must be named", suggest(
                name, self._tasks
            )
        if root == "tasks" and (field := rest[0] if rest else "") not in TASK_FIELDS:
            return f"tasks.{name} has no field {field!r}", suggest(field, TASK_FIELDS)
        if root == "tasks" and task and name == task.name:
            return f"{task.title} refers to itself", "In `expect`, its own output is `output`."
        if root in NAMES or (root in ("output", "activities") and task and place[0] in ("expect", "notify")):
            return None
        return f"nothing is known as {root!r} here", f"{suggest(root, NAMES)} {KEEP_AS_TEXT}"


def _is_expression(text: str) -> bool:
    try:
        return all(path[0] in NAMES for path in paths(text))
    except SlotwiseError:
        return False


def _item_fault(task: Entry | None, place: Place, field: str | None) -> Fault | None:
    if task is None:
        return "there is no item here", "Remove it."
    if task.items()[1] is None:
        misspelt = "for_each" in task.misspelt
        return None if misspelt else (f"{task.title} uses an item but has no for_each", "Add for_each.")
    if not ((kind := kinds().get(str(place[0]))) and kind.takes_item(place[1:])):
        remedy = "To leave items out, use the filter selectattr in for_each." if place[0] == "when" else ""
        return f"{spelt(place)} is the same for all items", remedy or "Use the item under `param`."
    fields = task.item_fields
    if (
        field
        and isinstance(fields, list)
        and field not in fields
        and not (fields == [BARE] and hasattr("", field))
    ):
        remedy = "Write ${{ item }} for a plain value." if fields == [BARE] else suggest(field, fields)
        return f"not every item has a field {field!r}", remedy
    return None
