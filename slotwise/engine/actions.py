"""What the scheduler asks its caller to do, and what it tells those who watch. Each action names its reply."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from slotwise.common.stop import Stop
from slotwise.engine.order import Order
from slotwise.engine.units import PipelineRun, TaskRun, Unit
from slotwise.values.references import Scope


class Opened(NamedTuple):
    """The order of a task's units, and what its service has of them. The numbers are their positions."""

    order: Order
    succeeded: Collection[int] = ()
    running: Collection[int] = ()
    # The labels of the items that are no longer listed, but still run.
    removed: Sequence[str] = ()


@dataclass(eq=False)
class ListItems:
    """Reply with the task's Work."""

    task: TaskRun
    scope: Scope


@dataclass(eq=False)
class AwaitPast:
    """Reply once the task has passed in the run before."""

    task: TaskRun


@dataclass(eq=False)
class Open:
    """Check the task's target and items, record them in the ledger, and reply with Opened."""

    task: TaskRun


@dataclass(eq=False)
class Close:
    """Reply with the Outcome of each of `kept`, by its position, and let go of the task's target."""

    task: TaskRun
    kept: Sequence[Unit]


@dataclass(eq=False)
class Try:
    """Make one attempt at the unit, or follow the one that is under way, and reply with its Outcome.

    Once the task's stop is set, nothing is started and what runs is cancelled.
    """

    unit: Unit


@dataclass(eq=False)
class TakeLease:
    """Reply with a lease on a slot of the task's `limit`, or with None after a stop."""

    unit: Unit
    # Of those that wait in this process, the highest goes first.
    priority: float


@dataclass(eq=False)
class ReturnLease:
    unit: Unit
    lease: Any


@dataclass(eq=False)
class Follow:
    """Reply once the runs that earlier attempts left under a task's path have ended. A stop cancels them."""

    path: str
    stop: Stop


Action = ListItems | AwaitPast | Open | Close | Try | TakeLease | ReturnLease | Follow


class Observer:
    """It is told what happens, on the scheduler's own thread, and so must not wait for anything."""

    def pipeline_began(self, pipeline: PipelineRun) -> None: ...

    def task_began(self, task: TaskRun) -> None:
        """The task has new work to do."""

    def units_queued(self, task: TaskRun, order: Order, units: Sequence[Unit]) -> None: ...

    def unit_began(self, unit: Unit) -> None: ...

    def unit_ended(self, unit: Unit, is_retried: bool) -> None: ...

    def retrying(self, unit: Unit, line: str) -> None: ...

    def task_ended(self, task: TaskRun) -> None: ...

    def pipeline_ended(self, pipeline: PipelineRun) -> None: ...

    def tick(self) -> None:
        """It is called a few times a second."""


def all_of(observers: Sequence[Observer]) -> Observer:
    """One observer that tells each of these."""

    def tell(event: str, *arguments: object) -> None:
        for observer in observers:
            getattr(observer, event)(*arguments)

    found = Observer()
    vars(found).update({event: partial(tell, event) for event in vars(Observer) if not event.startswith("_")})
    return found
