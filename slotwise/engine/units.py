"""What the scheduler knows while a plan runs: each pipeline, each of its tasks, and each task's units of work."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto
from typing import Any

from slotwise.common.stop import Stop
from slotwise.engine.options import CONCURRENCY, POLL
from slotwise.engine.order import makespan
from slotwise.engine.plan import Plan, Task
from slotwise.engine.results import Outcome, Run, label_of
from slotwise.engine.routines import Event
from slotwise.engine.slots import Slots
from slotwise.service import Adapter, Parameters
from slotwise.state.ledger.records import Record
from slotwise.state.ledger.task_records import SKIPPED, SUCCEEDED, End, Mark, Round, UnitRecord
from slotwise.values.items import Item
from slotwise.values.references import Scope


@dataclass(kw_only=True)
class Work:
    """What a task comes to once its expressions are filled in. A task without `for_each` has one empty item."""

    items: Sequence[Item]
    # For each item: the key by which it is known, and the digest of its filled-in inputs.
    keys: Sequence[str]
    inputs: Sequence[str]
    # An item is either run through an adapter, with its own parameters laid over the shared ones, or is a call.
    adapter: Callable[[], Adapter] | None = None
    shared: Parameters = field(default_factory=dict)
    parameters: Sequence[Item] = ()
    calls: "Sequence[Call]" = ()
    # What the item at a position is started with, where its parameters alone do not say.
    request: Callable[[int], Mapping[str, Any]] | None = None
    # Tasks of one kind with the same key may use one adapter, and so poll together.
    adapter_key: str | None = None
    # Whether the items are plain values, each under the field BARE.
    has_bare_items: bool = False
    # The names of the environment whose durations count, as `durations.estimate` takes them.
    environments: Sequence[str] = ()
    # The kind's defaults.
    concurrency: int = CONCURRENCY
    poll: float = POLL
    # Whether its items count against `max_active_tasks`.
    takes_a_slot: bool = True
    # Whether its runs print into the log. An item that does then gets a task run of its own.
    relays_output: bool = False
    # The flow as whose run the UI shows the task, and that run's parameters.
    flow: str | None = None
    shown: Mapping[str, Any] = field(default_factory=dict)


@dataclass(eq=False, kw_only=True)
class Call(ABC):
    """A plan with the values for one run of it."""

    plan: Plan
    parameters: Mapping[str, Any] = field(default_factory=dict)
    # The name of its flow run, the time that it stands for, and its labels.
    title: str = ""
    time: datetime | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    # For steps, the scope of their task, with their item in it.
    item_scope: Scope | None = None
    # How long each of its tasks is expected to take. Those with the most left to do after them go first.
    seconds: Mapping[str, float] = field(default_factory=dict)

    @abstractmethod
    def work(self, task: Task, scope: Scope) -> Work:
        """List the task's items and fill in its options. It may read files, and asks no service."""

    def run_fields(self) -> Mapping[str, Any]:
        """What expressions read as `run`."""
        return {}

    def wait_for_past(self, task: Task) -> None:  # noqa: B027
        """Return once the task has passed in the run before, or raise."""

    def explain(self, task: Task, error: str) -> str:
        """A task's error in the terms of its YAML file."""
        return error


class Past(Enum):
    """Where earlier attempts of the run have left a unit."""

    NEW = auto()
    UNFINISHED = auto()
    RUNNING = auto()
    # It is no longer listed, and its remote run is still going.
    REMOVED = auto()
    KEPT = auto()


@dataclass(eq=False, slots=True)
class Unit:
    """One item of one task."""

    task: "TaskRun"
    # Its place among the task's items in this attempt of the run. Nothing that is stored goes by it.
    position: int
    key: str
    item: Item
    past: Past = Past.NEW
    record: UnitRecord | None = None
    # The attempts that have failed in this process, whatever made them fail.
    failures: int = 0
    run: Run | None = None
    # Its outputs, and where they are stored.
    result: dict[str, Any] | None = None
    stored: Record | None = None
    # How long its attempt took by the scheduler's clock, if it was new then. For a call, each task's time too.
    seconds: float | None = None
    parts: Mapping[str, float] | None = None
    # The outcome that it has whatever an attempt would give, as after a mark. What it has running is cancelled.
    verdict: Outcome | None = None
    # The pipeline that it calls, for as long as that runs.
    called: "PipelineRun | None" = None

    @property
    def label(self) -> str:
        if self.past == Past.REMOVED:
            return f"{self.item.place} (removed)"
        return label_of(self.item.values, self.task.spec.policy.key)

    @property
    def path(self) -> str:
        """That of the pipeline that it calls."""
        position = self.record.position if self.record else None
        name = self.key if position is None else position
        return f"{self.task.path}/{name}" if self.task.has_items else self.task.path

    @property
    def is_skipped(self) -> bool:
        return bool(self.verdict and self.verdict.run.state == SKIPPED)

    @property
    def has_passed(self) -> bool:
        return self.succeeded or self.is_skipped

    @property
    def succeeded(self) -> bool:
        return bool(self.run and self.run.succeeded)

    @property
    def seconds_taken(self) -> float | None:
        """Where an earlier process did some or all of it, this goes by its run's duration."""
        if self.seconds is None and self.run and self.run.succeeded:
            return self.run.duration
        return self.seconds

    def take_retry(self) -> bool:
        """Count a failure, and return whether another attempt may follow it."""
        self.failures += 1
        return self.failures <= self.task.spec.policy.retries and not (
            self.task.stop.is_set() or self.verdict
        )


