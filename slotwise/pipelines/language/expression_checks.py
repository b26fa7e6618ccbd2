"""The checks on what stands inside `${{ }}`: everything that it names must exist where it stands."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from slotwise.common.errors import SlotwiseError
from slotwise.pipelines.language.document import Document, Map, Place, Seq, at, is_null, scalars
from slotwise.pipelines.language.entries import Entry
from slotwise.pipelines.language.kinds import kinds
from slotwise.pipelines.language.parameters import type_named
from slotwise.pipelines.language.platform import Platform
from slotwise.pipelines.language.problems import Problem, suggest
from slotwise.pipelines.language.validation import spelt
from slotwise.values.items import load_items
from slotwise.values.nulls import null_error
from slotwise.values.references import BARE, expressions, is_simple, item_field, paths, sole_expression

RUN_FIELDS = ("date", "time", "previous", "next", "id", "files")
TASK_FIELDS = ("output", "activities", "activity_runs", "id", "state", "error", "succeeded", "failed")
NAMES = ("parameters", "tasks", "steps", "run", "vars", "item")
KEEP_AS_TEXT = "To keep the text ${{ as it is, write $${{."

Fault = tuple[str, str]


def expression_problems(document: Document, tasks: list[Entry], platform: Platform) -> Iterator[Problem]:
    known = _Names(document, {task.name: task for task in tasks if task.name and not task.parent}, platform)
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
                elif known.is_null(expression) and not (sole_expression(text) and _keeps_types(place)):
                    yield task.problem(
                        place, f"${{{{ {expression} }}}} is null", null_error(expression).remedy
                    )
    for place, text in scalars(at(document.root, "notify", "message"), "notify", "message"):
        faults = filter(None, (known.fault(expression, None, place) for expression in expressions(text)))
        yield from (document.problem(place, *fault) for fault in faults)


class _Names:
    def __init__(self, document: Document, tasks: Mapping[str, Entry], platform: Platform) -> None:
        declared = at(document.root, "parameters")
        self._parameters = declared if isinstance(declared, Map) else {}
        self._tasks, self._variables = tasks, platform.vars
        self._has_schedule = not is_null(at(document.root, "schedule"))

    def is_null(self, expression: str) -> bool:
        root, _, name = expression.partition(".")
        return root == "vars" and self._variables.get(name, "") is None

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
                error.remedy or KEEP_AS_TEXT,
            )
        faults = filter(None, (self._path_fault(task, place, *path) for path in found))
        return next(faults, None) or self._text_fault(expression, task)

    def _text_fault(self, expression: str, task: Entry | None) -> Fault | None:
        if is_simple(expression):
            return None
        from slotwise.values.expressions import check_use_of_text

        try:
            check_use_of_text(expression, partial(self._texts_at, task))
        except SlotwiseError as error:
            return f"${{{{ {expression[:200]} }}}}: {error.message.rstrip('.')}", error.remedy
        return None

    def _texts_at(self, task: Entry | None, path: tuple[str, ...]) -> list[str] | None:
        """The values of a path that is sure to hold text, as far as they are known."""
        if path[0] == "parameters" and len(path) == 2:
            default = self._parameters.get(path[1])
            if isinstance(default, Map):
                if not (is_null(kind := default.get("type")) or type_named(kind) == "string"):
                    return None
                default = default.get("default")
            return [] if is_null(default) else [default] if isinstance(default, str) else None
        if path[0] == "item" and task and len(path) <= 2:
            values = [item.get(path[1] if path[1:] else BARE) for item in _listed_items(task)]
            return values if values and all(isinstance(each, str) for each in values) else None
        return None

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
            what = f"there is no task {name!r}" if name else "a task must be named"
            is_step = task and task.parent and name in _earlier_steps(task)
            return what, f"Write steps.{name} for a step." if is_step else suggest(name, self._tasks)
        if root == "tasks" and task and name == (task.parent or task).name:
            return f"{task.title} refers to itself", "In `expect`, its own output is `output`."
        if root == "steps" and not (task and task.parent):
            return "only a step can read steps", "The task's output has those of each item's steps."
        if root == "steps" and task and name not in (earlier := _earlier_steps(task)):
            return f"no step before this one is called {name!r}", suggest(name, earlier, "Move it up.")
        if root in ("tasks", "steps"):
            other = _earlier_steps(task)[name] if root == "steps" and task else self._tasks[name]
            return _field_fault(f"{root}.{name}", other, rest[0] if rest else "")
        if root in NAMES or (root in ("output", "activities") and task and place[0] in ("expect", "notify")):
            return None
        return f"nothing is known as {root!r} here", f"{suggest(root, NAMES)} {KEEP_AS_TEXT}"


def _earlier_steps(step: Entry) -> dict[str, Entry]:
    steps = step.parent.steps if step.parent else []
    return {each.name: each for each in steps if each.name and each.position < step.position}


def _field_fault(path: str, task: Entry, field: str) -> Fault | None:
    if field not in TASK_FIELDS:
        return f"{path} has no field {field!r}", suggest(field, TASK_FIELDS)
    if field in ("succeeded", "failed") and (task.parent or task.items()[1] is None):
        return f"{path} has no for_each, and so no list of items", f"Read {path}.state."
    if field == "id" and not any(kinds()[kind].has_remote_runs for kind in task.kinds):
        return f"{path} starts no remote run, and so has no id", "run.id is that of the whole run."
    return None


def _keeps_types(place: Place) -> bool:
    return place[0] in ("when", "expect") or tuple(place[1:2]) in (("param",), ("pod",))


def _listed_items(task: Entry) -> list[Any]:
    """The items that the YAML, or a file beside it, lists."""
    _, items = task.items()
    if isinstance(items, Seq):
        return [each if isinstance(each, Map) else {BARE: each} for each in items]
    with suppress(SlotwiseError):
        if isinstance(items, str) and (file := task.bundled_file(items)):
            return [item.values for item in load_items(file)]
    return []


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
    kind = kinds().get(str(place[0]))
    if not (kind.takes_item(place[1:]) if kind else task.parent):
        remedy = "To leave items out, use the filter selectattr in for_each." if place[0] == "when" else ""
        return f"{spelt(place)} is the same for all items", remedy or "Use the item under `param`."
    fields = task.item_fields
    if field and isinstance(fields, list) and field not in fields:
        remedy = "Write ${{ item }} for a plain value." if fields == [BARE] else suggest(field, fields)
        return f"not every item has a field {field!r}", remedy
    return None
