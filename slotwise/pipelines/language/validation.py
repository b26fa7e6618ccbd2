"""Checking a document against a model, in the user's words and with lines."""

from collections.abc import Iterator
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from slotwise.pipelines.language.document import Document, Place, at
from slotwise.pipelines.language.problems import Invalid, Problem, closest, suggest

M = TypeVar("M", bound=BaseModel)

_MAPPING = ("a mapping", "Write `key: value` on each line, indented below it.")
_WHOLE = ("a whole number", "Write digits, such as 3.")
_NUMBER = ("a number", "Write digits, such as 2.5.")
_TRUTH = ("true or false", "Write one of those two words.")
_EXPECTED = {
    "string_type": ("text", "Put the value in quotes."),
    "list_type": ("a list", 'Write it as ["one", "two"], or each on a line that starts with "- ".'),
    "dict_type": _MAPPING,
    "model_type": _MAPPING,
    "int_type": _WHOLE,
    "int_parsing": _WHOLE,
    "bool_type": _TRUTH,
    "bool_parsing": _TRUTH,
    "float_type": _NUMBER,
    "float_parsing": _NUMBER,
}
# Keys that people reach for, from the commands or from other tools, and what to do instead.
_INSTEAD = {
    "resume": "Remove it: a retry of the run, or `pipeline run --resume`, resumes every task.",
    "plan": "Remove it: it is for the command line only.",
    "format": "Remove it: a task prints no result.",
    "timezone": 'Write `schedule: {cron: "0 2 * * *", timezone: Europe/Paris}`.',
    "sla": "Did you mean 'deadline'? It is a key of the pipeline.",
    "dagrun_timeout": "Did you mean 'timeout'?",
    "needs": "Did you mean 'depends_on'?",
    "if": "Did you mean 'when'?",
    "trigger_rule": "Write `run_on:` with success, failure or always.",
    "execution_timeout": "Did you mean 'try_timeout'?",
    "default_args": "Did you mean 'defaults'?",
    "start_date": 'Write `schedule: {cron: "0 2 * * *", start: 2026-01-01}`.',
    "end_date": 'Write `schedule: {cron: "0 2 * * *", end: 2026-12-31}`.',
}


def validate(document: Document, model: type[M]) -> tuple[M | None, list[Problem]]:
    root = document.root
    if isinstance(root, dict):
        # These hold anchors for the rest of the file.
        root = {key: value for key, value in root.items() if not key.startswith("x-")}
    try:
        return model.model_validate(root), []
    except ValidationError as error:
        found = (_explain(document, model, each) for each in error.errors())
        return None, [problem for problem in found if problem]


def spelt(place: Place) -> str:
    """A value's key, with its position if it is in a list."""
    keys = [step for step in place if isinstance(step, str) and step != "[key]"]
    if not keys:
        return "the file"
    return f"entry {place[-1] + 1} of {keys[-1]!r}" if isinstance(place[-1], int) else repr(keys[-1])


def misspelt(node: Any, model: type[BaseModel]) -> set[str | None]:
    """The keys that the unknown keys of a mapping were probably meant to be."""
    unknown = [key for key in node if key not in model.model_fields] if isinstance(node, dict) else []
    return {closest(key, model.model_fields) for key in unknown}


def _explain(document: Document, root: type[BaseModel], error: ErrorDetails) -> Problem | None:
    place, kind, value, context = error["loc"], error["type"], error["input"], error.get("ctx", {})
    if kind in ("missing", "extra_forbidden"):
        key, model = str(place[-1]), _model_at(root, place[:-1])
        if kind == "extra_forbidden":
            return document.problem(place, f"unknown key {key!r}", _for_unknown(key, root, place))
        if key in misspelt(at(document.root, *place[:-1]), model):
            return None
        about = model.model_fields[key].description or ""
        return document.problem(
            place, f"{spelt(place[:-1])} lacks {key!r}", f"Add `{key}:` with a value. {about}".strip()
        )
    if isinstance(invalid := context.get("error"), Invalid):
        # A value can stand for the mapping that holds it, so the last key may not be in the file.
        shown = place if at(document.root, *place) is not None else place[:-1]
        what, remedy = (
            f"{spelt(shown[:-1] if place[-1] == '[key]' else shown)}: {invalid.what}",
            invalid.remedy,
        )
    elif kind in _EXPECTED:
        expected, remedy = _EXPECTED[kind]
        what = f"{spelt(place)} must be {expected}, not {_found(value, place)}"
        remedy = 'Give it a value; "" is empty text.' if value is None else remedy
    elif kind == "literal_error":
        what, remedy = f"{spelt(place)} cannot be {_found(value, place)}", f"Use {context['expected']}."
    elif kind in ("too_short", "string_too_short"):
        what, remedy = f"{spelt(place)} is empty", "Give it a value."
    else:
        what, remedy = (
            f"{spelt(place)} cannot be {_found(value, place)}",
            f"{error['msg'].removeprefix('Value error, ').replace('Input', 'It').rstrip('.')}.",
        )
    return document.problem(place, what, remedy)


def _for_unknown(key: str, root: type[BaseModel], place: Place) -> str:
    model = _model_at(root, place[:-1])
    if key in _INSTEAD:
        return _INSTEAD[key]
    if (
        len(place) >= 4
        and place[-4] in ("tasks", "steps")
        and place[-2] != "steps"
        and key in _model_at(root, place[:-2]).model_fields
    ):
        return "It belongs to the task: indent it as far as the task's name."
    if len(place) == 5 and place[2] == "steps" and key in _model_at(root, place[:2]).model_fields:
        return "It belongs to the task, and not to one of its steps."
    if not closest(key, model.model_fields):
        for name, field in model.model_fields.items():
            inner = next(_models(field.annotation), None)
            if inner and key in inner.model_fields:
                return f"It belongs under a key such as {name!r}: check its indentation."
    return suggest(key, model.model_fields)


def _found(value: object, place: Place) -> str:
    if isinstance(value, str):
        # A value under these keys may be a secret that was typed in place of its reference.
        return "text" if {"secrets", "env"} & set(place) else repr(value[:80])
    return "empty" if value is None else "a list" if isinstance(value, list) else "a mapping"


def _model_at(model: type[BaseModel], place: Place) -> type[BaseModel]:
    steps = iter(place)
    for step in steps:
        annotation = model.model_fields[str(step)].annotation
        if getattr(annotation, "__origin__", None) in (list, dict):
            next(steps, None)
        model = next(_models(annotation))
    return model


def _models(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for inner in get_args(annotation):
        yield from _models(inner)
