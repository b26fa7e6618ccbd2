"""How long a plan will take. The real scheduler runs it on a simulated clock, with remembered durations."""

import heapq
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, NamedTuple

from slotwise.common.stop import Stop
from slotwise.engine import actions as a
from slotwise.engine.order import Order, makespan
from slotwise.engine.plan import Plan, Policy, Task
from slotwise.engine.results import Outcome, Run
from slotwise.engine.scheduler import Scheduler
from slotwise.engine.units import Call, TaskRun, Unit, Work
from slotwise.state.history import NoHistory
from slotwise.state.ledger.task_records import SUCCEEDED
from slotwise.state.profiles import Profile, Row, TaskProfile
from slotwise.values.items import Item
from slotwise.values.references import Scope

# Past this many, and past twenty for each slot, several items are simulated as one.
MOST_SIMULATED = 1000
# A limit binds if doubling it saves this share of the time.
LEAST_GAIN = 0.02
_NO_ITEM = Item({}, "")

# The seconds of each item that is yet to run, by its task.
Load = Mapping[str, Sequence[Row]]


@dataclass
class Forecast:
    seconds: float
    # When each task first holds a slot, and when it ends.
    spans: Mapping[str, tuple[float, float]]
    # The tasks, from first to last, each of which is the last thing that the next one waits for.
    critical_path: list[str]


class Binding(NamedTuple):
    """A limit, and how long the run would take with it doubled. Without a task it is `max_active_tasks`."""

    task: str | None
    size: int
    seconds: float


def seconds_of(plan: Plan, profile: Profile) -> dict[str, float]:
    """How long each task takes by itself. That is what orders tasks which compete for slots."""
    found = {}
    for task in (task for task in plan.tasks if task.name in profile):
        own = profile[task.name]
        slots = task.policy.slots(own.concurrency)
        rows = _merged(own.rows_for(own.items), slots)
        found[task.name] = makespan((sum(row.values()) for row in rows), slots)
    return found


def forecast(plan: Plan, profile: Profile, load: Load) -> Forecast:
    bare = replace(plan, tasks=list(map(_bare, plan.tasks)), timeout=None, alerts=())
    call = _Simulated(plan=bare, profile=profile, load=load, seconds=seconds_of(plan, profile))
    clock = _Clock()
    clock.run(Scheduler(call, "", NoHistory(), Stop(), clock))
    needs, path = {task.name: task.depends_on for task in plan.tasks}, list[str]()
    while before := (needs[path[0]] if path else list(reversed(needs))):
        path.insert(0, max(before, key=lambda name: clock.spans[name][1]))
    return Forecast(clock.now, clock.spans, path)


def binding_limit(plan: Plan, profile: Profile, load: Load, found: Forecast) -> Binding | None:
    """The one limit whose doubling saves the most."""
    raised = _with_one_limit_doubled(plan, profile, found.critical_path)
    tried = (Binding(task, size, forecast(other, profile, load).seconds) for task, size, other in raised)
    best = min(tried, key=lambda each: each.seconds, default=None)
    return best if best and best.seconds < (1 - LEAST_GAIN) * found.seconds else None


def _with_one_limit_doubled(
    plan: Plan, profile: Profile, names: Sequence[str]
) -> Iterator[tuple[str | None, int, Plan]]:
    def doubled(task: Task, size: int) -> Task:
        return replace(task, policy=replace(task.policy, concurrency=2 * size))

    def in_place(tasks: Sequence[Task], new: Task) -> list[Task]:
        return [new if each.name == new.name else each for each in tasks]

    if most := plan.max_active_tasks:
        yield None, most, replace(plan, max_active_tasks=2 * most)
    for task in plan.tasks:
        if task.name not in names or task.name not in profile or task.for_each is None:
            continue
        if not task.policy.sequential:
            size = task.policy.slots(profile[task.name].concurrency)
            yield task.name, size, replace(plan, tasks=in_place(plan.tasks, doubled(task, size)))
        for step in task.steps:
            if own := step.policy.concurrency:
                other = replace(task, steps=in_place(task.steps, doubled(step, own)))
                yield f"{task.name}/{step.name}", own, replace(plan, tasks=in_place(plan.tasks, other))


def _merged(rows: Sequence[Row], slots: int) -> Sequence[Row]:
    if len(rows) <= (most := max(MOST_SIMULATED, 20 * slots)):
        return rows
    merged: list[Any] = [Counter() for _ in range(most)]
    for at, row in enumerate(rows):
        merged[at % most].update(row)
    return merged


def _bare(task: Task) -> Task:
    """The task with only what decides when it runs. It always succeeds."""
    return Task(
        name=task.name,
        kind=task.kind,
        for_each=None if task.for_each is None else [],
        steps=list(map(_bare, task.steps)),
        policy=Policy(concurrency=task.policy.concurrency, sequential=task.policy.sequential),
        depends_on=task.depends_on,
    )


@dataclass(eq=False, kw_only=True)
class _Simulated(Call):
    profile: Profile
    load: Load

    def work(self, task: Task, scope: Scope) -> Work:
        own = self.profile.get(task.name) or TaskProfile(0, ())
        rows = _merged(self.load.get(task.name, ()), task.policy.slots(own.concurrency))
        keys, plan = [f"{at}x1" for at in range(len(rows))], self.plan.of_steps(task)
        calls = [
            _Simulated(plan=plan, profile={}, load={k: [{"": s}] for k, s in row.items()}, seconds=row)
            for row in (rows if task.steps else ())
        ]
        return Work(
            items=[_NO_ITEM] * len(rows),
            keys=keys,
            inputs=keys,
            parameters=[Item(dict(row), "") for row in rows],
            calls=calls,
            concurrency=own.concurrency,
            takes_a_slot=own.takes_a_slot,
        )


class _Clock(a.Observer):
    def __init__(self) -> None:
        self.now = 0.0
        self.spans: dict[str, tuple[float, float]] = {}
        self._began: dict[TaskRun, float] = {}

    def run(self, scheduler: Scheduler) -> None:
        running: list[tuple[float, int, a.Action]] = []
        numbers = count()
        while True:
            actions = scheduler.actions(self.now)
            if scheduler.is_done:
                return
            for action in actions:
                if isinstance(action, a.Try):
                    heapq.heappush(running, (self.now + _seconds(action.unit), next(numbers), action))
                else:
                    scheduler.report(action, _reply(action))
            if not actions:
                self.now, _, action = heapq.heappop(running)
                scheduler.report(action, Outcome(Run(SUCCEEDED)))

    def unit_began(self, unit: Unit) -> None:
        self._began.setdefault(unit.task, self.now)

    def task_ended(self, task: TaskRun) -> None:
        began = self._began.pop(task, self.now)
        if not task.pipeline.caller:
            self.spans[task.spec.name] = began, self.now


def _seconds(unit: Unit) -> float:
    return math.fsum(unit.task.work.parameters[unit.position].values.values())


def _reply(action: a.Action) -> Any:
    match action:
        case a.ListItems(task, scope):
            return task.pipeline.call.work(task.spec, scope)
        case a.Open(task):
            return a.Opened(Order([""] * len(task.units), list(map(_seconds, task.units)), task.slots))
    return {}
