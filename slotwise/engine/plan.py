"""A plan: the tasks of a run, each with its kind, its options and its policy. It is data, and does nothing."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from slotwise.values.references import references, uses

# The fields of a task that hold data.
DATA = ("output", "activities", "activity_runs", "id")
# The kind of a task whose items each go through its steps.
STEPS = "steps"
RETRY_SECONDS = 1.0


@dataclass(frozen=True, kw_only=True)
class Policy:
    """How a task's items are run. The fields are the task's keys in YAML, and mean the same for every kind."""

    # None leaves it to the kind, and so it does for `poll`.
    concurrency: int | None = None
    sequential: bool = False
    weight: str | None = None
    key: Sequence[str] | None = None
    limit: str | None = None
    retries: int = 0
    retry_delay: float | None = None
    timeout: float | None = None
    try_timeout: float | None = None
    poll: float | None = None

    def slots(self, default: int) -> int:
        """The most items at once. `default` is the kind's."""
        return 1 if self.sequential else self.concurrency or default


@dataclass(frozen=True, kw_only=True)
class Task:
    name: str
    # A task with no kind only joins others.
    kind: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    for_each: Any = None
    steps: "Sequence[Task]" = ()
    # That of the files that it reads.
    encoding: str = "utf-8"
    policy: Policy = Policy()
    depends_on: Sequence[str] = ()
    run_on: str = "success"
    when: str | None = None
    expect: str | None = None
    # A number is how many of its items may fail.
    allow_failure: bool | int = False
    depends_on_past: bool = False
    alerts: Sequence[Mapping[str, Any]] = ()
    # The line of each of its expressions in the YAML file.
    lines: Mapping[str, int] = field(default_factory=dict)
    # The digest of all that decides what the task does to an item. None where a file of it cannot be read.
    definition: str | None = None

    @property
    def texts(self) -> list[Any]:
        """All its values that may hold expressions."""
        return [
            self.options,
            self.for_each,
            self.when,
            self.expect,
            list(self.alerts),
            [s.texts for s in self.steps],
        ]

    @cached_property
    def item_sources(self) -> set[str]:
        """The tasks from whose outputs its items come."""
        return {path[1] for path in references([self.for_each]) if path[0] == "tasks"}


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Each task comes after those that it depends on."""

    name: str
    tasks: Sequence[Task]
    max_active_tasks: int | None = None
    timeout: float | None = None
    alerts: Sequence[Mapping[str, Any]] = ()
    variables: Mapping[str, Any] = field(default_factory=dict)
    # The YAML file, for the places in errors.
    source: str = ""
    # Whether its tasks are the steps that one item of another plan's task goes through.
    is_of_steps: bool = False

    def of_steps(self, task: Task) -> "Plan":
        name = f"{self.name}/{task.name}"
        return Plan(
            name=name, tasks=task.steps, variables=self.variables, source=self.source, is_of_steps=True
        )

    @cached_property
    def fields_read(self) -> Mapping[str, set[str]]:
        """For each task, those of its DATA fields that some expression reads. Only these are stored."""
        found: defaultdict[str, set[str]] = defaultdict(set)
        for path in references([list(self.alerts), *(task.texts for task in self.tasks)]):
            if path[0] == ("steps" if self.is_of_steps else "tasks") and path[2] in DATA:
                found[path[1]].add(path[2])
        for task in self.tasks:
            found[task.name] |= {name for name in DATA if uses([task.expect, list(task.alerts)], name)}
        return found

    def time_after(self, seconds: Mapping[str, float]) -> dict[str, float]:
        """For each task, how long the longest path through the tasks that wait for it takes."""
        found = dict.fromkeys((task.name for task in self.tasks), 0.0)
        for task in reversed(self.tasks):
            for need in task.depends_on:
                found[need] = max(found[need], seconds.get(task.name, 0.0) + found[task.name])
        return found

    def longest_path(self, seconds: Mapping[str, float]) -> float:
        after = self.time_after(seconds)
        return max((each + after[name] for name, each in seconds.items()), default=0.0)

    def with_dependents(self, names: Iterable[str]) -> set[str]:
        found = set(names)
        for task in self.tasks:
            if found.intersection(task.depends_on):
                found.add(task.name)
        return found
