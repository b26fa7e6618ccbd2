"""The rules that span several values, one function each.

They read the document and not the spec, so that a fault in one value hides no other.
"""

import re
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import product
from typing import Any

from slotwise.common.errors import SlotwiseError
from slotwise.pipelines.language.document import Document, Map, Place, at, is_null, scalars
from slotwise.pipelines.language.entries import Entry
from slotwise.pipelines.language.expression_checks import expression_problems
from slotwise.pipelines.language.files import is_bundled
from slotwise.pipelines.language.kinds import kinds
from slotwise.pipelines.language.platform import Platform
from slotwise.pipelines.language.problems import Problem, suggest
from slotwise.pipelines.language.spec import MOST_TASKS, entries, task_kinds, with_steps
from slotwise.pipelines.language.validation import spelt

CURLY = "“”„‟‘’‚‛″"
DASHES = "‐‑‒–—―−"
# An apostrophe in a word and a dash between words or numbers are ordinary text.
_PASTED = re.compile(rf"[“”„‟″]|(?<!\w)[{CURLY}]|[{CURLY}](?!\w)|^-?[{DASHES}]|(?<=\s)-?[{DASHES}](?=\S)")
MOST_SUGGESTIONS = 50


def check(document: Document, platform: Platform) -> Iterator[Problem]:
    tasks = entries(document)
    if len(tasks) > MOST_TASKS:
        what = f"there are more than {MOST_TASKS} tasks"
        yield document.problem(
            ["tasks"], what, "Use for_each for tasks that are alike, or split the pipeline."
        )
        return
    for rule in (
        duplicate_names,
        unknown_needs,
        cycles,
        defaults_for_a_schedule,
        pasted_characters,
        joins,
        catchup,
    ):
        yield from rule(document, tasks)
    yield from policy_breaches(document, with_steps(tasks), platform)
    yield from expression_problems(document, with_steps(tasks), platform)
    for task in with_steps(tasks):
        yield from duplicate_names(document, task.steps)
        for task_rule in (
            one_kind,
            steps,
            options_without_items,
            missing_files,
            unknown_fields,
            contradictions,
        ):
            yield from task_rule(task)
        for kind in task.kinds:
            yield from kinds()[kind].check(task, kind, platform)


def policy_breaches(document: Document, tasks: list[Entry], platform: Platform) -> Iterator[Problem]:
    policy = platform.policy
    names: list[tuple[Place, str | None]] = [(("name",), policy.pipeline_names)]
    names += [((*task.place, "name"), policy.task_names) for task in tasks]
    for place, pattern in names:
        name = at(document.root, *place)
        if pattern and isinstance(name, str) and not re.fullmatch(pattern, name[:100]):
            what = f"the platform's policy does not allow the name {name!r}"
            yield document.problem(place, what, f"Choose one that matches {pattern}")
    for task in tasks:
        for kind in set(task.kinds) - set(policy.kinds):
            what = f"the platform's policy does not allow {kind} tasks"
            yield task.problem([kind], what, f"It allows: {', '.join(policy.kinds)}.")


def duplicate_names(document: Document, tasks: list[Entry]) -> Iterator[Problem]:
    first: dict[str, Entry] = {}
    for task in tasks:
        if task.name and (other := first.setdefault(task.name, task)) is not task:
            line = document.line([*other.place, "name"])
            noun = "step" if task.parent else "task"
            what = f"duplicate {noun} name {task.name!r}, first used on line {line}"
            yield task.problem(["name"], what, f"Give each {noun} a name of its own.")


def unknown_needs(document: Document, tasks: list[Entry]) -> Iterator[Problem]:
    names = dict.fromkeys(task.name for task in tasks if task.name)
    unknown = ((task, place, need) for task in tasks for place, need in task.needs() if need not in names)
    for number, (task, place, need) in enumerate(unknown):
        others = [name for name in names if name != task.name] if number < MOST_SUGGESTIONS else []
        remedy = "Write several as a list: [one, two]." if "," in need else suggest(need, others)
        yield task.problem(place, f"{task.title} depends on {need!r}, but no task has that name", remedy)


