"""The options of a `databricks` task."""

from collections.abc import Iterator
from typing import Any

from pydantic import Field

from slotwise.pipelines.language import values as v
from slotwise.pipelines.language.entries import Entry
from slotwise.pipelines.language.kinds import RemoteKind
from slotwise.pipelines.language.problems import Problem
from slotwise.pipelines.language.validation import misspelt
from slotwise.service import Adapter, Service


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

    @classmethod
    def adapter(cls, service: Service, options: dict[str, Any], encoding: str) -> Adapter:
        from slotwise.services.databricks.adapter import DatabricksAdapter

        return DatabricksAdapter(**{"credentials": "default", **options}, encoding=encoding)
