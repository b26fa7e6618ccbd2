"""Drawing a history from a seed, and the fate of each of its jobs."""

import random
from dataclasses import dataclass, replace
from typing import NamedTuple

from tests.model.histories import (
    FAILED,
    IN_PROCESS,
    REMOTE,
    SKIPPED,
    SUCCEEDED,
    WRONG,
    Command,
    Mark,
    Pipeline,
    Task,
)

NAMES = ("w", "x", "y", "z")
# A slow job outlasts each of the two time limits.
TRY_TIMEOUT, TIMEOUT, SLOW_SECONDS = 5.0, 8.0, 11.0


@dataclass(frozen=True)
class Range:
    """What may be drawn. A real server gets the narrower range."""

    kinds: tuple[str, ...] = (*IN_PROCESS, *REMOTE)
    # Whether there are time limits, retry delays, kills, cancels and Retry in the UI.
    is_timed: bool = True
    has_equal_items: bool = True
    # The kinds whose output cannot be a list, and so gives no items.
    without_lists: tuple[str, ...] = ("pipeline", "steps")


SIMULATED = Range()
REAL = Range(
    ("python", "adf", "sql"), is_timed=False, has_equal_items=False, without_lists=("pipeline", "adf")
)


class Fate(NamedTuple):
    seconds: float
    fails: bool
    output: list


def fate_of(seed, number, command, address, attempt, within=SIMULATED):
    """What becomes of the job that the command with this number starts in this attempt at an item."""
    draw = random.Random(f"{seed} {number} {address} {attempt}")
    trouble = draw.choice(["fails", "fails", "wrong", "slow"]) if draw.random() < command.trouble else None
    seconds = SLOW_SECONDS if trouble == "slow" else draw.choice([0.4, 0.9, 1.7, 2.6])
    names = _names(random.Random(f"{seed} {command.data} {address}"), within)
    return Fate(
        seconds, trouble == "fails", [{"name": each} for each in (*names, *[WRONG] * (trouble == "wrong"))]
    )


def history(seed, within=SIMULATED):
    draw = random.Random(seed)
    pipeline, data, commands = _pipeline(draw, "main", 0, within), 0, []
    for number in range(draw.choice([2, 2, 3, 3, 4, 5])):
        command = Command(pipeline, trouble=draw.choice([0, 0.15, 0.4] if number else [0.1, 0.25, 0.4]))
        if number and within.is_timed and draw.random() < 0.1:
            command = replace(commands[-1], verb="retry", again=None, only=False, interruption=None, marks=())
        elif number:
            for _ in range(draw.choice([0, 0, 1, 1, 2])):
                pipeline = _edited(draw, pipeline, within)
            data += draw.random() < 0.4
            again = draw.choice([title for title, _ in pipeline.walk()]) if draw.random() < 0.35 else None
            command = replace(
                command,
                pipeline=pipeline,
                verb="resume",
                again=again,
                only=bool(again) and draw.random() < 0.4,
                keep_changed=draw.random() < 0.25,
                data=data,
            )
        if within.is_timed and draw.random() < 0.45:
            steps = draw.randint(0, draw.choice([8, 25, 60]))
            command = replace(
                command, interruption=draw.choice(["kill", "kill", "cancel"]), after_steps=steps
            )
        if command.verb == "resume" and within.is_timed:
            command = replace(
                command, marks=_marks(random.Random(f"{seed} marks {number}"), commands[-1].pipeline)
            )
        commands.append(replace(command, pause=draw.choice([0, 0, 1, 30])))
    return commands


def _marks(draw, pipeline):
    def mark():
        task, state = draw.choice(pipeline.tasks), draw.choice([SUCCEEDED, SKIPPED, FAILED])
        item = draw.choice(task.items or NAMES) if task.has_items and draw.random() < 0.75 else None
        output = draw.sample(NAMES, 2) if state == SUCCEEDED and draw.random() < 0.8 else None
        return Mark(task.name, item, state, output and tuple(output))

    return tuple(mark() for _ in range(draw.choice([0, 0, 0, 1, 2])))


def _names(draw, within):
    count = draw.choice([0, 1, 2, 2, 2, 3, 3])
    may_repeat = within.has_equal_items and draw.random() < 0.25
    return tuple(draw.choices(NAMES[:2], k=count) if may_repeat else draw.sample(NAMES, count))


