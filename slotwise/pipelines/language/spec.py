"""The format of a pipeline file. Users keep these files, so keys may be added, never removed or changed."""

from functools import cache
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, TypeAdapter, WrapValidator, create_model, model_validator

from slotwise.pipelines.language import values as v
from slotwise.pipelines.language.document import Document, Map, Seq, at, is_null
from slotwise.pipelines.language.entries import Entry
from slotwise.pipelines.language.kinds import TASK_KEYS, kinds
from slotwise.pipelines.language.parameters import Parameter
from slotwise.pipelines.language.platform import TaskDefaults
from slotwise.pipelines.language.problems import Invalid
from slotwise.pipelines.language.validation import misspelt
from slotwise.pipelines.language.values import Model

MOST_TASKS = 500
MOST_STEPS = 50
LEAST_SECONDS_BETWEEN_LOOKS = 5


Event = Literal["start", "retry", "success", "failure"]


class Alerts(Model):
    block: v.Notify = Field(description="A notification block, as TYPE/NAME.")
    on: Annotated[list[Event], BeforeValidator(v.listed, json_schema_input_type=list[Event] | Event)] = Field(
        default=["failure"], description="The events to tell of."
    )
    message: v.Text | None = Field(default=None, description="The text to send on success.")


_BLOCK: TypeAdapter[str] = TypeAdapter(v.Notify, config={"defer_build": True})
# A block's name alone stands for a notification of failures.
Notify = Annotated[
    Alerts,
    WrapValidator(
        lambda value, whole: _BLOCK.validate_python(value) if isinstance(value, str) else whole(value),
        json_schema_input_type=Alerts | str,
    ),
]


def _truth_or_count(value: Any, handler: Any) -> Any:
    """Digits count items, and so are not read as a truth."""
    return int(value) if str(value).isdecimal() else _TRUTH.validate_python(value)


_TRUTH: TypeAdapter[bool] = TypeAdapter(bool, config={"defer_build": True})
# A step has its task's items.
_OF_THE_ITEMS = ("weight", "key")


class Step(v.shared_keys(*(key for key in TASK_KEYS if key not in _OF_THE_ITEMS))):  # type: ignore[misc]
    """The keys that any task or step has. `task_model` adds one for each kind."""

    name: v.Name
    when: v.Condition | None = Field(default=None, description="Skip it unless this is true.")
    run_on: Literal["success", "failure", "always"] = Field(
        default="success", description="How its dependencies, or the steps before it, must have ended."
    )
    expect: v.Condition | None = Field(
        default=None, description="Fail it unless this is true of its `output`."
    )
    allow_failure: Annotated[bool | int, WrapValidator(_truth_or_count)] = Field(
        default=False, description="Its failure stops nothing else. A number lets that many items fail."
    )
    retry_delay: v.Seconds | None = Field(default=None, description="How long to wait before each retry.")
    try_timeout: v.Seconds | None = Field(default=None, description="How long each attempt may take.")
    notify: Notify | None = Field(default=None, description="A notification block that is told of it.")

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
    def kind(self) -> str | None:
        return next((kind for kind in task_kinds() if getattr(self, kind)), None)


class Task(Step, v.shared_keys(*_OF_THE_ITEMS)):  # type: ignore[misc]
    depends_on: v.Words = Field(default=[], description="The tasks that must end first.")
    for_each: v.Items | None = Field(
        default=None,
        description="One run for each item of a list, an expression, or a JSON, CSV or .xlsx file.",
    )
    sequential: bool = Field(default=False, description="Run the items one at a time, in their listed order.")
    depends_on_past: bool | None = Field(
        default=None, description="It must have succeeded in the run before."
    )
    steps: list[Step] = Field(default=[])


class Schedule(Model):
    cron: v.Cron
    timezone: v.Zone | None = Field(default=None, description="Default: the platform's, or UTC.")
    start: v.Moment | None = Field(default=None, description="The first date that gets a run.")
    end: v.Moment | None = Field(default=None, description="The last date that gets a run.")
    paused: bool = Field(
        default=False, description="Deploy it switched off, until someone switches it on in the UI."
    )

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.start and self.end and self.end[:10] < self.start[:10]:
            raise Invalid("its end comes before its start", "Correct one of them.")
        return self


