"""What a service gives slotwise: an adapter that translates its API, and a registration.

This module is public. docs/adding-a-service.md shows how to use it.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any

from slotwise.common.errors import SlotwiseError

__all__ = [
    "Adapter",
    "Attempt",
    "Busy",
    "NotFound",
    "OutcomeUnknown",
    "Output",
    "Phase",
    "ReplyLost",
    "Service",
    "Status",
    "Unreachable",
]

Parameters = Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class Service:
    """A registration. It names its parts as `module:attribute`, so that each is imported only when it is used."""

    # The name of the command, of the kind of task in YAML, and of the adapter in the ledger.
    name: str
    # One sentence for `slotwise --help`.
    summary: str = ""
    # A command line for the command's own help.
    example: str = ""
    # A pydantic model whose fields are the keys of the YAML task and the flags of the command.
    options: str | None = None
    # An Adapter class, or a function that returns an adapter. It is called with the options as keywords.
    adapter: str | None = None
    # A flow that takes the options as parameters. Without one, the flow `service-job` runs the adapter.
    flow: str | None = None
    # A function to use as the command, where flags made from the options are not enough.
    command: str | None = None
    # For each type of block, a function that takes a block's TYPE/NAME and raises if the block does not work.
    doctor: Mapping[str, str] = field(default_factory=dict)
    # For each SCHEME of a secret's reference SCHEME://BLOCK/PATH, a function of the block and path that reads it.
    vaults: Mapping[str, str] = field(default_factory=dict)
    # A function to use as the command `slotwise import NAME`.
    importer: str | None = None


class Busy(SlotwiseError):
    """The service certainly did not act, and may later: a 429, a full queue, a cluster that is starting."""

    retry_after: float | None = None

    def after(self, seconds: str | float | None) -> "Busy":
        """Take the wait from a Retry-After header, where it is a number."""
        if str(seconds).replace(".", "", 1).isdigit():
            self.retry_after = float(str(seconds))
        return self


class Unreachable(Busy):
    """The request was never sent, because there was no connection or no token."""


class ReplyLost(SlotwiseError):
    """The request may or may not have been carried out: a 5xx, a reset, a read timeout. Asking again may tell."""


class NotFound(SlotwiseError):
    """The service knows no such run or object."""


class OutcomeUnknown(SlotwiseError):
    """Nobody can tell whether the work ran, even by asking again, so it must not be sent a second time."""


class Phase(StrEnum):
    ACTIVE = "Active"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    CANCELLED = "Cancelled"
    # The run did no work, as when a queue was full. Starting another uses up no retry.
    NOT_STARTED = "NotStarted"


@dataclass(frozen=True)
class Status:
    phase: Phase
    # The service's own word for the state. A change of it is logged.
    label: str
    message: str = ""
    seconds: float | None = None


@dataclass(frozen=True)
class Attempt:
    """One attempt to run one item. A retry is a new attempt."""

    # Unique to this attempt, and the same in every process that continues it: 35 characters of [a-z0-9-].
    key: str
    parameters: Parameters
    # No request for this attempt was sent before this time.
    since: datetime
    # The run of the attempt before, for a service that can repair one.
    previous: str | None = None


@dataclass(frozen=True)
class Output:
    """The output of a run that consists of activities, with each activity's own output by its name."""

    value: Any
    activities: Mapping[str, Any]
    # Each activity's `status` and `error`.
    activity_runs: Mapping[str, Any] = field(default_factory=dict)


def display_id(run_id: str) -> str:
    """A run id as users see it. An adapter may keep a note of its own in the id, after a `#`."""
    return run_id.partition("#")[0]


class Adapter(ABC):
    """One target on one service, such as one pipeline of one factory. All slots' threads share the adapter.

    An adapter translates the service's states and errors, and never sleeps or retries. Any method may raise
    Busy or ReplyLost. A plain SlotwiseError from `start` means that the service refused the run. Any other
    exception counts as a bug: it fails the item with its traceback.
    """

    # The registration's name, by which `slotwise cancel` finds the adapter again.
    kind: str = ""
    # The keyword arguments that build the adapter again. The ledger stores them as JSON, so they hold no secret.
    address: Mapping[str, Any] = {}
    # Readable text that is the same for the same work. The duration history and `--resume` go by it.
    target: str = ""
    # Whether `start`, repeated with the same key, returns the first run and makes no second one.
    idempotent: bool = False
    # Whether `find` goes by the attempt's key, and so never mistakes another run for this attempt's.
    finds_by_key: bool = False
    # How many seconds a run may stay unknown to `find` and `status` after its start.
    listing_lag: float = 0.0
    # Seconds before the first poll, for runs that often end at once. The waits then grow to `--poll`.
    first_poll: float | None = None
    # False where a run ends with the process that started it, so that no other process can follow it.
    outlives_process: bool = True
    # Whether the adapter logs what its runs print. Each item that logs then gets a task run of its own.
    relays_output: bool = False
    # Whether `output` gives an Output, and can be asked about a run that failed too.
    has_activities: bool = False
    # The names of the parameters that the target takes, once `check` has run. None allows any name.
    parameter_names: Collection[str] | None = None
    # slotwise sets this where a later task reads the output. `output` should then raise rather than give less.
    output_is_needed: bool = False

    def check(self, concurrency: int) -> None:  # noqa: B027
        """Raise for a target that cannot run. It is called once, before anything starts."""

    def prepare(self, parameters: Parameters) -> Parameters:
        """One item's parameters as `start` needs them. Raises for a value that cannot work."""
        return parameters

    @abstractmethod
    def start(self, attempt: Attempt) -> str:
        """Start a run and return its id. Unless the start is idempotent, turn off the SDK's own retries."""

    @abstractmethod
    def find(self, attempt: Attempt) -> list[str]:
        """The id of every run that could be this attempt's. Raises OutcomeUnknown where there is no way to ask."""

    @abstractmethod
    def status(self, run_id: str) -> Status: ...

    @abstractmethod
    def cancel(self, run_id: str) -> None:
        """Ask for the run to end. A run that has ended already is no error."""

    def active(self) -> Mapping[str, Status] | None:
        """The target's unfinished runs, in one listing that may lag. None where there is no such call."""
        return None

    def link(self, run_id: str) -> str | None:
        """The run's page in the service's own UI."""
        return None

    def explain(self, run_id: str, status: Status) -> str:
        """Why a run failed, in the failing step's own words."""
        return status.message

    def output(self, run_id: str) -> Any:
        """What a run that succeeded hands to later tasks: a plain value, or an Output."""
        return None

    def close(self) -> None:  # noqa: B027
        """Let go of connections and threads. It is called once, after the last run has ended."""
