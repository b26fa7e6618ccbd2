"""How long a task's units and their parts took last time, and remembering how long they took now."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean

from slotwise.common.digest import digest
from slotwise.engine.order import Order
from slotwise.engine.parameters import weight_of
from slotwise.engine.plan import Policy
from slotwise.engine.results import Run, label_of
from slotwise.engine.units import TaskRun, Work
from slotwise.state.durations import MOST_REMEMBERED, ItemKey, estimate, field_digests, in_environment

Durations = list[tuple[ItemKey, float]]


def order_of(work: Work, policy: Policy, target: str) -> Order:
    """Longest first, by the weight or else by the durations remembered for the target."""
    sizes: Sequence[float | None] = [None] * len(work.items)
    if policy.weight and not policy.sequential:
        sizes = [weight_of(item, policy) for item in work.items]
    elif not policy.sequential:
        sizes = remembered(work, policy, target)
    slots = policy.slots(work.concurrency)
    return Order([label_of(item.values, policy.key) for item in work.items], sizes, slots, policy.weight)


def remembered(work: Work, policy: Policy, target: str) -> list[float | None]:
    keys = list(duration_keys(work, policy, range(len(work.items))))
    return estimate(target, keys, policy.key, work.environments)


def duration_keys(work: Work, policy: Policy, positions: Sequence[int]) -> Iterator[ItemKey]:
    """The shared parameters are left out where there are items, because they often hold the day's date."""
    for values in (work.items[position].values for position in positions):
        yield ItemKey(digest(values or work.shared), field_digests(values, policy.key or ()))


def order_of_calls(task: TaskRun) -> Order:
    """It also tells each call how long its tasks are expected to take. Steps count without their waits for slots."""
    work, policy = task.work, task.spec.policy
    order = order_of(work, policy, _target(task)) if task.has_items else Order(["run"], [None], 1)
    # Each part costs a request, which would add up for the calls inside each item of another call.
    if not work.calls or task.pipeline.caller:
        return order
    parts = {
        each.name: remembered(work, policy, _target(task, each.name)) for each in work.calls[0].plan.tasks
    }
    typical = {name: fmean([s for s in each if s is not None] or [0]) for name, each in parts.items()}
    for at, call in enumerate(work.calls):
        call.seconds = {name: typical[name] if (s := each[at]) is None else s for name, each in parts.items()}
    if not task.spec.steps or policy.weight or policy.sequential:
        return order
    is_known = (any(each[at] is not None for each in parts.values()) for at in range(len(work.calls)))
    sizes = [
        sum(call.seconds.values()) if known else None
        for call, known in zip(work.calls, is_known, strict=True)
    ]
    return replace(order, sizes=sizes)


def taken(task: TaskRun, target: str | None, runs: Sequence[Run | None]) -> Iterator[tuple[str, Durations]]:
    """The durations to remember, by the name of their history. `target` is that of the task's adapter, if any."""
    whole = {
        at: run.duration for at, run in enumerate(runs) if run and run.succeeded and run.duration is not None
    }
    found: dict[str, dict[int, float]] = {}
    if not task.spec.steps and (task.has_items or not task.pipeline.caller):
        found[target or _target(task)] = whole
    for unit in () if task.pipeline.caller else task.units:
        for name, seconds in (unit.parts or {}).items():
            found.setdefault(_target(task, name), {})[unit.position] = seconds
    for name, seconds_at in found.items():
        if positions := list(seconds_at)[-MOST_REMEMBERED:]:
            keys = duration_keys(task.work, task.spec.policy, positions)
            pairs = zip(keys, map(seconds_at.__getitem__, positions), strict=True)
            yield in_environment(name, task.work.environments), list(pairs)


def _target(task: TaskRun, *part: str) -> str:
    return "/".join([task.pipeline.plan.name, task.spec.name, *part])
