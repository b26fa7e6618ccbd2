"""Playing one case: the real scheduler on a simulated clock, with each attempt ending as the case says."""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

from slotwise.common.errors import SlotwiseError
from slotwise.common.stop import Stop
from slotwise.common.text import duration
from slotwise.engine import actions as a
from slotwise.engine.order import Order
from slotwise.engine.parameters import laid_over
from slotwise.engine.plan import DATA
from slotwise.engine.results import Outcome, Run, pipeline_failure
from slotwise.engine.scheduler import Scheduler
from slotwise.engine.units import PipelineRun, TaskRun, Unit, Work
from slotwise.pipelines.cases.spec import Case, Given
from slotwise.pipelines.runtime.alerts import Alerts, Message
from slotwise.pipelines.runtime.call import PipelineCall
from slotwise.state.history import History
from slotwise.state.ledger.records import Contents
from slotwise.state.ledger.task_records import CANCELLED, FAILED, SUCCEEDED
from slotwise.values.codec import as_text, is_null
from slotwise.values.items import Item
from slotwise.values.references import BARE, Scope


def name_of(task: TaskRun) -> str:
    """As a case names it."""
    return task.title.replace("/", ".")


def as_typed(value: Any) -> Any:
    """A value as it would be typed in YAML, so that the date and the text 2026-01-31 are the same."""
    if isinstance(value, Mapping):
        return {str(key): as_typed(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(as_typed, value))
    return None if is_null(value) else as_text(value)


def is_item(wanted: Any, item: Item) -> bool:
    """Some of an item's fields are enough, and so is the value of one."""
    fields = {name.casefold(): value for name, value in as_typed(item.values).items()}
    if isinstance(wanted := as_typed(wanted), dict):
        return all(fields.get(name.casefold(), BARE) == value for name, value in wanted.items())
    return wanted in fields.values()


@dataclass
class Played(a.Observer):
    """What was seen. Each task is there by its name and then by its path, since a step has one for each item."""

    tasks: defaultdict[str, dict[str, TaskRun]] = field(default_factory=lambda: defaultdict(dict))
    # By task, and then by where the item stands in the run, so that a retry adds none.
    calls: defaultdict[str, dict[object, Any]] = field(default_factory=lambda: defaultdict(dict))
    messages: list[Message] = field(default_factory=list)
    # The task, and the position in its `fail`, of each item that was made to fail.
    failed: set[tuple[str, int]] = field(default_factory=set)
    root: PipelineRun | None = None

    def task_ended(self, task: TaskRun) -> None:
        self.tasks[name_of(task)][task.name] = task

    def unit_began(self, unit: Unit) -> None:
        task, work, at = unit.task, unit.task.work, unit.position
        if work.calls and not task.spec.steps:
            sent = dict(work.calls[at].parameters)
        else:
            sent = dict(work.request(at)) if work.request else _parameters(task, at)
        self.calls[name_of(task)][task.name, unit.key] = sent


class _Alerts(Alerts):
    def __init__(self, player: "Player", block: str | None, history: History) -> None:
        super().__init__("test", block, history)
        self._player, self.is_told = player, False

    def later(self, job: Callable[[], object]) -> None:
        job()

    def send(self, message: Message) -> bool:
        self._player.played.messages.append(message)
        return True

    def spare_the_hook(self) -> None:
        self.is_told = True

    def now(self) -> float:
        return self._player.now


class Player:
    """`block` is the one that is told of the run's failure."""

    def __init__(self, case: Case, call: PipelineCall, block: str | None) -> None:
        self._case, self._block, self.played, self.now = case, block, Played(), 0.0
        history = History(Contents(), lambda _: None, lambda _: None)
        self._alerts = _Alerts(self, block, history)
        self._scheduler = Scheduler(
            call, call.plan.name, history, Stop(), a.all_of([self.played, self._alerts])
        )
        # Each attempt that is under way: when it ends, and how.
        self._running: list[tuple[float, int, a.Try, Outcome]] = []
        self._numbers = count()

    def play(self) -> Played:
        scheduler = self._scheduler
        while True:
            actions = scheduler.actions(self.now)
            if scheduler.is_done:
                break
            for action in actions:
                try:
                    self._carry_out(action)
                except SlotwiseError as error:
                    scheduler.report(action, error)
            if not (actions or self._cancel_what_is_stopped()):
                self.now = min(scheduler.wake_at, self._running[0][0] if self._running else math.inf)
                while self._running and self._running[0][0] <= self.now:
                    scheduler.report(*heapq.heappop(self._running)[2:])
        root = self.played.root = scheduler.root
        if self._block and not (root.has_passed or self._alerts.is_told):
            text = pipeline_failure(
                root.plan.name, {k: each.end for k, each in root.tasks.items()}, root.stop.reason
            )
            self.played.messages.append(Message(self._block, "failure", root.plan.name, "test", text))
        return self.played

    def _carry_out(self, action: a.Action) -> None:
        reply: Any = {}
        match action:
            case a.ListItems(task, scope):
                reply = self._work(task, scope)
            case a.Open(task):
                laid_over(task.work, task.spec.policy, "", None, lambda _: None)
                reply = a.Opened(Order([""] * len(task.units), [None] * len(task.units), task.slots))
            case a.Try(unit):
                seconds, outcome = self._attempt(unit)
                heapq.heappush(self._running, (self.now + seconds, next(self._numbers), action, outcome))
                return
        self._scheduler.report(action, reply)

    def _cancel_what_is_stopped(self) -> bool:
        stopped = [each for each in self._running if each[2].unit.task.stop.is_set()]
        for each in stopped:
            self._running.remove(each)
            self._scheduler.report(each[2], Outcome(Run(CANCELLED)))
        heapq.heapify(self._running)
        return bool(stopped)

    def _given(self, task: TaskRun) -> Given:
        return self._case.given.get(name_of(task)) or Given()

    def _work(self, task: TaskRun, scope: Scope) -> Work:
        """Another pipeline is looked into only if the case names one of its tasks."""
        work, case, name = task.pipeline.call.work(task.spec, scope), self._case, name_of(task)
        named = [*case.given, *case.expect.tasks, *case.expect.calls, *case.expect.outputs]
        is_real = any(self._given(each).real for each in task.with_callers())
        if task.spec.steps or not work.calls or is_real or any(each.startswith(f"{name}.") for each in named):
            return work
        return replace(work, calls=(), request=lambda at: work.calls[at].parameters)

    def _attempt(self, unit: Unit) -> tuple[float, Outcome]:
        task, given = unit.task, self._given(unit.task)
        seconds, limit = given.duration or 0.0, task.spec.policy.try_timeout
        if limit and seconds > limit:
            return limit, Outcome(Run(FAILED, error=f"The attempt timed out after {duration(limit)}."))
        if self._is_to_fail(unit):
            run = Run(FAILED, error="The case has it fail.", activities=given.activities or {})
        elif any(self._given(each).real for each in task.with_callers()):
            from slotwise.pipelines.cases.real import run_really

            run = run_really(unit)
        else:
            run = Run(
                SUCCEEDED, f"test-{name_of(task)}", output=given.output, activities=given.activities or {}
            )
        return seconds, Outcome(run, {name: getattr(run, name) for name in DATA})

    def _is_to_fail(self, unit: Unit) -> bool:
        """What is said of a task with steps holds for the first of them that runs."""
        units = [unit, *filter(None, (each.pipeline.caller for each in unit.task.with_callers()))]
        for at, each in enumerate(units):
            if (fail := self._given(each.task).fail) is True:  # type: ignore[comparison-overlap]
                return True
            for number, wanted in enumerate(fail or ()):
                if any(is_item(wanted, outer.item) for outer in units[at:]):
                    self.played.failed.add((name_of(each.task), number))
                    return True
        return False


def _parameters(task: TaskRun, at: int) -> dict[str, Any]:
    """The item's own parameters, laid over the shared ones."""
    one = replace(task.work, items=[task.work.items[at]], parameters=[task.work.parameters[at]])
    return laid_over(one, task.spec.policy, "", None, dict)[0]
