"""The spec of a one-off Databricks run: reading it, and handing it parameters."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from slotwise.common.errors import SlotwiseError
from slotwise.common.files import read_text

MOST_BYTES = 2**20
MOST_PIECES = 500_000
# A one-off run has no job parameters. These kinds of task take named ones of their own.
NAMED = {
    "notebook_task": "base_parameters",
    "sql_task": "parameters",
    "run_job_task": "job_parameters",
    "python_wheel_task": "named_parameters",
}
_REFERENCE = re.compile(r"\{\{\s*job\.parameters\.([\w.-]+)\s*\}\}")

Spec = Mapping[str, Any]


def load_spec(spec: Spec | str) -> Spec:
    place = spec if isinstance(spec, str) else "submit"
    loaded = _parse(Path(spec).expanduser()) if isinstance(spec, str) else spec
    tasks = loaded.get("tasks") if isinstance(loaded, Mapping) else None
    if not (
        isinstance(tasks, list) and tasks and all(isinstance(t, Mapping) and "task_key" in t for t in tasks)
    ):
        raise SlotwiseError(
            f"{place}:1: the spec needs a list `tasks`, each with a `task_key`.",
            "It is the body of the Jobs API's runs/submit.",
        )
    # YAML's aliases can make a small file endless, so it is written out a piece at a time.
    with suppress(ValueError, RecursionError):
        pieces = list(islice(json.JSONEncoder(default=str).iterencode(loaded), MOST_PIECES))
        if len(pieces) < MOST_PIECES:
            return dict(json.loads("".join(pieces)))
    raise SlotwiseError(f"{place}: the spec is too large once its aliases are expanded.")


def with_parameters(spec: Spec, parameters: Mapping[str, str]) -> dict[str, Any]:
    """Fill in each `{{job.parameters.NAME}}`, and pass all parameters to the tasks that take named ones."""
    used: set[str] = set()

    def fill(match: re.Match[str]) -> str:
        if match[1] not in parameters:
            raise SlotwiseError(f"the spec uses the parameter {match[1]!r}, which has no value.")
        used.add(match[1])
        return json.dumps(parameters[match[1]])[1:-1]

    body: dict[str, Any] = json.loads(_REFERENCE.sub(fill, json.dumps(spec)))
    for task in body["tasks"] if parameters else []:
        for kind, field in NAMED.items():
            # A wheel takes positional parameters or named ones, never both.
            if kind in task and not (kind == "python_wheel_task" and task[kind].get("parameters")):
                task[kind][field] = {**task[kind].get(field, {}), **parameters}
                used.update(parameters)
    if unused := sorted(set(parameters) - used):
        raise SlotwiseError(
            f"no task of the spec takes the parameter {unused[0]!r}.",
            f"Write {{{{job.parameters.{unused[0]}}}}} where its value belongs.",
        )
    return body


def _parse(path: Path) -> Any:
    text = read_text(path, MOST_BYTES)
    try:
        return json.loads(text) if path.suffix.lower() == ".json" else YAML(typ="safe", pure=True).load(text)
    except json.JSONDecodeError as error:
        raise SlotwiseError(f"{path}:{error.lineno}: this is not valid JSON: {error.msg}.") from None
    except YAMLError as error:
        line = mark.line + 1 if (mark := getattr(error, "problem_mark", None)) else 1
        raise SlotwiseError(
            f"{path}:{line}: this is not valid YAML: {getattr(error, 'problem', error)}."
        ) from None
    except RecursionError:
        raise SlotwiseError(f"{path}: the spec is nested too deeply.") from None
