"""What a resume would keep, follow and run. The real scheduler says so, while nothing is started or stored."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from slotwise.common.digest import digest, numbered
from slotwise.common.files import UTF_8
from slotwise.common.stop import Stop
from slotwise.engine import actions as a
from slotwise.engine.order import Order
from slotwise.engine.overview import Overview
from slotwise.engine.results import Outcome, Refused, Run, label_of
from slotwise.engine.scheduler import Scheduler
from slotwise.engine.standing import Standing, standing_of
from slotwise.engine.units import Call, Past, TaskRun, Unit
from slotwise.state.history import History
from slotwise.state.ledger.records import Contents, FanOut, ListedItem
from slotwise.state.ledger.task_records import (
    FAILED,
    NOT_STARTED,
    RUNNING,
    SKIPPED,
    SUCCEEDED,
    standing_marks,
)
from slotwise.values.items import load_items

KEEP, FOLLOW, RUN, SKIP, CHANGED, DECIDE = "keep", "follow", "run", "skip", "changed", "decide later"
MOST_CHANGES_NAMED = 20
_DECISIONS = {
    Past.KEPT: (KEEP, "it has succeeded"),
    Past.RUNNING: (FOLLOW, "it was running"),
    Past.REMOVED: (FOLLOW, "it is no longer listed, but was running"),
}


class Decision(NamedTuple):
    """What is done with one item, or with a task as a whole."""

    task: str
    item: str | None
    action: str
    why: str


@dataclass
class Preview:
    decisions: list[Decision]
    # By task: why what has succeeded runs again, and what has changed in what would be kept.
    out_of_date: dict[str, str]
    changed: dict[str, str]

    def lines(self) -> Iterator[str]:
        """What a resume says before it starts."""
        actions = Counter(decision.action for decision in self.decisions)
        yield (
            f"Continuing: keeping {actions[KEEP]:,} that succeeded, re-attaching to {actions[FOLLOW]:,}, "
            f"starting {actions[RUN]:,}."
        )
        yield from (f"{task} runs again, because {why}." for task, why in self.out_of_date.items())

    def refusal(self, command: str) -> Refused:
        lines = [f"  {task}: {why}." for task, why in list(self.changed.items())[:MOST_CHANGES_NAMED]]
        return Refused(
            "\n".join(
                ["Nothing was started, because a resume would keep results that no longer match:", *lines]
            ),
            f"To run those tasks again, and all that depend on them: {command} --from {' '.join(self.changed)}\n"
            f"  To keep their results as they are: {command} --keep-changed",
        )


def preview(call: Call, path: str, history: History) -> Preview:
    """`history` must store nothing. All work that would be done is taken to succeed, with outputs yet unknown."""
    keeps_changed, history.request = history.request.keep_changed, replace(history.request, keep_changed=True)
    watcher, now = _Watcher(keeps_changed), time.monotonic()
    scheduler = Scheduler(call, path, history, Stop(), watcher)
    while not scheduler.is_done:
        actions = scheduler.actions(now)
        now = now if actions else scheduler.wake_at
        for action in actions:
            try:
                reply = _reply(action, history.contents, watcher.found)
            except Exception as error:
                reply = error
            scheduler.report(action, reply)
    return watcher.found


def preview_of_fan_outs(overview: Overview) -> Preview:
    """For a run that is no pipeline's. A flow's own items file is read again, because it may have been edited."""
    contents, decisions, given = overview.contents, [], overview.flow_run.parameters.get("items")
    for old in contents.current_fan_outs():
        items = contents.items_of(old)
        if isinstance(given, str) and old.subflow == old.flow_run and not overview.flow_run.work_pool_name:
            values = [
                item.values for item in load_items(given, overview.flow_run.parameters.get("encoding", UTF_8))
            ]
            keys = numbered(map(digest, values))
            items = [ListedItem("", key, label_of(each)) for key, each in zip(keys, values, strict=True)]
        standing, title = _standing(contents, old, items), old.title or old.kind
        marks = standing_marks(contents.marks, old.path)
        for position, item in enumerate(items):
            if (mark := marks.get(item.identity)) and mark.passes:
                action = SKIP if mark.state == SKIPPED else KEEP
                decisions.append(Decision(title, item.label, action, f"it is marked as {mark.state.lower()}"))
                continue
            past = (
                Past.KEPT
                if position in standing.succeeded
                else Past.RUNNING
                if position in standing.running
                else None
            )
            decisions.append(
                Decision(title, item.label, *(_DECISIONS[past] if past else (RUN, "it has not succeeded")))
            )
        decisions += [
            Decision(title, f"{label} (removed)", *_DECISIONS[Past.REMOVED])
            for label in standing.removed_labels
        ]
    return Preview(decisions, {}, {})


def _reply(action: a.Action, contents: Contents, found: Preview) -> Any:
    match action:
        case a.ListItems(task, scope):
            return task.pipeline.call.work(task.spec, scope)
        case a.Open(task):
            return _opened(task, contents)
        case a.Try(unit):
            unit.task.is_undecided = True
            return Outcome(Run(SUCCEEDED))
        case a.Close(task, kept):
            unread = [unit for unit in kept if not unit.succeeded or (task.fields_read and not unit.stored)]
            task.is_undecided |= bool(unread)
            return {unit.position: Outcome(Run(SUCCEEDED)) for unit in unread}
        case a.Follow(path) if path:
            title = "/".join(part.partition("#")[0] for part in path.split("/")[1:])
            found.decisions.append(
                Decision(title, None, FOLLOW, "runs that nothing continues are still going")
            )
    return None


def _opened(task: TaskRun, contents: Contents) -> a.Opened:
    order = Order([""] * len(task.units), [None] * len(task.units), len(task.units) + 1)
    old = contents.current_fan_out(task.path)
    if not old:
        return a.Opened(order)
    standing = _standing(contents, old, [ListedItem("", unit.key, "") for unit in task.units])
    return a.Opened(order, standing.succeeded, standing.running, standing.removed_labels)


def _standing(contents: Contents, old: FanOut, items: list[ListedItem]) -> Standing:
    """With no adapter to ask, an item is known by its key alone, as it is after an edit."""
    return standing_of(contents, replace(old, id="", target="", replaces=old.id), items, by_key=True)


class _Watcher(a.Observer):
    def __init__(self, keeps_changed: bool) -> None:
        self.found, self._keeps_changed = Preview([], {}, {}), keeps_changed

    def task_ended(self, task: TaskRun) -> None:
        if task.changed and not self._keeps_changed:
            self.found.changed.setdefault(task.title, task.changed)
        if task.reason and task.end.state == SUCCEEDED:
            self.found.out_of_date.setdefault(task.title, task.reason)
        title = _title(task)
        self.found.decisions += (Decision(title, *each) for each in self._decisions(task))

    def _decisions(self, task: TaskRun) -> Iterator[tuple[str | None, str, str]]:
        if task.end.state in (SKIPPED, NOT_STARTED):
            yield None, SKIP, task.reason or "it was not asked for"
        elif task.mark:
            yield None, KEEP, "it is marked as succeeded"
            return
        elif task.changed and not self._keeps_changed:
            yield None, CHANGED, task.changed
        elif task.end.state == FAILED and task.end != task.before.end and not task.keeps_failures:
            yield None, RUN, f"it will fail: {task.end.error}"
        elif task.end.state == FAILED:
            yield None, KEEP, "its failure is allowed" if task.end.passed else "it was not asked for"
        elif task.units and not task.is_listed:
            yield None, KEEP, "it was not asked for"
            return
        elif task.is_undecided and not task.units and task.spec.kind:
            sources = " and ".join(sorted(task.spec.item_sources))
            if task.reason or not sources:
                yield None, RUN, task.reason or "it has not succeeded"
            else:
                yield (
                    None,
                    DECIDE,
                    f"its items come from {sources}, and only those that have not succeeded will run",
                )
        elif not task.units:
            yield (
                (None, RUN, task.reason or "it has not run")
                if task.has_begun
                else (None, KEEP, "it has succeeded")
            )
        for unit in [*task.units, *task.removed] if task.end.state == SUCCEEDED or task.has_worked else []:
            if not (task.changed and not self._keeps_changed) and not (
                task.work.calls and unit.past != Past.REMOVED and not unit.verdict
            ):
                yield unit.label if task.has_items else None, *_decision(unit)


def _decision(unit: Unit) -> tuple[str, str]:
    task, record = unit.task, unit.record
    if unit.verdict and not unit.has_passed:
        return KEEP, "its failure is allowed"
    if unit.verdict:
        return (SKIP if unit.is_skipped else KEEP), f"it is marked as {unit.verdict.run.state.lower()}"
    if unit.past == Past.KEPT and (
        task.changed or (record and record.definition not in (None, task.spec.definition))
    ):
        return KEEP, "it succeeded before the edit"
    if unit.past == Past.UNFINISHED and record:
        return RUN, "it was interrupted" if record.state == RUNNING else f"it ended as {record.state}"
    return _DECISIONS.get(unit.past) or (RUN, task.reason or "it has not run")


def _title(task: TaskRun) -> str:
    """The task's name, after those of its callers and their items."""
    if not (unit := task.pipeline.caller):
        return task.spec.name
    return "/".join([_title(unit.task), *([unit.label] if unit.task.has_items else []), task.spec.name])
