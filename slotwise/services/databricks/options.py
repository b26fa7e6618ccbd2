"""The options of a `databricks` task."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import Field

from slotwise.common.errors import SlotwiseError
from slotwise.pipelines.language import values as v
from slotwise.pipelines.language.document import Map, Seq, at, is_null
from slotwise.pipelines.language.entries import Entry
from slotwise.pipelines.language.kinds import RemoteKind
from slotwise.pipelines.language.problems import Problem
from slotwise.pipelines.language.validation import misspelt
from slotwise.service import Adapter, Service
from slotwise.services.databricks.parameters import REFERENCE
from slotwise.values.references import expressions, picks


class Databricks(RemoteKind):
    """Run a Databricks job, or a one-off spec."""

    file_keys = ("items", "submit")

    job: v.Word | None = Field(default=None, description="The id or name of a job.")
    submit: v.Word | None = Field(
        default=None, description="In place of a job: the JSON or YAML file of a one-off run."
    )
    credentials: v.Word | None = Field(
        default=None, description="A saved Databricks Credentials or Databricks Workspace block."
    )

    @classmethod
    def check(cls, task: Entry, kind: str, platform: object) -> Iterator[Problem]:
        yield from super().check(task, kind, platform)
        given = {key for key in ("job", "submit") if task.has(kind, key)}
        if len(given or misspelt(task.node[kind], cls) & {"job", "submit"}) != 1:
            what = f"{task.title} needs exactly one of 'job' and 'submit'"
            yield task.problem([kind], what, "Name a job, or a spec's file.")
        if file := task.bundled_file(task.literal(kind, "submit")):
            yield from _check_spec(task, kind, file)

    @classmethod
    def adapter(cls, service: Service, options: dict[str, Any], encoding: str) -> Adapter:
        from slotwise.services.databricks.adapter import DatabricksAdapter

        return DatabricksAdapter(**{"credentials": "default", **options}, encoding=encoding)


def _check_spec(task: Entry, kind: str, file: Path) -> Iterator[Problem]:
    """Read the spec and hand it its parameters, as a run would."""
    # The SDK takes longer to import than the rest of a check does.
    from slotwise.services.databricks.submit_spec import load_spec, with_parameters

    try:
        spec = load_spec(str(file), task.encoding)
        if (given := _given(task, kind, REFERENCE.findall(json.dumps(spec)))) is not None:
            # A reference passes for a value of any type, so it stands in for one that is not known yet.
            unknown = {name: f"{{{{job.parameters.{name}}}}}" for name, text in given.items() if text is None}
            with_parameters(spec, {name: unknown.get(name, str(text)) for name, text in given.items()})
    except SlotwiseError as error:
        what = error.message.rstrip(".").replace("with this item's", "with these")
        yield task.problem(
            [kind, "submit"], what, error.remedy or "Correct that file, or the task's `param`."
        )


def _given(task: Entry, kind: str, referred_to: list[str]) -> dict[str, str | None] | None:
    """The parameters of every run, each with its text if that is known now. None if a mistake hides them."""
    param = at(task.node, kind, "param") if task.has(kind, "param") else Map()
    is_misspelt = "for_each" in task.misspelt or misspelt(task.node[kind], Databricks) & {"param", "items"}
    if is_misspelt or not isinstance(param, Map | Seq):
        return None
    pairs = param.items() if isinstance(param, Map) else (str(each).partition("=")[::2] for each in param)
    given: dict[str, str | None] = {
        name: value if isinstance(value, str) and not is_null(value) and not any(expressions(value)) else None
        for name, value in pairs
    }
    if task.items()[1] is None:
        return given
    # Items that are not known yet may have any field that the spec refers to.
    fields = task.item_fields if isinstance(task.item_fields, list) else referred_to
    weights = (at(task.node, "weight"), at(task.node, kind, "weight"))
    return given | dict.fromkeys(name for name in fields if not picks(param) or name in weights)