def _pipeline(draw, name, depth, within):
    tasks = []
    for letter in "abcde"[: draw.randint(1, 3) if depth else draw.randint(2, 5)]:
        tasks.append(_task(draw, letter, tasks, f"{name}-{letter}", depth, within))
    return Pipeline(name, tuple(tasks), draw.choice([None, None, 1, 2, 3]))


def _task(draw, name, earlier, inner_name, depth, within):
    def chance(share):
        return draw.random() < share

    def one_of(tasks, share):
        return draw.choice(tasks).name if tasks and chance(share) else None

    needs = {task.name for task in earlier if chance(0.45)}
    with_output = [task for task in earlier if task.kind]
    source = one_of(with_output, 0.1)
    task = Task(
        name,
        None,
        when=(source, draw.choice(NAMES)) if source else not chance(0.06),
        run_on=draw.choice(["success"] * 5 + ["always", "always", "failure"]) if needs else "success",
    )
    if not (needs and chance(0.12)):
        is_call = chance([0.25, 0.12, 0][depth])
        lists = [each for each in with_output if not (each.has_items or each.kind in within.without_lists)]
        items_from = one_of(lists, 0.35)
        task = replace(
            task,
            kind="pipeline" if is_call else draw.choice(within.kinds),
            calls=_pipeline(draw, inner_name, depth + 1, within) if is_call else None,
            items_from=items_from,
            items=_names(draw, within) if not items_from and chance(0.4) else None,
            reads=one_of(with_output, 0.25),
            expect=chance(0.2),
            allow_failure=chance(0.15),
            retries=draw.choice([0, 0, 1, 2]),
        )
    if task.has_items and not depth and chance(0.35):
        steps = _steps(draw, inner_name, within)
        task = replace(task, kind="steps", calls=steps, reads=None, retries=0, needs=tuple(sorted(needs)))
    if task.has_items:
        task = (
            replace(task, sequential=True) if chance(0.15) else replace(task, concurrency=draw.randint(1, 3))
        )
    if task.kind and within.is_timed:
        task = replace(
            task,
            retry_delay=2.0 if task.retries and chance(0.3) else None,
            timeout=TIMEOUT if chance(0.12) else None,
            try_timeout=TRY_TIMEOUT if chance(0.15) and task.kind != "steps" else None,
        )
    return replace(task, needs=tuple(sorted(needs | {source, task.items_from, task.reads} - {None})))


def _steps(draw, name, within):
    steps = []
    for letter in "abc"[: draw.randint(1, 3)]:
        step = _task(draw, letter, steps, f"{name}-{letter}", 1, within)
        own = {
            "concurrency": draw.choice([None, 1, 2]),
            "sequential": False,
            "items": None,
            "items_from": None,
        }
        needs = tuple(each.name for each in steps)
        steps.append(replace(step, **own, kind=step.kind or within.kinds[0], needs=needs, is_step=True))
    return Pipeline(name, tuple(steps), is_of_steps=True)


def _edited(draw, pipeline, within):
    tasks = list(pipeline.tasks)
    task = tasks[at := draw.randrange(len(tasks))]
    if task.calls and draw.random() < 0.5:
        tasks[at] = replace(task, calls=_edited(draw, task.calls, within))
    elif task.items is not None and draw.random() < 0.75:
        tasks[at] = replace(task, items=_edited_items(draw, list(task.items), within))
    elif isinstance(task.when, bool) and draw.random() < (0.15 if task.when else 0.7):
        tasks[at] = replace(task, when=not task.when)
    elif task.kind == "steps":
        tasks[at] = replace(task, calls=_edited(draw, task.calls, within))
    elif task.kind and draw.random() < 0.15:
        tasks[at] = replace(task, retries=task.retries + 1)
    elif task.kind:
        # An edit may also take an earlier one back.
        tasks[at] = replace(task, edition=draw.choice([each for each in range(3) if each != task.edition]))
    return replace(pipeline, tasks=tuple(tasks))


def _edited_items(draw, items, within):
    how = draw.choice(["add", "add", "remove", "replace", "reorder"])
    new = draw.choice(
        [name for name in (*NAMES, *"stuv") if within.has_equal_items or name not in items] or "r"
    )
    if how in ("remove", "replace") and items:
        items.pop(draw.randrange(len(items)))
    if how in ("add", "replace"):
        items.insert(draw.randint(0, len(items)), new)
    return tuple(items[::-1] if how == "reorder" else items)