class Trigger(Model):
    after: Annotated[
        list[v.Name], BeforeValidator(v.listed, json_schema_input_type=list[v.Name] | v.Name)
    ] = Field(default=[], description="Run once for each date for which all these pipelines have succeeded.")
    file: v.Word | None = Field(
        default=None,
        description="Run for new or changed files at a path, or at TYPE/NAME/PATH. Its last part may hold *.",
    )
    every: v.Seconds | None = Field(default=None, description="How often to look for files. Default: 30s.")

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if bool(self.after) == bool(self.file):
            raise Invalid("it must have either `after` or `file`", "For both, start on the file and `wait`.")
        if self.every and not (self.file and self.every >= LEAST_SECONDS_BETWEEN_LOOKS):
            raise Invalid(
                f"`every` goes with `file`, and is at least {LEAST_SECONDS_BETWEEN_LOOKS}s", "Correct it."
            )
        if self.file and ("${{" in self.file or "*" in self.file.rpartition("/")[0]):
            raise Invalid(
                "its `file` may hold * only in its last part, and no expression but vars", "Correct it."
            )
        return self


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
    notify: Notify | None = Field(
        default=None, description="A notification block that is told when a run fails, or `block` and `on`."
    )
    owner: v.Word | None = Field(
        default=None, description="Who looks after it. It becomes the tag owner:NAME."
    )
    tags: v.Words = Field(default=[], description="Tags for its deployment and its runs.")
    catchup: bool | None = Field(
        default=None, description="true runs every tick that was missed; false only the latest."
    )
    max_active_runs: Annotated[int, Field(ge=1, le=1000)] | None = Field(
        default=None, description="The most runs at once."
    )
    max_active_tasks: Annotated[int, Field(ge=1, le=100_000)] | None = Field(
        default=None, description="The most tasks and items at once in one run."
    )
    timeout: v.Seconds | None = Field(default=None, description="How long a whole run may take.")
    deadline: v.Deadline | None = Field(
        default=None,
        description='When a run must have ended: "06:00", or a length after the tick, such as 4h.',
    )
    trigger: Trigger | None = Field(
        default=None, description="What starts its deployment, in place of a schedule."
    )
    depends_on_past: bool = Field(default=False, description="The default for the tasks' key of that name.")
    defaults: TaskDefaults = Field(
        default=TaskDefaults(), description="For the tasks that do not set their own."
    )
    tasks: list[Task] = Field(min_length=1)


@cache
def task_kinds() -> list[str]:
    """The names of the kinds, without that of a plug-in which is named after something that a task has already."""
    return [name for name in kinds() if name not in Task.model_fields and not hasattr(Task, name)]


@cache
def step_model() -> type[Model]:
    return create_model("Step", __base__=Step, **_kind_fields())


@cache
def task_model() -> type[Model]:
    about = "In place of a kind: what each item goes through, in order and by itself."
    steps: Any = list[step_model()], Field(default=[], description=about, min_length=1, max_length=MOST_STEPS)  # type: ignore[misc]
    return create_model("Task", __base__=Task, steps=steps, **_kind_fields())


def _kind_fields() -> dict[str, Any]:
    return {name: (kinds()[name] | None, None) for name in task_kinds()}


@cache
def pipeline_model() -> type[Pipeline]:
    tasks: Any = list[task_model()]  # type: ignore[misc]
    return create_model(
        "Pipeline", __base__=Pipeline, __doc__=Pipeline.__doc__, tasks=(tasks, Field(min_length=1))
    )


def entries(document: Document) -> list[Entry]:
    def listed(nodes: Any, model: type[Model], parent: Entry | None) -> list[Entry]:
        return [
            Entry(
                document,
                position,
                node,
                [key for key in node if key in task_kinds()],
                misspelt(node, model),
                parent,
            )
            for position, node in enumerate(nodes if isinstance(nodes, Seq) else [])
            if isinstance(node, Map)
        ]

    tasks = listed(at(document.root, "tasks"), task_model(), None)
    for task in (task for task in tasks if task.has("steps")):
        task.steps.extend(listed(task.node["steps"], step_model(), task)[:MOST_STEPS])
    return tasks


def with_steps(tasks: list[Entry]) -> list[Entry]:
    return [each for task in tasks for each in (task, *task.steps)]


def json_schema(model: type[Model]) -> dict[str, Any]:
    schema = model.model_json_schema()
    if task := schema["$defs"].get("Task"):
        each_kind = [{"required": [kind]} for kind in task_kinds()]
        schema["$defs"]["Step"]["oneOf"] = each_kind
        works = [*each_kind, {"required": ["steps"]}]
        task["oneOf"] = [*works, {"not": {"anyOf": works}}]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **schema,
        "patternProperties": {"^x-": {}},
    }
