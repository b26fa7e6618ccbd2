"""The format of a pipeline file. Users keep these files, so keys may be added, never removed or changed."""

from functools import cache
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, create_model, model_validator

from slotwise.pipelines.language import values as v
from slotwise.pipelines.language.document import Document, Map, Seq, at, is_null
from slotwise.pipelines.language.entries import Entry
from slotwise.pipelines.language.kinds import TASK_KEYS, kinds
from slotwise.pipelines.language.validation import misspelt
from slotwise.pipelines.language.values import Model

MOST_TASKS = 500


class Task(v.shared_keys(*TASK_KEYS)):  # type: ignore[misc]
    """The keys that any task has. `task_model` adds one for each kind."""

    name: v.Name
    depends_on: v.Words = Field(default=[], description="The tasks that must succeed first.")
    for_each: v.Items | None = Field(
        default=None, description="One run for each item of a list, or of a JSON or CSV file."
    )

    @model_validator(mode="wrap")
    @classmethod
    def _bare_kind(cls, given: Any, handler: Any) -> Self:
        """A kind with nothing under it is still a task of that kind."""
        if isinstance(given, dict):
            given = {
                key: {} if key in task_kinds() and is_null(value) else value for key, value in given.items()
            }
        return handler(given)  # type: ignore[no-any-return]

    @property
    def kind(self) -> str:
        return next(kind for kind in task_kinds() if getattr(self, kind))


class Schedule(Model):
    cron: v.Cron
    timezone: v.Zone | None = Field(default=None, description="Default: the platform's, or UTC.")


class Parameter(Model):
    default: v.Text | None = Field(default=None, description="With none, every run must give a value.")
    description: v.Text | None = None


def _under(key: str) -> Any:
    return lambda value: {key: value} if isinstance(value, str) else value


class Pipeline(Model):
    """A slotwise pipeline."""

    name: v.Name
    description: v.Text | None = None
    schedule: (
        Annotated[Schedule, BeforeValidator(_under("cron"), json_schema_input_type=Schedule | str)] | None
    ) = Field(default=None, description="A cron string, or cron and timezone.")
    parameters: dict[
        v.ParameterName,
        Annotated[
            Parameter, BeforeValidator(_under("default"), json_schema_input_type=Parameter | v.Text | None)
        ],
    ] = Field(default={}, description="Each name and its default. Tasks use one as ${{ parameters.NAME }}.")
    notify: v.Notify | None = Field(
        default=None, description="A notification block that is told when a run fails."
    )
    tasks: list[Task] = Field(min_length=1)


@cache
def task_kinds() -> list[str]:
    """The names of the kinds, without that of a plug-in which is named after something that a task has already."""
    return [name for name in kinds() if name not in Task.model_fields and not hasattr(Task, name)]


@cache
def task_model() -> type[Model]:
    fields: dict[str, Any] = {name: (kinds()[name] | None, None) for name in task_kinds()}
    return create_model("Task", __base__=Task, **fields)


@cache
def pipeline_model() -> type[Pipeline]:
    tasks: Any = list[task_model()]  # type: ignore[misc]
    return create_model(
        "Pipeline", __base__=Pipeline, __doc__=Pipeline.__doc__, tasks=(tasks, Field(min_length=1))
    )


def entries(document: Document) -> list[Entry]:
    tasks = at(document.root, "tasks")
    return [
        Entry(
            document,
            position,
            node,
            [key for key in node if key in task_kinds()],
            misspelt(node, task_model()),
        )
        for position, node in enumerate(tasks if isinstance(tasks, Seq) else [])
        if isinstance(node, Map)
    ]


def json_schema(model: type[Model]) -> dict[str, Any]:
    schema = model.model_json_schema()
    if task := schema["$defs"].get("Task"):
        task["oneOf"] = [{"required": [kind]} for kind in task_kinds()]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **schema,
        "patternProperties": {"^x-": {}},
    }