def cycles(document: Document, tasks: list[Entry]) -> Iterator[Problem]:
    needs = {
        task.name: {str(need): ("tasks", task.position, *place) for place, need in _all_needs(task)}
        for task in tasks
        if task.name
    }
    position = {name: index for index, name in enumerate(needs)}
    while True:
        try:
            TopologicalSorter(needs).prepare()
            return
        except CycleError as error:
            cycle = error.args[1][:0:-1]
            start = cycle.index(min(cycle, key=position.__getitem__))
            cycle = [*cycle[start:], *cycle[: start + 1]]
        what = f"these tasks depend on each other in a cycle: {' -> '.join(cycle)}"
        yield document.problem(needs[cycle[0]][cycle[1]], what, "Remove one of these dependencies.")
        needs[cycle[0]] = {}


def trigger_cycles(documents: list[Document]) -> Iterator[Problem]:
    """Among the pipelines that are checked together."""
    named = {name: each for each in documents if isinstance(name := at(each.root, "name"), str)}
    after = {
        name: [str(text) for _, text in scalars(at(each.root, "trigger", "after"))]
        for name, each in named.items()
    }
    try:
        TopologicalSorter(after).prepare()
    except CycleError as error:
        what = f"these pipelines are triggered by each other in a cycle: {' -> '.join(error.args[1])}"
        yield named[error.args[1][0]].problem(
            ["trigger", "after"], what, "Give one of them a schedule instead."
        )


def _all_needs(task: Entry) -> list[tuple[Place, str]]:
    return [*(each for each in task.reads() if each[1] != task.name), *task.needs()]


def joins(document: Document, tasks: list[Entry]) -> Iterator[Problem]:
    """A task with no kind only joins others. One that joins none, or has keys for work, has lost its kind."""
    needed = {need for task in tasks for _, need in task.needs()}
    for task in tasks:
        is_joining = task.name in needed or _all_needs(task)
        has_work = any(map(task.has, ("for_each", "retries", "timeout", "limit")))
        has_kind = task.kinds or task.has("steps") or task.misspelt & {"steps", *task_kinds()}
        if not has_kind and (has_work or not is_joining):
            yield task.problem(
                [], f"{task.title} has no kind", f"Add exactly one of: {', '.join(task_kinds())}."
            )


def catchup(document: Document, tasks: list[Entry]) -> Iterator[Problem]:
    if _is_on(at(document.root, "catchup")) and is_null(at(document.root, "schedule")):
        remedy = 'Write `schedule: {cron: "0 2 * * *", start: 2026-01-01}`.'
        yield document.problem(["catchup"], "catchup needs a schedule", remedy)


def _is_on(value: object) -> bool:
    return str(value).lower() in ("true", "yes", "on", "1", "t", "y")


def defaults_for_a_schedule(document: Document, tasks: list[Entry]) -> Iterator[Problem]:
    starters = [key for key in ("schedule", "trigger") if not is_null(at(document.root, key))]
    if not starters:
        return
    if starters[1:]:
        remedy = "Keep one of them. A scheduled pipeline can `wait` for another, or for a file."
        yield document.problem(["trigger"], "the pipeline has both a schedule and a trigger", remedy)
    for name, value in _parameters(document).items():
        if is_null(value) or (isinstance(value, Map) and is_null(value.get("default"))):
            what = f"the parameter {name!r} has no default, so a {starters[0].rstrip('e')}ed run has no value for it"
            yield document.problem(["parameters", name], what, 'Give it one; "" is empty text.')


def pasted_characters(document: Document, tasks: list[Entry]) -> Iterator[Problem]:
    for place, value in scalars(document.root):
        kind = kinds().get(str(place[-3])) if len(place) >= 5 and place[-5] in ("tasks", "steps") else None
        if kind and place[-2] in kind.argument_keys:
            found = _PASTED.search(value.typed)
        else:
            quoted = value.plain and "description" not in place
            found = re.match(f"[{CURLY}]", value) if quoted else None
        if value.plain and "\xa0" in (value[0], value[-1]):
            what = f"{spelt(place)} has a no-break space at one end, as in text pasted from a web page"
            yield document.problem(place, what, "Type the line again.")
        elif found:
            character = found[0][-1]
            noun, plain = (
                ("curly quote", "a straight quote") if character in CURLY else ("long dash", "- or --")
            )
            yield document.problem(
                place,
                f"{spelt(place)} holds the {noun} {character}, as in text pasted from a web page",
                f'Type {plain} instead. If it is meant, write "\\u{ord(character):04x}" in double quotes.',
            )


