"""What a resume keeps: the rules of the table in docs/operating.md, with no I/O."""

from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence

from slotwise.common.digest import digest
from slotwise.common.errors import SlotwiseError
from slotwise.common.text import count
from slotwise.engine.results import Run
from slotwise.engine.units import Past, TaskRun, Unit, Work
from slotwise.state.history import History
from slotwise.state.ledger.task_records import RUNNING, SUCCEEDED, WAITING, UnitRecord

MOST_ITEMS_NAMED = 5
MOST_ERROR_CHARACTERS = 2000


def is_chosen(task: TaskRun, history: History) -> bool:
    """Whether the task may do work. After `--only`, just the named ones may, and those that lead to them."""
    title, request = f"{task.title}/", history.request
    return not request.only or any(
        f"{n}/".startswith(title) or title.startswith(f"{n}/") for n in request.again
    )


def why_out_of_date(task: TaskRun, history: History) -> str:
    """Why all that the task has done so far no longer counts. It is empty where that still does."""
    began, pipeline = task.round.began, task.pipeline
    if began is None or not is_chosen(task, history):
        return ""
    if history.asked_again.get(task.title, 0) > began:
        return "it was asked to run again"
    times = history.asked_with_dependents
    asked = [name for name, each in pipeline.tasks.items() if times.get(each.title, 0) > began]
    if task.spec.name in pipeline.plan.with_dependents(asked):
        return "it depends on a task that was asked to run again"
    newer = [
        each for each in task.needs if each.worked > began and each.spec.name not in task.spec.item_sources
    ]
    return (
        f"it is out of date after new work in {', '.join(each.spec.name for each in newer)}" if newer else ""
    )


def list_units(task: TaskRun, history: History) -> list[Unit]:
    """A unit for each item, with what the task's round has recorded of it."""
    work = task.work
    records = history.units(task.path, work.keys, work.items if task.has_items else None)
    keys = _keys(work, records)
    units = [Unit(task, at, key, work.items[at], record=records.get(key)) for at, key in enumerate(keys)]
    for unit in units:
        if record := unit.record:
            unit.past = {SUCCEEDED: Past.KEPT, WAITING: Past.NEW}.get(record.state, Past.UNFINISHED)
            unit.run, unit.stored = (
                Run(record.state, duration=record.seconds, error=record.error),
                record.result,
            )
    return units


def check_changes(task: TaskRun, history: History) -> None:
    """Raise where keeping what the task has done would pass an old result off as the new one."""
    if not is_chosen(task, history):
        return
    # A run that was going at a kill is followed and then kept, so it counts like one that has succeeded.
    kept = {
        u: u.record
        for u in task.units
        if u.record and u.record.state in (SUCCEEDED, RUNNING) and not u.verdict
    }
    edited = [unit for unit, record in kept.items() if _differ(record.definition, task.spec.definition)]
    differing = [
        unit
        for unit, record in kept.items()
        if _differ(record.inputs, task.work.inputs[unit.position])
        and not _differ(record.definition, task.spec.definition)
    ]
    if _is_part_of_a_kept_item(task):
        task.ran_before_an_edit = len(edited + differing)
        return
    task.ran_before_an_edit = sum(unit.past == Past.KEPT for unit in edited)
    done = "succeeded" if all(unit.past == Past.KEPT for unit in differing) else "started"
    if task.had_succeeded and _differ(task.round.definition, task.spec.definition):
        task.changed = "it has succeeded, and has since been edited"
    elif differing and task.has_items:
        labels = ", ".join(unit.label for unit in differing[:MOST_ITEMS_NAMED])
        more = " and others" if differing[MOST_ITEMS_NAMED:] else ""
        task.changed = f"{count(len(differing), 'item')} {done} with other inputs than now: {labels}{more}"
    elif differing:
        task.changed = f"it has {done}, and its inputs are now others"
    if task.changed and not history.request.keep_changed:
        raise SlotwiseError(
            f"Nothing was started, because {task.changed}.",
            f"Resume with --from {task.title} to run it again, or with --keep-changed to keep what it has done.",
        )


