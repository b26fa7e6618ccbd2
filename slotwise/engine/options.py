"""The options that all services share. The commands' flags and the YAML keys are made from `RunOptions`."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Annotated, Any, NamedTuple, Self, get_args

from pydantic import Field, GetJsonSchemaHandler

from slotwise.common.errors import UsageError
from slotwise.common.files import UTF_8, check_encoding
from slotwise.compat.forms import InForm, JsonEditor

CONCURRENCY = 20
MOST_SLOTS = 1000
POLL = 2.0


class Between(NamedTuple):
    """The lowest and highest value of an option."""

    low: float
    high: float

    def __get_pydantic_json_schema__(self, core: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        """The UI's form then refuses any other value."""
        return {**handler(core), "minimum": self.low, "maximum": self.high}


Param = Annotated[dict[str, Any] | None, Field(description="Parameters for every run."), JsonEditor()]
Items = Annotated[
    list[dict[str, Any]] | str | None,
    Field(description="One run for each item, laid over `param`: a list, or a JSON, CSV or .xlsx file."),
    JsonEditor(),
]
Concurrency = Annotated[int, Field(description="The most runs at once."), Between(1, MOST_SLOTS)]
# A service may drop work that is not polled for 15 minutes, as SQL warehouses do.
Poll = Annotated[float, Field(description="Seconds between polls of the runs."), Between(0.01, 600)]
Timeout = Annotated[
    float | None,
    Field(description="Seconds after which all runs are cancelled and no more start."),
    InForm(exclusiveMinimum=0),
]
Retries = Annotated[
    int, Field(description="How many more attempts a failed item gets."), Between(0, 1_000_000_000)
]
Weight = Annotated[
    str | None,
    Field(description="A numeric field of the items; the largest start first. Default: past durations."),
]
Resume = Annotated[
    bool, Field(description="Continue the newest earlier run with the same target and parameters.")
]
PlanOnly = Annotated[bool, Field(description="Start nothing; show the order and the predicted time.")]
Limit = Annotated[str | None, Field(description="A global concurrency limit to share with other flow runs.")]
Notify = Annotated[
    str | None,
    Field(description="A notification block, as TYPE/NAME, that is told when the run fails or crashes."),
]
Key = Annotated[
    list[str] | None, Field(description="The fields that identify an item in the duration history.")
]
KeepChanged = Annotated[
    bool, Field(description="With `resume`, keep what has succeeded though it has since been edited.")
]
RunAnyway = Annotated[bool, Field(description="Start even though another run has the same work going.")]
Encoding = Annotated[str, Field(description="The encoding of the files that have no byte order mark.")]


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    param: Param = None
    items: Items = None
    concurrency: Concurrency = CONCURRENCY
    poll: Poll = POLL
    timeout: Timeout = None
    retries: Retries = 0
    weight: Weight = None
    key: Key = None
    resume: Resume = False
    plan: PlanOnly = False
    limit: Limit = None
    notify: Notify = None
    keep_changed: KeepChanged = False
    run_anyway: RunAnyway = False
    encoding: Encoding = UTF_8

    @classmethod
    def among(cls, parameters: Mapping[str, Any]) -> Self:
        """Pick the shared options out of a flow's parameters, which it passes as `locals()`."""
        return cls(**{name: parameters[name] for name in SHARED if name in parameters})

    def __post_init__(self) -> None:
        check_encoding(self.encoding)
        for name, option in SHARED.items():
            value, limits = getattr(self, name), option.limits
            if limits and not limits.low <= value <= limits.high:
                raise UsageError(f"--{name} must be from {limits.low:,} to {limits.high:,}, not {value}.")
        if self.keep_changed and not self.resume:
            raise UsageError("--keep-changed goes with --resume.")
        if self.timeout is not None and not 0 < self.timeout < 1e9:
            raise UsageError(f"--timeout must be a number of seconds above 0, not {self.timeout}.")


class Option(NamedTuple):
    type: Any
    description: str
    limits: Between | None


def _option(annotation: Any) -> Option:
    kind, field, *rest = get_args(annotation)
    return Option(kind, field.description, next((each for each in rest if isinstance(each, Between)), None))


# The shared options that say how a run is begun, and so are no keys of a task.
OF_THE_COMMAND = ("resume", "plan", "keep_changed", "run_anyway")
SHARED = {field.name: _option(field.type) for field in fields(RunOptions)}
