"""Telling notification blocks of a run's or a task's start, retry, success or failure, each block once."""

import math
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from slotwise.common.errors import SlotwiseError
from slotwise.engine.actions import Observer
from slotwise.engine.results import pipeline_failure
from slotwise.engine.scopes import scope_of
from slotwise.engine.units import PipelineRun, TaskRun, Unit
from slotwise.state.history import History
from slotwise.state.ledger.task_records import FAILED, SUCCEEDED

# The items of one task may all fail at once, and one message a minute says enough.
SECONDS_BETWEEN_RETRY_ALERTS = 60
_WORDS = {"start": "Started", "retry": "Retrying", "success": "Completed", "failure": "Failed"}
_WORDS |= {"forecast": "Will be late", "deadline": "Is late"}

Subject = PipelineRun | TaskRun


@dataclass(frozen=True)
class _Ending:
    """How a task or a called pipeline ended, for one item. The event is None if it was stopped or skipped."""

    event: str | None
    # What ended, and the name of the run that it is part of.
    what: str = ""
    run_name: str = ""
    # The text for each block.
    texts: Mapping[str, str] = field(default_factory=dict)
    # The titles of the innermost tasks whose failure this is.
    causes: frozenset[str] = frozenset()
    is_allowed: bool = False


class Message(NamedTuple):
    block: str
    event: str
    # The pipeline, or PIPELINE/TASK, and the name of the run that it is part of.
    what: str
    run_name: str
    text: str

    @property
    def subject(self) -> str:
        return f"{self.what} {_WORDS[self.event]}: {self.run_name}"


