"""The format of a test file. Users keep these files, so keys may be added, never removed or changed."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, TypeAdapter, WrapValidator

from slotwise.pipelines.language import values as v
from slotwise.pipelines.language.values import Model

_TRUTH: TypeAdapter[bool] = TypeAdapter(bool, config={"defer_build": True})
_STATES = ("Succeeded", "Failed", "Skipped", "UpstreamFailed", "Cancelled")


def _state(text: object) -> object:
    """Prefect calls a run that has succeeded Completed."""
    spellings = {each.lower(): each for each in _STATES} | {"completed": "Succeeded"}
    return spellings.get(str(text).lower().replace("_", ""), text)


def _truth_or_items(value: Any, handler: Any) -> Any:
    return _TRUTH.validate_python(value) if isinstance(value, str) else handler(value)


def _alert(value: object) -> object:
    return {"on": value} if isinstance(value, str) else value


class Given(Model):
    output: v.Nested = Field(default=None, description="Its output, or with for_each that of each item.")
    activities: v.Nested = Field(default=None, description="Its activities' outputs, by their names.")
    fail: Annotated[list[v.Nested], WrapValidator(_truth_or_items), v.schema("boolean", "array")] = Field(
        default=[], description="true, or the items that fail, each by some of its fields."
    )
    duration: v.Seconds | None = Field(default=None, description="How long each attempt takes.")
    real: bool = Field(default=False, description="Really run it, as for a function or a DuckDB query.")


class Alert(Model):
    on: Literal["start", "retry", "success", "failure"]
    task: v.Word | None = Field(default=None, description="The task that it tells of.")
    block: v.Notify | None = None
    says: v.Text | None = Field(default=None, description="A part of its text.")


class Expected(Model):
    state: Annotated[Literal["Succeeded", "Failed"], BeforeValidator(_state)] | None = Field(
        default=None, description="How the run ends. Default: Succeeded, unless the case has something fail."
    )
    tasks: dict[
        str,
        Annotated[
            Literal["Succeeded", "Failed", "Skipped", "UpstreamFailed", "Cancelled"], BeforeValidator(_state)
        ],
    ] = Field(default={}, description="How each of these tasks ends.")
    calls: dict[str, list[v.Nested]] = Field(
        default={}, description="The filled-in parameters of each item of these tasks, in any order."
    )
    outputs: dict[str, v.Nested] = Field(default={}, description="The outputs of these tasks.")
    alerts: list[Annotated[Alert, BeforeValidator(_alert, json_schema_input_type=Alert | str)]] | None = (
        Field(default=None, description="All the messages that are sent, in any order.")
    )


class Case(Model):
    name: v.Word
    date: v.Moment | None = Field(default=None, description="The tick that it runs for. Default: the latest.")
    parameters: dict[str, v.Value] = Field(default={})
    files: v.Words = Field(default=[], description="The paths in run.files.")
    given: dict[str, Given] = Field(default={}, description="By task. A step is TASK.STEP.")
    expect: Expected = Expected()


class Cases(Model):
    """The tests of a slotwise pipeline."""

    cases: list[Case] = Field(min_length=1)
