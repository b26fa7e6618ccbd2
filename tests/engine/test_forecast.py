"""The order across tasks, and the forecast, which is the scheduler's own order on a simulated clock."""

import random

import pytest

from slotwise.engine.forecast import binding_limit, forecast
from slotwise.engine.plan import STEPS, Plan, Policy, Task
from slotwise.state.profiles import TaskProfile, evenly


def simulated(tasks, load, **keys):
    plan = Plan(name="p", tasks=tasks, **keys)
    profile = {name: TaskProfile(len(rows), rows, 4) for name, rows in load.items()}
    found = forecast(plan, profile, load)
    return found, binding_limit(plan, profile, load, found)


def task(name, *needs, **keys):
    return Task(name=name, kind="any", depends_on=needs, **keys)


def test_the_task_with_the_longest_path_after_it_takes_a_scarce_slot_first():
    tasks = [task("x"), task("y"), task("head"), task("tail", "head")]
    load = {name: [{"": seconds}] for name, seconds in {"x": 5, "y": 5, "head": 1, "tail": 9}.items()}

    found, limit = simulated(tasks, load, max_active_tasks=2)

    # In the file's order it would take 15 s.
    assert (found.seconds, found.critical_path, limit) == (10, ["head", "tail"], None)


def test_steps_overlap_and_the_limit_that_binds_is_named():
    steps = [task("copy", policy=Policy(concurrency=10)), task("merge", "copy", policy=Policy(concurrency=2))]
    tasks = [Task(name="load", kind=STEPS, for_each=[], steps=steps, policy=Policy(concurrency=20))]

    found, limit = simulated(tasks, {"load": [{"copy": 3, "merge": 2}] * 20})

    assert found.seconds == 3 + 20 * 2 / 2
    assert limit == ("load/merge", 2, 3 + 20 * 2 / 4)


@pytest.mark.parametrize("seed", range(20))
def test_no_slot_is_idle_while_a_task_is_ready(seed):
    """Graham's bound holds for every schedule that leaves no slot idle, and none beats the lower one."""
    draw, slots = random.Random(seed), 1 + seed % 5
    tasks, load, longest = [], {}, {}
    for number in range(40):
        needs = draw.sample(list(load), min(len(load), draw.randrange(3)))
        tasks.append(task(name := f"t{number}", *needs))
        load[name] = [{"": (seconds := draw.lognormvariate(0, 1))}]
        longest[name] = seconds + max(map(longest.get, needs), default=0)
    path, total = max(longest.values()), sum(rows[0][""] for rows in load.values())

    found, _ = simulated(tasks, load, max_active_tasks=slots)

    assert max(path, total / slots) - 1e-9 <= found.seconds <= total / slots + path * (1 - 1 / slots) + 1e-9


def test_very_many_items_are_simulated_as_fewer_with_the_same_total():
    rows = evenly([{"": 1 + at % 7} for at in range(70)], 50_000)

    found, _ = simulated([task("t", for_each=[], policy=Policy(concurrency=10))], {"t": rows})

    assert found.seconds == pytest.approx(sum(row[""] for row in rows) / 10, rel=0.01)
