"""Giving slots to the units of all tasks of a run, and retrying those that fail. It is part of the scheduler."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from slotwise.common.errors import SlotwiseError
from slotwise.engine.actions import Observer, ReturnLease, TakeLease, Try
from slotwise.engine.keeping import record_unit
from slotwise.engine.marks import settle
from slotwise.engine.order import Order
from slotwise.engine.plan import RETRY_SECONDS
from slotwise.engine.results import Outcome, Run
from slotwise.engine.retry import explained, retry_line
from slotwise.engine.routines import Event, Routine, Routines
from slotwise.engine.slots import Queue, Ready, Slots
from slotwise.engine.units import Past, TaskRun, Unit
from slotwise.state.history import History
from slotwise.state.ledger.task_records import FAILED, NOT_STARTED, RUNNING, UNKNOWN
from slotwise.values.items import Item

_UNDER_WAY = (Past.RUNNING, Past.REMOVED)
# The longest that a slot is kept for a task whose target is being checked.
RESERVED_SECONDS = 1.0


@dataclass
class _Units:
    queue: Queue[Unit]
    unfinished: int
    # The seconds that each unit is expected to take, by its position.
    seconds: list[float]
    finished: Event = field(default_factory=Event)


class Dispatcher:
    """`call` makes an attempt at a unit whose work is another pipeline."""

    def __init__(
        self,
        routines: Routines,
        history: History,
        observer: Observer,
        call: Callable[[Unit], Routine[Outcome]],
    ) -> None:
        self._routines, self._history, self._observer, self._call = routines, history, observer, call
        self._tasks: dict[TaskRun, _Units] = {}
        self._ready: Ready[Unit] = Ready()
        # For each task that is getting ready, a queue whose one entry stands for its first unit.
        self._reserved: dict[TaskRun, Queue[Unit]] = {}
        self._in_slots: set[Unit] = set()
        self._unfinished: set[Unit] = set()
        # The tasks whose queues must be looked at again. Any thread that sets a stop adds to it.
        self._changed: deque[TaskRun] = deque()
        self.is_paused = False

    def run(self, task: TaskRun, order: Order, is_delayed: bool) -> Routine[None]:
        """Take each unit that is not kept to its end. `is_delayed` says that they first wait as for a retry."""
        listed = (task.units[position] for position in order.order)
        units = [*filter(_has_work, listed), *task.removed]
        # What is running already takes the first slots, so that it counts against the limits.
        units.sort(key=lambda unit: unit.past not in _UNDER_WAY)
        self._observer.units_queued(task, order, units)
        self.end_reservation(task)
        if not units:
            return
        own, is_sequential = Slots(order.slots), task.spec.policy.sequential
        queue = Queue([] if is_delayed else units, own, task.shared_limits, is_sequential)
        self._tasks[task] = _Units(queue, len(units), _expected_seconds(order))
        self._unfinished.update(units)
        task.stop.when_set(partial(self._changed.append, task))
        self._changed.append(task)
        for unit in units if is_delayed else []:
            self._delay(unit)
        yield self._tasks[task].finished
        del self._tasks[task]

    @property
    def has_changes(self) -> bool:
        """Whether `fill_slots` may have more to do."""
        return bool(self._changed)

    def fill_slots(self, only_own_slots: bool) -> None:
        """Start a unit wherever there is room. With `only_own_slots`, a new one takes no slot that tasks share."""
        while self._changed:
            if units := self._tasks.get(task := self._changed.popleft()):
                if task.stop.is_set():
                    self._give_up(units.queue)
                self._ready.add(units.queue, self._priority)
        while not self.is_paused and (queue := self._ready.pop(math.inf if only_own_slots else 0)):
            if (unit := queue.next) and self._reserved.get(unit.task) is queue:
                queue.take()
            elif unit:
                self._start(queue)
                self._ready.add(queue, self._priority)

    def reserve_a_slot(self, task: TaskRun, seconds: float) -> None:
        """Between one task's last unit and the next task's first, a slot would go to work that could have waited.

        `seconds` is the priority with which the reservation competes for one.
        """
        if seconds and task.pipeline.limits and not task.pipeline.item:
            first = Unit(task, 0, "", Item({}, ""))
            queue = self._reserved[task] = Queue([first], Slots(), tuple(task.pipeline.limits), False)
            self._ready.add(queue, lambda _: seconds)
            self._routines.after(RESERVED_SECONDS, partial(self.end_reservation, task, queue))

    def end_reservation(self, task: TaskRun, only: Queue[Unit] | None = None) -> None:
        if (queue := self._reserved.get(task)) and only in (None, queue):
            del self._reserved[task]
            if not queue.waiting:
                queue.free_a_slot()
            queue.waiting.clear()

    def free_the_slot(self, unit: Unit) -> None:
        if unit in self._in_slots:
            self._in_slots.remove(unit)
            self._tasks[unit.task].queue.free_a_slot()
            self._changed.append(unit.task)

    def let_the_next_item_in(self, step: TaskRun) -> None:
        """An item holds its task's slot only until its first step is under way. That keeps the next few ready."""
        if (item := step.pipeline.item) and not item.task.spec.policy.sequential:
            self.free_the_slot(item)

    def overrule(self, unit: Unit, verdict: Outcome) -> None:
        """Give the unit that outcome. If it is running, its attempt is cancelled first."""
        unit.verdict = verdict
        if unit.called:
            unit.called.stop.set("It has been marked")
        if unit not in self._unfinished:
            settle(unit, self._history)
        elif (unit.failures or unit.past not in _UNDER_WAY) and self._tasks[unit.task].queue.remove(unit):
            settle(unit, self._history)
            self._changed.append(unit.task)
            self._finish(unit)

    def queue_again(self, unit: Unit) -> bool:
        """Have a unit that has ended looked into once more. Returns False where that cannot be done now."""
        units = self._tasks.get(unit.task)
        if not (units and units.unfinished) or unit in self._unfinished:
            return bool(units and unit in units.queue.waiting)
        unit.past, unit.verdict = Past.UNFINISHED, None
        units.unfinished += 1
        units.queue.waiting.appendleft(unit)
        self._unfinished.add(unit)
        self._changed.append(unit.task)
        return True

    def announce_retry(self, unit: Unit, error: str | None) -> None:
        self._observer.retrying(unit, retry_line(unit.failures, unit.task.spec.policy, error))

    def _priority(self, unit: Unit) -> float:
        """What runs already comes first, and then the unit with the longest path to the end of the run."""
        if unit.past in _UNDER_WAY:
            return math.inf
        task, units = unit.task, self._tasks[unit.task]
        rest = task.expected_seconds * units.unfinished / len(task.units)
        return max(units.seconds[unit.position], rest) + task.seconds_after

    def _start(self, queue: Queue[Unit]) -> None:
        self._in_slots.add(unit := queue.take())
        self.let_the_next_item_in(unit.task)
        self._routines.start(self._attempt(unit))

    def _give_up(self, queue: Queue[Unit]) -> None:
        """After a stop, a unit that has a run going needs no slot to have it cancelled."""
        queue.end_all_delays()
        while queue.waiting:
            if queue.waiting[0].past in _UNDER_WAY and not queue.waiting[0].failures:
                self._start(queue)
                continue
            unit = queue.waiting.popleft()
            if unit.failures:
                record_unit(unit, self._history)
            else:
                unit.run = Run(NOT_STARTED)
            self._finish(unit)

    def _attempt(self, unit: Unit) -> Routine[None]:
        task, lease = unit.task, None
        try:
            if task.spec.policy.limit and unit.past != Past.KEPT:
                lease = yield TakeLease(unit, self._priority(unit))
            began = self._routines.now
            self._observer.unit_began(unit)
            for each in task.with_callers() if unit.past != Past.KEPT else []:
                each.has_worked = True
            if task.work.calls:
                outcome = yield from self._call(unit)
            else:
                # After a kill, this says which inputs the run was started with.
                record_unit(unit, self._history, Run(RUNNING))
                outcome = yield Try(unit)
            if outcome.run.succeeded and unit.past == Past.NEW:
                unit.seconds = max(self._routines.now - began, outcome.run.duration or 0)
        except Exception as error:
            outcome = Outcome(
                Run(FAILED if isinstance(error, SlotwiseError) else UNKNOWN, error=explained(error))
            )
        if lease:
            yield ReturnLease(unit, lease)
        unit.run, unit.result, unit.stored = outcome
        if unit.verdict:
            settle(unit, self._history)
        self.free_the_slot(unit)
        is_retried = outcome.run.state == FAILED and unit.past != Past.REMOVED and unit.take_retry()
        if is_retried:
            self.announce_retry(unit, outcome.run.error)
            self._delay(unit)
        self._observer.unit_ended(unit, is_retried)
        if not is_retried:
            # A kept pipeline that a stop has kept from being looked into stays as it was.
            if not (unit.past == Past.KEPT and outcome.run.state == NOT_STARTED):
                record_unit(unit, self._history)
            self._finish(unit)

    def _delay(self, unit: Unit) -> None:
        queue = self._tasks[unit.task].queue

        def end_delay() -> None:
            queue.end_delay(unit)
            self._changed.append(unit.task)

        queue.delay(unit)
        self._changed.append(unit.task)
        self._routines.after(unit.task.spec.policy.retry_delay or RETRY_SECONDS, end_delay)

    def _finish(self, unit: Unit) -> None:
        units = self._tasks[unit.task]
        units.unfinished -= 1
        self._unfinished.remove(unit)
        if not units.unfinished:
            self._routines.set(units.finished)
            if unit.task.pipeline.limits and not unit.task.pipeline.item and unit.task.is_awaited:
                self.reserve_a_slot(unit.task, unit.task.seconds_after)


def _has_work(unit: Unit) -> bool:
    """A pipeline that a kept unit has called is still looked into."""
    is_open = unit.past != Past.KEPT or bool(unit.task.work.calls)
    return unit.past in _UNDER_WAY or (is_open and not unit.verdict)


def _expected_seconds(order: Order) -> list[float]:
    """A weight is no duration, and an order with no history has none."""
    is_known = not order.unit and any(size is not None for size in order.sizes)
    return order.estimates if is_known else [0.0] * len(order.sizes)
