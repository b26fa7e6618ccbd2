"""A history is a list of commands on one run of a pipeline. This is what goes into one, and what is seen of it."""

from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field

SUCCEEDED, FAILED, CANCELLED = "Succeeded", "Failed", "Cancelled"
SKIPPED, UPSTREAM_FAILED, NOT_STARTED, RUNNING = "Skipped", "UpstreamFailed", "NotStarted", "Running"
# The jobs of these kinds die with the process that runs the pipeline.
IN_PROCESS = ("python", "wait", "stocks")
REMOTE = ("adf", "synapse", "fabric", "databricks", "sql", "base")
# Every `expect` asks that the output does not hold this word.
WRONG = "wrong"


class Disagreement(BaseException):
    """The engine has done what the manual does not allow. It is no Exception, because the engine would catch that."""


@dataclass(frozen=True)
class Task:
    name: str
    # A task with no kind only joins others.
    kind: str | None
    # All the tasks that it depends on, also by reading their outputs.
    needs: tuple[str, ...] = ()
    # The names of its items, or the task whose output lists them.
    items: tuple[str, ...] | None = None
    items_from: str | None = None
    # The task whose output it hands to each of its jobs.
    reads: str | None = None
    # A constant, or a task and a word that its output must hold.
    when: bool | tuple[str, str] = True
    run_on: str = "success"
    expect: bool = False
    allow_failure: bool = False
    retries: int = 0
    retry_delay: float | None = None
    timeout: float | None = None
    try_timeout: float | None = None
    concurrency: int | None = None
    sequential: bool = False
    # It stands in the task's options, so changing it is an edit.
    edition: int = 0
    calls: "Pipeline | None" = None
    is_step: bool = False

    @property
    def has_items(self):
        return self.items is not None or self.items_from is not None


@dataclass(frozen=True)
class Pipeline:
    """Each task comes after those that it needs."""

    name: str
    tasks: tuple[Task, ...]
    max_active_tasks: int | None = None
    # Whether its tasks are the steps of the task that calls it.
    is_of_steps: bool = False

    def dependents(self, name):
        found = {name}
        for task in self.tasks:
            if found.intersection(task.needs):
                found.add(task.name)
        return found - {name}

    def walk(self, prefix=""):
        """Each task at any depth, with the name that `--from` knows it by."""
        for task in self.tasks:
            yield prefix + task.name, task
            if task.calls:
                yield from task.calls.walk(f"{prefix}{task.name}/")


@dataclass(frozen=True)
class Mark:
    """`slotwise mark` on one of the run's own tasks, or on the first of its items with that name."""

    task: str
    item: str | None
    state: str
    output: tuple | None = None


@dataclass(frozen=True)
class Command:
    pipeline: Pipeline
    # "run", "resume", or "retry" for Retry in the UI, which asks for nothing and is never refused.
    verb: str = "run"
    # The task of `--from`, or with `only` that of `--only`.
    again: str | None = None
    only: bool = False
    keep_changed: bool = False
    # What happens to its jobs: the chance that one goes wrong, and which version of their data they read.
    trouble: float = 0.0
    data: int = 0
    # "kill" or "cancel", and after how many of the engine's steps.
    interruption: str | None = None
    after_steps: int = 0
    # The seconds that pass before it.
    pause: float = 0.0
    # They are made before it. One on something that the run does not have is left out.
    marks: tuple[Mark, ...] = ()


@dataclass(eq=False)
class Turn:
    """What was seen of one task in one go through its pipeline.

    Timing decides how far a task gets before a kill, a cancel or a timeout, so the model takes that from here.
    An item is a pair of its name and which of the equal items it is.
    """

    # The state that it ended in. None where it was killed first, or where nobody has looked.
    state: str | None = None
    # The jobs that were started for each item, oldest first.
    jobs: dict = field(default_factory=lambda: defaultdict(deque))
    is_killed: bool = False
    # Whether its pipeline had been stopped before its turn came, or before it ended.
    is_too_late: bool = False
    is_stopped: bool = False
    is_timed_out: bool = False
    # What the run had recorded of it: that it was running, that its items were queued, and how often it began anew.
    has_begun: bool = False
    is_queued: bool = False
    fresh_starts: int = 0
    # How many attempts at each item were recorded as begun, and the items that were recorded as ended.
    attempts: Counter = field(default_factory=Counter)
    ended: set = field(default_factory=set)

    @property
    def is_cut_short(self):
        return self.is_killed or self.is_stopped or self.is_timed_out


def address_of(task_address, item):
    """Such as `copy[orders]`, or `copy[orders#2]` for the second of two equal items."""
    name, number = item
    return task_address if name is None else f"{task_address}[{name}{f'#{number}' if number > 1 else ''}]"