class Alerts(Observer, ABC):
    """The failure of the whole run is told to `hooks_block` by the flow's hook, which is also called after a crash.

    What ends inside a called pipeline is held until the run's own task ends, and is then told for all items at once.
    """

    def __init__(self, run_name: str, hooks_block: str | None, history: History) -> None:
        self._run_name, self._hooks_block, self._history = run_name, hooks_block, history
        self._started: set[tuple[str, str]] = set()
        self._last_retry: dict[str, float] = {}
        # The latest endings, by title and then by the keys of the items that they ran for.
        self._held: dict[str, dict[tuple[str, ...], _Ending]] = defaultdict(dict)
        # The causes of each failed task, and for a calling task those of each item's latest attempt.
        self._causes: dict[TaskRun, frozenset[str]] = {}
        self._causes_in_calls: dict[TaskRun, dict[str, frozenset[str]]] = defaultdict(dict)
        # The causes that have reached each block. Only the sender's thread uses this.
        self._delivered: dict[str, set[str]] = defaultdict(set)

    @abstractmethod
    def later(self, job: Callable[[], object]) -> None:
        """Have the sender do the job, after those that it was given before."""

    @abstractmethod
    def send(self, message: Message) -> bool:
        """Returns whether it was sent."""

    @abstractmethod
    def spare_the_hook(self) -> None:
        """The hook's block has heard of each failure of the run."""

    def now(self) -> float:
        return time.monotonic()

    def pipeline_began(self, pipeline: PipelineRun) -> None:
        if pipeline.is_first_go:
            self._tell_start(pipeline)

    def task_began(self, task: TaskRun) -> None:
        if task.is_first_go:
            self._tell_start(task)

    def retrying(self, unit: Unit, line: str) -> None:
        task = unit.task
        if self.now() > self._last_retry.get(task.title, -math.inf) + SECONDS_BETWEEN_RETRY_ALERTS:
            self._last_retry[task.title] = self.now()
            subjects: list[Subject] = [task.pipeline, task]
            for block, subject in {b: each for each in subjects for b in _alerts(each, "retry")}.items():
                self._tell(block, subject, "retry", f"{task.spec.name}: {line}")

    def task_ended(self, task: TaskRun) -> None:
        end, inner = task.end, self._causes_in_calls.pop(task, {})
        if end.state == FAILED:
            self._causes[task] = frozenset().union(*inner.values()) or frozenset([task.title])
        if end != task.before.end:
            event = {SUCCEEDED: "success", FAILED: "failure"}.get(end.state)
            self._hold(task, event, end.error or "", self._causes.get(task, frozenset()))
        if not task.pipeline.caller:
            self._tell_endings(task)

    def pipeline_ended(self, pipeline: PipelineRun) -> None:
        tasks = pipeline.tasks.values()
        # A task that was stopped has no causes, and stands for itself.
        causes = frozenset().union(
            *(
                self._causes.get(each, [each.title])
                for each in tasks
                if each.end.error and not each.end.passed
            )
        )
        for task in tasks:
            self._causes.pop(task, None)
        if unit := pipeline.caller:
            self._causes_in_calls[unit.task][unit.key] = causes
            if not pipeline.has_passed:
                error = pipeline_failure(pipeline.plan.name, {each.spec.name: each.end for each in tasks}, "")
                self._hold(pipeline, None if pipeline.stop.is_set() else "failure", error, causes)
            elif any(task.has_begun for task in tasks):
                self._hold(pipeline, "success")
        elif pipeline.has_passed:
            for block, text in self._success_texts(pipeline).items():
                self._tell(block, pipeline, "success", text)
        elif causes and not pipeline.stop.is_set():
            self.later(partial(self._spare_the_hook, causes))

    def _tell_start(self, subject: Subject) -> None:
        for block in _own_alerts(subject, "start"):
            if (key := (block, _title(subject))) not in self._started:
                self._started.add(key)
                self._tell(block, subject, "start", "It has started.")

    def _hold(
        self, subject: Subject, event: str | None, error: str = "", causes: frozenset[str] = frozenset()
    ) -> None:
        is_allowed = isinstance(subject, TaskRun) and event == "failure" and subject.end.passed
        if is_allowed:
            # The pipelines around it will not fail, so this is all that their blocks will hear of it.
            callers = [each for each in _around(subject) if isinstance(each, PipelineRun) and each.caller]
            blocks = [block for each in [subject, *callers] for block in _alerts(each, "failure")]
            text = f"The run goes on, because the task has allow_failure.\n{error}"
            texts = dict.fromkeys(filter(None, [*blocks, self._hooks_block]), text)
        elif event == "failure":
            texts = dict.fromkeys(_alerts(subject, event), error)
        else:
            texts = self._success_texts(subject) if event else {}
        calls = (each.caller for each in [subject, *_around(subject)] if isinstance(each, PipelineRun))
        items = tuple(unit.key for unit in calls if unit)
        self._held[_title(subject)][items] = _Ending(event, *self._names(subject), texts, causes, is_allowed)

    def _tell_endings(self, task: TaskRun) -> None:
        """The outermost comes first, so that what lies inside it is told only to the blocks that have not heard."""
        for title in sorted(each for each in self._held if f"{each}/".startswith(f"{task.title}/")):
            endings = list(self._held.pop(title).values())
            if failures := [each for each in endings if each.event == "failure"]:
                endings = failures
            elif not all(each.event for each in endings):
                continue
            first, causes = endings[0], frozenset().union(*(each.causes for each in endings))
            # The hook tells its block of an inner failure that fails the run.
            is_the_hooks = failures and title != task.title and not (first.is_allowed or task.end.passed)
            name = first.run_name if len(endings) == 1 else self._run_name
            for block in first.texts:
                if is_the_hooks and block == self._hooks_block:
                    continue
                lines = [
                    each.texts[block] if len(endings) == 1 else f"{each.run_name}: {each.texts[block]}"
                    for each in endings
                    if block in each.texts
                ]
                message = Message(block, str(first.event), first.what, name, "\n".join(lines))
                self.later(partial(self._send, message, causes))

    def _tell(self, block: str, subject: Subject, event: str, text: str) -> None:
        self.later(partial(self._send, Message(block, event, *self._names(subject), text), frozenset()))

    def _send(self, message: Message, causes: frozenset[str]) -> None:
        is_known = causes and causes <= self._delivered[message.block]
        if not is_known and self.send(message):
            self._delivered[message.block] |= causes

    def _spare_the_hook(self, causes: frozenset[str]) -> None:
        if self._hooks_block and causes <= self._delivered[self._hooks_block]:
            self.spare_the_hook()

    def _names(self, subject: Subject) -> tuple[str, str]:
        pipeline = subject.pipeline if isinstance(subject, TaskRun) else subject
        what = (
            f"{pipeline.plan.name}/{subject.spec.name}"
            if isinstance(subject, TaskRun)
            else pipeline.plan.name
        )
        return what, pipeline.call.title or self._run_name

    def _success_texts(self, subject: Subject) -> dict[str, str]:
        pipeline, task = (subject.pipeline, subject) if isinstance(subject, TaskRun) else (subject, None)
        texts = {}
        for block, alert in _own_alerts(subject, "success").items():
            message = alert.get("message", "It has succeeded.")
            try:
                texts[block] = str(scope_of(pipeline, message, self._history, task).fill(message))
            except SlotwiseError as error:
                texts[block] = f"It has succeeded, but its message cannot be written: {error}"
        return texts


def _title(subject: Subject) -> str:
    """It is the same for all items. That of a called pipeline is its caller's, with a slash."""
    return subject.title if isinstance(subject, TaskRun) else subject.prefix


def _around(subject: Subject) -> Iterator[Subject]:
    """The pipelines and the calling tasks that it runs inside."""
    outer = subject.pipeline if isinstance(subject, TaskRun) else subject.caller and subject.caller.task
    if outer:
        yield outer
        yield from _around(outer)


def _alerts(subject: Subject, event: str) -> dict[str, Mapping[str, Any]]:
    alerts = subject.spec.alerts if isinstance(subject, TaskRun) else subject.plan.alerts
    return {each["block"]: each for each in reversed(alerts) if event in each["on"]}


def _own_alerts(subject: Subject, event: str) -> dict[str, Mapping[str, Any]]:
    """A called pipeline leaves its start and its success to whatever tells the same block further out."""
    outer = _around(subject) if isinstance(subject, PipelineRun) else ()
    covered = {block for each in outer for block in _alerts(each, event)}
    return {block: alert for block, alert in _alerts(subject, event).items() if block not in covered}
