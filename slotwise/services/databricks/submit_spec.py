"""The spec of a one-off Databricks run: reading it, and handing it parameters."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import ConstructorError, SafeConstructor
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, ScalarNode, SequenceNode

from slotwise.common.errors import SlotwiseError
from slotwise.common.files import UTF_8, file_error, read_text
from slotwise.services.databricks.parameters import (
    BY_NAME,
    REFERENCE,
    needs_references,
    refuse_unused,
    tasks_of,
)
from slotwise.services.databricks.submit_types import Location, TooLarge, Unquoted, WrongType, typed

MOST_BYTES = 2**20
BODY = "The spec is the body of the Jobs API's runs/submit."

Spec = Mapping[str, Any]


def load_spec(spec: Spec | str, encoding: str = UTF_8) -> Spec:
    """The body to send, from a mapping or from the path of a JSON or YAML file."""
    path = Path(spec).expanduser() if isinstance(spec, str) else Path("submit")
    text = read_text(path, MOST_BYTES, encoding) if isinstance(spec, str) else ""
    loaded = _parse(path, text) if isinstance(spec, str) else spec
    tasks = loaded.get("tasks") if isinstance(loaded, Mapping) else None
    if not (
        isinstance(tasks, list) and tasks and all(isinstance(t, Mapping) and "task_key" in t for t in tasks)
    ):
        raise file_error(
            path, _line(text, ["tasks"]), "the spec needs a list `tasks`, each with a `task_key`", BODY
        )
    try:
        return typed(loaded)
    except WrongType as error:
        raise file_error(path, _line(text, error.location), str(error), BODY) from None
    except TooLarge:
        raise file_error(path, None, "the spec is too large once its aliases are expanded") from None


def with_parameters(spec: Spec, parameters: Mapping[str, str]) -> dict[str, Any]:
    """A one-off run has no job parameters, so this hands them to its tasks as Databricks does for a job."""
    used: set[str] = set()

    def fill(match: re.Match[str]) -> str:
        if match[1] not in parameters:
            raise SlotwiseError(f"the spec uses the parameter {match[1]!r}, which has no value.")
        used.add(match[1])
        return json.dumps(parameters[match[1]])[1:-1]

    try:
        body = typed(json.loads(REFERENCE.sub(fill, json.dumps(spec))))
    except WrongType as error:
        raise SlotwiseError(f"with this item's parameters, the spec's {error}.") from None
    except TooLarge:
        raise SlotwiseError("with this item's parameters, the spec is too large.") from None
    for task in tasks_of(body) if parameters else []:
        for kind, field in BY_NAME.items():
            if task.get(kind) is not None and not needs_references(task):
                task[kind][field] = {**(task[kind].get(field) or {}), **parameters}
                used.update(parameters)
    refuse_unused(parameters.keys() - used, "the spec")
    return body


class _TextConstructor(SafeConstructor):
    """Keeps every value as the text that was typed."""

    def unquoted(self, node: ScalarNode) -> Unquoted:
        text = self.construct_scalar(node)
        if node.tag == "tag:yaml.org,2002:null":
            return Unquoted.of(text, None)
        # In a field of unknown type, a number or flag counts as one only if sending it changes none of its digits.
        with suppress(ValueError):
            if json.dumps(guess := json.loads(text.lower())) == text.lower():
                return Unquoted.of(text, guess)
        return Unquoted.of(text, str(text))

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        for key, _ in node.value if isinstance(node, MappingNode) else []:
            if not isinstance(key, ScalarNode):
                raise ConstructorError(
                    None, None, "a value that starts with {{ must be in quotes", key.start_mark
                )
        return super().construct_mapping(node, deep)


for _tag in ("null", "bool", "int", "float", "timestamp", "value"):
    _TextConstructor.add_constructor(f"tag:yaml.org,2002:{_tag}", _TextConstructor.unquoted)


def _parse(path: Path, text: str) -> Any:
    try:
        if path.suffix.lower() == ".json":
            return json.loads(text, parse_float=lambda number: Unquoted.of(number, float(number)))
        yaml = YAML(typ="safe", pure=True)
        yaml.Constructor = _TextConstructor
        return yaml.load(text)
    except json.JSONDecodeError as error:
        raise file_error(path, error.lineno, f"this is not valid JSON: {error.msg}") from None
    except (YAMLError, ValueError) as error:
        line = mark.line + 1 if (mark := getattr(error, "problem_mark", None)) else 1
        raise file_error(path, line, f"this is not valid YAML: {getattr(error, 'problem', error)}") from None
    except RecursionError:
        raise file_error(path, None, "the spec is nested too deeply") from None


def _line(text: str, location: Location | list[str]) -> int | None:
    """The line of a value, or of the nearest one around it. JSON is YAML too, apart from its tabs."""
    line = 1 if text else None
    with suppress(YAMLError, KeyError, RecursionError):
        node = YAML(typ="safe", pure=True).compose(text.replace("\t", " "))
        for step in location:
            children: dict[Any, Any] = {}
            if isinstance(node, MappingNode):
                children = {key.value: value for key, value in node.value}
            elif isinstance(node, SequenceNode):
                children = dict(enumerate(node.value))
            node = children[step]
            line = node.start_mark.line + 1
    return line
