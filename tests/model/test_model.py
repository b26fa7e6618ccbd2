import json
from collections import Counter
from dataclasses import replace

import pytest

from slotwise.engine import keeping, scheduler
from slotwise.engine.routines import Routines
from slotwise.pipelines.build.plan import plan_of
from slotwise.pipelines.language.filling import Filling
from slotwise.pipelines.language.sources import load
from tests.model import documents, draw
from tests.model.histories import Command, Disagreement, Pipeline, Task
from tests.model.simulator import simulated

HISTORIES = 2000


@pytest.fixture
def play():
    with simulated() as play:
        yield play


def test_the_engine_does_what_the_manual_says(play):
    counts = sum(map(play, range(HISTORIES)), Counter())

    assert min(counts[name] for name in ("ends", "kills", "cancels", "refusals", "marks")) > HISTORIES / 10


def test_the_simulated_plans_are_those_that_the_yaml_files_give(tmp_path):
    (tmp_path / "steps.py").write_text(documents.STEPS)
    for seed in range(25):
        pipeline = draw.history(seed)[-1].pipeline

        plan = plan_of(load([documents.write(pipeline, tmp_path)], None)[0])

        without_lines = json.loads(
            json.dumps(plan), object_hook=lambda keys: {k: v for k, v in keys.items() if k != "lines"}
        )
        assert without_lines == documents.plan_data(pipeline)


def items_are_known_by_their_position(monkeypatch):
    work = Filling.work

    def by_position(*arguments, **fields):
        found = work(*arguments, **fields)
        keys = [f"{at}x{key.rpartition('x')[2]}" for at, key in enumerate(found.keys)]
        return replace(found, keys=keys, inputs=keys)

    monkeypatch.setattr(Filling, "work", by_position)
    # An item is added at the top, and nothing else is changed.
    tasks = [Task("a", "python", items=items, concurrency=1) for items in (("x", "y"), ("w", "x", "y"))]
    return [
        Command(Pipeline("main", (tasks[0],)), trouble=0.5),
        Command(Pipeline("main", (tasks[1],)), "resume"),
    ]


def a_task_below_a_clean_up_always_runs_anew(monkeypatch):
    why = keeping.why_out_of_date

    def below_a_clean_up(task, history):
        is_below = task.round.began is not None and any(need.spec.run_on == "always" for need in task.needs)
        return "it is below a clean-up" if is_below and not history.request.only else why(task, history)

    monkeypatch.setattr(keeping, "why_out_of_date", below_a_clean_up)


def an_edit_of_a_succeeded_task_is_not_noticed(monkeypatch):
    monkeypatch.setattr(keeping, "check_changes", lambda *_: None)


def new_work_after_only_leaves_the_later_tasks_alone(monkeypatch):
    why = keeping.why_out_of_date

    def not_after_only(task, history):
        asked_alone = history.asked_again.keys() - history.asked_with_dependents.keys()
        return "" if any(need.title in asked_alone for need in task.needs) else why(task, history)

    monkeypatch.setattr(keeping, "why_out_of_date", not_after_only)


def a_failed_expect_has_retries_of_its_own(monkeypatch):
    class Counted(scheduler.Unit):
        """The unit of a task that runs again for its `expect` forgets all failures but that one."""

        def __init__(self, *arguments, failures=0, **fields):
            super().__init__(*arguments, failures=min(failures, 1), **fields)

    monkeypatch.setattr(scheduler, "Unit", Counted)
    return [Command(Pipeline("main", (Task("a", "adf", expect=True, retries=2),)), trouble=1)]


def each_retry_of_an_expect_has_a_timeout_of_its_own(monkeypatch):
    after, units = Routines.after, scheduler.Scheduler._units

    def with_a_new_timer(self, task, is_delayed):
        timers = self._routines._timers
        if is_delayed and task.spec.policy.timeout:
            own = [each for each in timers if getattr(each[2], "func", None) == task.stop.set]
            timers[:] = sorted(each for each in timers if each not in own)
            for _, _, callback in own:
                after(self._routines, task.spec.policy.timeout, callback)
        return units(self, task, is_delayed)

    monkeypatch.setattr(scheduler.Scheduler, "_units", with_a_new_timer)
    task = Task("a", "adf", expect=True, retries=2, timeout=draw.TIMEOUT)
    return [Command(Pipeline("main", (task,)), trouble=1)]


@pytest.mark.parametrize(
    "put_back",
    [
        items_are_known_by_their_position,
        a_task_below_a_clean_up_always_runs_anew,
        an_edit_of_a_succeeded_task_is_not_noticed,
        new_work_after_only_leaves_the_later_tasks_alone,
        a_failed_expect_has_retries_of_its_own,
        each_retry_of_an_expect_has_a_timeout_of_its_own,
    ],
)
def test_the_model_catches_a_fault_that_a_release_had(play, monkeypatch, put_back):
    """For a fault that few drawn histories meet, `put_back` returns commands, and only their jobs' fates are drawn."""
    commands, seed = put_back(monkeypatch), None

    with pytest.raises(Disagreement):
        for seed in range(HISTORIES):
            play(seed, commands)

    monkeypatch.undo()
    play(seed, commands)
