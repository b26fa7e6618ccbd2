"""Giving slots to the units of all tasks of a run, and retrying those that fail. It is part of the scheduler."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from slotwise.common.errors import SlotwiseError
from slotwise.engine.actions import Observer, Outcome, ReturnLease, TakeLease, Try
from slotwise.engine.keeping import record_unit
from slotwise.engine.order import Order
from slotwise.engine.plan import RETRY_SECONDS
from slotwise.engine.results import Run
from slotwise.engine.retry import explained, retry_line
from slotwise.engine.routines import Event, Routine, Routines
from slotwise.engine.slots import Queue, Slots
from slotwise.engine.units import Past, TaskRun, Unit
from slotwise.state.history import History
from slotwise.state.ledger.task_records import FAILED, NOT_STARTED, RUNNING, UNKNOWN

_UNDER_WAY = (Past.RUNNING, Past.REMOVED)


@dataclass
class _Units:
    queue: Queue[Unit]
    unfinished: int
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

    def run(self, task: TaskRun, order: Order, is_delayed: bool) -> Routine[None]:
        """Take each unit that is not kept to its end. `is_delayed` says that they first wait as for a retry."""
        listed = (task.units[position] for position in order.order)
        units = [*(unit for unit in listed if unit.past != Past.KEPT or task.work.calls), *task.removed]
        # What is running already takes the first slots, so that it counts against the limits.
        units.sort(key=lambda unit: unit.past not in _UNDER_WAY)
        self._observer.units_queued(task, order, units)
        if not units:
            return
        limits = [Slots(order.slots), *(task.pipeline.limits if task.work.takes_a_slot else [])]
        queue = Queue([] if is_delayed else units, limits, task.spec.policy.sequential)
        self._tasks[task] = _Units(queue, len(units))
        for unit in units if is_delayed else []:
            self._delay(unit)
        yield self._tasks[task].finished
        del self._tasks[task]

    def fill_slots(self, only_own_slots: bool) -> None:
        """Start a unit wherever there is room. With `only_own_slots`, a new one takes no slot that tasks share."""
        for task, units in self._tasks.items():
            if task.stop.is_set():
                self._give_up(units.queue)
            while (unit := units.queue.next) and unit.past in _UNDER_WAY:
                self._routines.start(self._attempt(units.queue.take()))
        for units in self._tasks.values():
            while units.queue.next and not (only_own_slots and units.queue.limits[1:]):
                self._routines.start(self._attempt(units.queue.take()))

    def announce_retry(self, unit: Unit, error: str | None) -> None:
        self._observer.retrying(unit, retry_line(unit.failures, unit.task.spec.policy, error))

    def _give_up(self, queue: Queue[Unit]) -> None:
        """After a stop, a unit that has a run going needs no slot to have it cancelled."""
        queue.end_all_delays()
        while queue.waiting:
            if queue.waiting[0].past in _UNDER_WAY and not queue.waiting[0].failures:
                self._routines.start(self._attempt(queue.take()))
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
                lease = yield TakeLease(unit)
            self._observer.unit_began(unit)
            for each in task.with_callers() if unit.past != Past.KEPT else []:
                each.has_worked = True
            if task.work.calls:
                outcome = yield from self._call(unit)
            else:
                # After a kill, this says which inputs the run was started with.
                record_unit(unit, self._history, Run(RUNNING))
                outcome = yield Try(unit)
        except Exception as error:
            outcome = Outcome(
                Run(FAILED if isinstance(error, SlotwiseError) else UNKNOWN, error=explained(error))
            )
        unit.run, unit.result, unit.stored = outcome
        if lease:
            yield ReturnLease(unit, lease)
        self._tasks[task].queue.free_a_slot()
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
        queue.delay(unit)
        self._routines.after(
            unit.task.spec.policy.retry_delay or RETRY_SECONDS, partial(queue.end_delay, unit)
        )

    def _finish(self, unit: Unit) -> None:
        units = self._tasks[unit.task]
        units.unfinished -= 1
        if not units.unfinished:
            self._routines.set(units.finished)