def one_kind(task: Entry) -> Iterator[Problem]:
    if len(task.kinds) > 1:
        what = f"{task.title} is both {' and '.join(task.kinds)}"
        yield task.problem([task.kinds[1]], what, "Make a task of each.")


def steps(task: Entry) -> Iterator[Problem]:
    if task.has("steps") and task.kinds:
        what = f"{task.title} has both steps and the kind {task.kinds[0]}"
        yield task.problem([task.kinds[0]], what, "Make that its first step.")
    if task.has("steps") and not task.has("for_each") and "for_each" not in task.misspelt:
        yield task.problem(
            ["steps"], f"{task.title} has steps but no for_each", "Add it, or make a task of each step."
        )
    if task.parent and not task.kinds and not task.misspelt & set(task_kinds()):
        yield task.problem([], f"{task.title} has no kind", f"Add exactly one of: {', '.join(task_kinds())}.")
    for kind, key in product(task.kinds if task.parent else [], ("items", "weight", "key")):
        if task.has(kind, key):
            yield task.problem([kind, key], f"a step cannot have {key!r}", "It has the items of its task.")


def contradictions(task: Entry) -> Iterator[Problem]:
    is_counting = str(allowed := at(task.node, "allow_failure")).isdecimal() and int(allowed) > 1
    if is_counting and (task.parent or task.items()[1] is None):
        what = f"{task.title} allows {allowed} items to fail, but has no for_each"
        yield task.problem(["allow_failure"], what, "Write true, or put it on the task that has the items.")
    if at(task.node, "run_on") == "failure" and not (task.position if task.parent else _all_needs(task)):
        yield task.problem(
            ["run_on"], f"{task.title} runs on a failure, but depends on no task", "Add depends_on."
        )
    for key in ("concurrency", "weight"):
        if _is_on(at(task.node, "sequential")) and task.has(key):
            yield task.problem(
                [key], f"{task.title} is sequential, so {key!r} has no effect", "Keep one of them."
            )


def options_without_items(task: Entry) -> Iterator[Problem]:
    for key in ("concurrency", "weight", "key", "sequential"):
        if task.has(key) and task.items()[1] is None and "for_each" not in task.misspelt:
            yield task.problem(
                [key], f"{task.title} has {key!r} but no for_each", "Add for_each, or remove it."
            )


def missing_files(task: Entry) -> Iterator[Problem]:
    for place in [("for_each",), *((kind, key) for kind in task.kinds for key in kinds()[kind].file_keys)]:
        name = at(task.node, *place)
        if isinstance(name, str) and task.has(*place) and is_bundled(name) and not task.bundled_file(name):
            remedy = "A relative path starts at the YAML file's folder, and holds no ${{ }}."
            yield task.problem(place, f"there is no file {name!r}", remedy)
    if not task.parent and isinstance(error := task.item_fields, SlotwiseError):
        yield task.problem(task.items()[0], error.message.rstrip("."), error.remedy or "Correct that file.")


def unknown_fields(task: Entry) -> Iterator[Problem]:
    """`weight` and `key` name fields of the items."""
    if not isinstance(fields := task.item_fields, list):
        return
    for key in ("weight", "key"):
        for parent in [(), *((kind,) for kind in task.kinds)]:
            for place, name in scalars(at(task.node, *parent, key), *parent, key):
                if not is_null(name) and name not in fields:
                    yield task.problem(place, f"not every item has a field {name!r}", suggest(name, fields))


def _parameters(document: Document) -> dict[str, Any]:
    return declared if isinstance(declared := at(document.root, "parameters"), Map) else {}
