"""Comparing what a case expects with what was played. Each difference is a Problem at the line of the test."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from slotwise.common.errors import SlotwiseError
from slotwise.engine.scopes import field_of
from slotwise.engine.units import TaskRun
from slotwise.pipelines.cases.playing import Played, as_typed
from slotwise.pipelines.cases.spec import Alert, Case
from slotwise.pipelines.language.document import Document, Place
from slotwise.pipelines.language.problems import Problem
from slotwise.pipelines.runtime.alerts import Message
from slotwise.state.history import NoHistory
from slotwise.state.ledger.task_records import FAILED, SUCCEEDED
from slotwise.values.codec import Absent

MOST_SHOWN = 10


def misses(case: Case, played: Played, document: Document, place: Place) -> Iterator[Problem]:
    for keys, what, lines in _differences(case, played):
        more = [f"... and {len(lines) - MOST_SHOWN:,} more"] if lines[MOST_SHOWN:] else []
        details = "\n".join([*lines[:MOST_SHOWN], *more]).replace("\n", "\n  ")
        yield document.problem([*place, *keys], f"{case.name}: {what}", details)


def _differences(case: Case, played: Played) -> Iterator[tuple[Place, str, list[str]]]:
    assert played.root
    expect, state = case.expect, SUCCEEDED if played.root.has_passed else FAILED
    may_fail = any(each.fail for each in case.given.values()) or FAILED in expect.tasks.values()
    if state != (wanted := expect.state or (state if may_fail else SUCCEEDED)):
        ends = [_account(each) for each in played.root.tasks.values() if wanted == FAILED or each.end.error]
        yield ["expect", "state"], f"the run ended as {state}, and not as {wanted}", ends
    for name, wanted in expect.tasks.items():
        tasks = list(played.tasks[name].values())
        if (found := _state_of(tasks)) != wanted:
            what = f"{name} ended as {found}, and not as {wanted}"
            yield ["expect", "tasks", name], what, list(map(_account, tasks)) or ["No item came to it."]
    for name, calls in expect.calls.items():
        if lines := _unmatched(as_typed(calls), as_typed(list(played.calls[name].values()))):
            yield ["expect", "calls", name], f"{name} was not called as expected", lines
    for name, output in expect.outputs.items():
        if lines := _unmatched([as_typed(output)], list(map(_output, played.tasks[name].values()))):
            yield ["expect", "outputs", name], f"{name} has another output", lines
    if expect.alerts is not None and (lines := _unmatched_alerts(expect.alerts, played.messages)):
        yield ["expect", "alerts"], "the alerts are not as expected", lines
    for name, given in case.given.items():
        for at, item in enumerate(given.fail if isinstance(given.fail, list) else ()):
            if (name, at) not in played.failed:
                seen = [
                    f"It was called with: {_shown(as_typed(each))}" for each in played.calls[name].values()
                ]
                what = f"{name} ran no item {_shown(as_typed(item))} to fail"
                yield ["given", name, "fail", at], what, seen or ["It was never called."]


def _state(task: TaskRun) -> str:
    return str(field_of(task, "state", NoHistory()))


def _state_of(tasks: Sequence[TaskRun]) -> str:
    """A step has failed if it has for any item, and has otherwise succeeded if it has for any."""
    states = set(map(_state, tasks))
    return next(
        (each for each in (FAILED, "Cancelled", SUCCEEDED, "UpstreamFailed") if each in states), "Skipped"
    )


def _account(task: TaskRun) -> str:
    return ": ".join(filter(None, [f"{task.spec.name} {_state(task)}", task.end.error or task.reason]))


def _output(task: TaskRun) -> Any:
    try:
        output = field_of(task, "output", NoHistory())
    except SlotwiseError as error:
        return error.message
    return f"nothing: {_account(task)}" if isinstance(output, Absent) else as_typed(output)


def _unmatched(wanted: list[Any], found: list[Any]) -> list[str]:
    lines = []
    for each in wanted:
        if each in found:
            found.remove(each)
        else:
            lines.append(f"- expected: {_shown(each)}")
    return lines + [f"+ found:    {_shown(each)}" for each in found]


def _unmatched_alerts(wanted: Sequence[Alert], sent: Sequence[Message]) -> list[str]:
    """Those that say the most choose first."""

    def fits(alert: Alert, message: Message) -> bool:
        task = message.what.partition("/")[2].replace("/", ".")
        is_its_own = alert.task in (None, task) and alert.block in (None, message.block)
        return alert.on == message.event and is_its_own and (alert.says or "") in message.text

    left, lines = list(sent), []
    for alert in sorted(wanted, key=lambda each: -len(each.model_fields_set)):
        if message := next((each for each in left if fits(alert, each)), None):
            left.remove(message)
        else:
            lines.append(f"- expected: {_shown(alert.model_dump(exclude_none=True))}")
    return lines + [
        f"+ sent:     {each.event} of {each.what} to {each.block}: {each.text:.200}" for each in left
    ]


def _shown(value: Any) -> str:
    return f"{json.dumps(value, ensure_ascii=False):.1000}"