class TaskRun:
    def __init__(self, pipeline: "PipelineRun", spec: Task, round: Callable[[str], Round]) -> None:
        self.pipeline, self.spec, self.stop = pipeline, spec, Stop(pipeline.stop)
        # Its path without its round, and the name that users know it by.
        self.name, self.title = f"{pipeline.path}/{spec.name}", f"{pipeline.prefix}{spec.name}"
        self.round = round(self.name)
        # The round as an earlier attempt left it. Its success no longer counts once the task runs anew.
        self.before, self.had_succeeded = self.round, self.round.has_succeeded
        self.fields_read = pipeline.plan.fields_read.get(spec.name, set()) | pipeline.fields_read
        self.work = Work(items=(), keys=(), inputs=())
        self.is_listed = False
        self.units: list[Unit] = []
        self.removed: list[Unit] = []
        self.end, self.ended = End(), Event()
        # Why it was skipped or runs anew, and what has changed in what it keeps.
        self.reason = ""
        self.changed = ""
        self.ran_before_an_edit = 0
        # Whether it has been taken up in this process, whether that began its round, and whether a unit was tried.
        self.has_begun = self.is_first_go = self.has_worked = False
        # In a preview, its items or its outputs depend on work that has not been done.
        self.is_undecided = False
        # When it, or a task that it only passes on, last did new work.
        self.worked = self.round.worked
        # The mark that it has ended by, and the marks that came while it ran and were too late for this turn.
        self.mark: Mark | None = None
        self.missed_marks: list[Mark] = []
        # Whether it is taken up only for a mark, so that its other failed items are not tried again.
        self.keeps_failures = False
        # For a task with steps: the slots that all of them share, and those of each step with a `concurrency`.
        self.shared_slots = Slots(spec.policy.concurrency or CONCURRENCY)
        self.step_slots = {s.name: Slots(s.policy.concurrency) for s in spec.steps if s.policy.concurrency}

    @property
    def needs(self) -> list["TaskRun"]:
        return [self.pipeline.tasks[name] for name in self.spec.depends_on]

    @property
    def shared_limits(self) -> tuple[Slots, ...]:
        """The slots that its units share with those of other tasks."""
        item = self.pipeline.item
        own = item.task.step_slots.get(self.spec.name) if item else None
        return *(self.pipeline.limits if self.work.takes_a_slot else ()), *([own] if own else ())

    @property
    def slots(self) -> int:
        return self.spec.policy.slots(self.work.concurrency)

    @property
    def seconds_taken(self) -> float | None:
        """How long it would have taken with no wait for a shared slot. None where that is not known."""
        if self.end.state == SKIPPED and self.end.passed:
            return 0.0
        seconds = [each for unit in self.units if (each := unit.seconds_taken) is not None]
        if self.end.state != SUCCEEDED or len(seconds) < len(self.units):
            return None
        return makespan(sorted(seconds, reverse=True), self.slots)

    @property
    def is_awaited(self) -> bool:
        """Whether another task waits for this one and no other."""
        needs = (
            each.needs for each in self.pipeline.tasks.values() if self.spec.name in each.spec.depends_on
        )
        return any(all(need is self or need.ended.is_set for need in each) for each in needs)

    @property
    def expected_seconds(self) -> float:
        return self.pipeline.call.seconds.get(self.spec.name, 0.0)

    @property
    def seconds_after(self) -> float:
        """How long the run is expected to go on after this task, were there no shortage of slots."""
        return sum(each.pipeline.seconds_after[each.spec.name] for each in self.with_callers())

    @property
    def path(self) -> str:
        return f"{self.name}#{self.round.number}" if self.round.number else self.name

    @property
    def has_items(self) -> bool:
        return self.spec.for_each is not None

    def with_callers(self) -> Iterator["TaskRun"]:
        task: TaskRun | None = self
        while task:
            yield task
            task = task.pipeline.caller.task if task.pipeline.caller else None


class PipelineRun:
    """`caller` is the unit of another pipeline's task that this one is the work of."""

    def __init__(
        self, call: Call, path: str, stop: Stop, round: Callable[[str], Round], caller: Unit | None = None
    ) -> None:
        self.call, self.plan, self.path, self.stop, self.caller = call, call.plan, path, stop, caller
        self.prefix: str = f"{caller.task.title}/" if caller else ""
        self.fields_read: set[str] = caller.task.fields_read & {"output"} if caller else set()
        self.limits: list[Slots] = list(caller.task.pipeline.limits) if caller else []
        if self.plan.max_active_tasks:
            self.limits.append(Slots(self.plan.max_active_tasks))
        # The unit whose steps these are.
        self.item = caller if self.plan.is_of_steps else None
        if self.item:
            self.limits.append(self.item.task.shared_slots)
        self.seconds_after = self.plan.time_after(call.seconds)
        self.tasks: dict[str, TaskRun] = {}
        for spec in self.plan.tasks:
            self.tasks[spec.name] = TaskRun(self, spec, round)
        self.is_first_go = all(task.round.began is None for task in self.tasks.values())
        self.has_ended = False

    @property
    def has_passed(self) -> bool:
        return all(task.end.passed for task in self.tasks.values())

    @property
    def seconds_taken(self) -> dict[str, float]:
        taken = {name: task.seconds_taken for name, task in self.tasks.items()}
        return {name: seconds for name, seconds in taken.items() if seconds is not None}