def stands(task: TaskRun, history: History) -> bool:
    """Whether the task's last end still holds, so that it has nothing to do."""
    # A pipeline that was called is always looked into, because its own tasks and items may have changed.
    if is_whole(task):
        return not task.work.calls and (_is_same_list(task) or not is_chosen(task, history))
    return is_allowed_failure(task, history) or not is_chosen(task, history)


def is_real_success(task: TaskRun) -> bool:
    return bool(task.had_succeeded and task.round.end and not task.round.end.is_marked)


def is_whole(task: TaskRun) -> bool:
    return task.had_succeeded and all(unit.past == Past.KEPT for unit in task.units)


def is_allowed_failure(task: TaskRun, history: History) -> bool:
    """Later tasks have gone by such a failure. It stands until the items change, or a called task is asked for."""
    if not (end := task.round.end) or not end.passed or end.state == SUCCEEDED:
        return False
    asked = (at for name, at in history.asked_again.items() if name.startswith(f"{task.title}/"))
    return _is_same_list(task) and max(asked, default=0) <= task.round.worked


def items_digest(work: Work) -> str:
    return digest(sorted(work.keys))


def record_unit(unit: Unit, history: History, run: Run | None = None) -> None:
    """Record where the unit stands. For a kept one, that accepts the task's definition and inputs as they now are."""
    if unit.past == Past.REMOVED:
        return
    task, run = unit.task, run or unit.run or Run(WAITING)
    inputs, position = task.work.inputs[unit.position], unit.record.position if unit.record else None
    error, definition = run.error and run.error[:MOST_ERROR_CHARACTERS], task.spec.definition
    record = UnitRecord(unit.label, run.state, inputs, definition, run.duration, error, unit.stored, position)
    history.set_unit(task.path, unit.key, record)


def _is_same_list(task: TaskRun) -> bool:
    return task.round.items in (None, items_digest(task.work))


def _keys(work: Work, records: Mapping[str, UnitRecord]) -> Sequence[str]:
    """The key under which each item is recorded, which may be that of an item that is no longer listed."""
    if not (unlisted := sorted(records.keys() - set(work.keys))):
        return work.keys

    def progress(key: str) -> int:
        return {SUCCEEDED: 2, RUNNING: 1}.get(records[key].state, 0) if key in records else 0

    # A key is the digest of the item, an `x`, and which of the equal items it is.
    counts = Counter(key.partition("x")[0] for key in work.keys)
    equal: defaultdict[str, list[str]] = defaultdict(list)
    by_inputs: defaultdict[str | None, deque[str]] = defaultdict(deque)
    for key in [*work.keys, *unlisted]:
        if (item := key.partition("x")[0]) in counts:
            equal[item].append(key)
        else:
            by_inputs[records[key].inputs].append(key)
    # Where some of several equal items are removed, those that have got furthest stay.
    staying = {
        item: deque(
            sorted(sorted(keys, key=progress, reverse=True)[: counts[item]], key=lambda k: (len(k), k))
        )
        for item, keys in equal.items()
    }
    keys = (staying[key.partition("x")[0]].popleft() for key in work.keys)
    # An item that has changed only in fields which are no input is the item that it was.
    return [
        by_inputs[inputs].popleft() if key not in records and by_inputs[inputs] else key
        for key, inputs in zip(keys, work.inputs, strict=True)
    ]


def _is_part_of_a_kept_item(task: TaskRun) -> bool:
    """Whether it belongs to a finished item of a task that has not succeeded, and whose finished items all stay."""
    callers = (each.pipeline.caller for each in task.with_callers())
    return any(unit and unit.past == Past.KEPT and not unit.task.had_succeeded for unit in callers)


def _differ(then: str | None, now: str | None) -> bool:
    return bool(then and now and then != now)
