"""Watching one command: noting each task's Turn for the model, and checking what must hold at every moment."""

import math
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field

from slotwise.engine.actions import Observer
from slotwise.engine.units import Past
from tests.model.histories import SKIPPED, UPSTREAM_FAILED, Disagreement, Task, Turn, address_of

# How long after its moment something may happen, because it waits for a poll or for a cancel to be confirmed.
LATE_SECONDS = 1.5


@dataclass(eq=False)
class Watched:
    """A task of the engine, with the drawn task that it stands for."""

    task: Task
    address: str
    # The address of each pipeline around it that has `max_active_tasks`, with that number.
    shared_limits: dict
    turn: Turn = field(default_factory=lambda: Turn(is_killed=True))
    # The units that wait for a slot, with the time from which each may have one, and those that have a slot.
    waiting: dict = field(default_factory=dict)
    active: set = field(default_factory=set)
    first_queued: float | None = None
    # Whether it was stopped at an earlier moment. A start that is on its way at the stop still arrives.
    was_stopped: bool = False

    @property
    def slots(self):
        if self.task.kind == "steps" and not self.task.sequential:
            return math.inf
        return 1 if self.task.sequential or self.task.is_step else self.task.concurrency or 1

    @property
    def limits(self):
        return {} if self.task.kind in ("wait", "pipeline", "steps") else self.shared_limits

    @property
    def step(self):
        """What is the same for this step of every item."""
        return self.task.is_step and (self.address.partition("[")[0], self.task.name)


def key_of(unit):
    """The item as the model knows it."""
    return unit.item.values.get("name") if unit.task.has_items else None, int(unit.key.rpartition("x")[2])


def require(holds, otherwise):
    if not holds:
        raise Disagreement(otherwise)


class Watcher(Observer):
    """`when_stored` calls a function once all that the run has written so far is stored, which a kill prevents."""

    def __init__(self, pipeline, service, when_stored):
        self._pipeline, self._service, self._when_stored = pipeline, service, when_stored
        self.turns, self.tasks, self._open, self._pipelines = defaultdict(deque), {}, {}, {}
        self.jobs = []

    @property
    def _now(self):
        return self._service.clock.seconds

    def address(self, unit):
        return address_of(self.tasks[unit.task].address, key_of(unit))

    def pipeline_began(self, pipeline):
        drawn, prefix, limits = self._pipeline, "", {}
        if pipeline.caller:
            caller = self.tasks[pipeline.caller.task]
            drawn, prefix, limits = (
                caller.task.calls,
                f"{self.address(pipeline.caller)}/",
                caller.shared_limits,
            )
        if drawn.is_of_steps:
            limits = {**limits, f"{caller.address}[": caller.task.concurrency or math.inf}
        if drawn.max_active_tasks:
            limits = {**limits, prefix: drawn.max_active_tasks}
        self._pipelines[prefix] = drawn
        for task in drawn.tasks:
            watched = self.tasks[pipeline.tasks[task.name]] = Watched(task, prefix + task.name, limits)
            watched.turn.is_too_late = pipeline.stop.is_set()
            self.turns[watched.address].append(watched.turn)

    def began_anew(self, name):
        watched = next(each for task, each in reversed(self.tasks.items()) if task.name == name)
        turn = watched.turn

        def note():
            turn.fresh_starts += 1
            turn.ended.clear()
            if not watched.task.calls:
                turn.attempts.clear()

        self._when_stored(note)

    def task_began(self, task):
        self._when_stored(lambda: setattr(self.tasks[task].turn, "has_begun", True))

    def units_queued(self, task, order, units):
        watched = self._open[task] = self.tasks[task]
        is_again = watched.first_queued is not None
        watched.first_queued = watched.first_queued if is_again else self._now
        watched.waiting = dict.fromkeys(units, self._now + (watched.task.retry_delay or 1) * is_again)
        self._when_stored(lambda: setattr(watched.turn, "is_queued", True))

    def unit_began(self, unit):
        watched = self.tasks[unit.task]
        ready_at = watched.waiting.pop(unit)
        watched.active.add(unit)
        if unit.past == Past.REMOVED:
            return
        if not unit.task.stop.is_set():
            require(ready_at <= self._now + 1e-6, f"{self.address(unit)} did not wait for its retry.")
        if watched.task.sequential and unit.past != Past.RUNNING:
            before = [each for each in watched.waiting if each.position < unit.position]
            require(not before, f"{self.address(unit)} began out of its order.")
        self._when_stored(lambda: watched.turn.attempts.update([key_of(unit)]))

    def unit_ended(self, unit, is_retried):
        watched = self.tasks[unit.task]
        watched.active.remove(unit)
        if is_retried:
            watched.waiting[unit] = self._now + (watched.task.retry_delay or 1)

    def unit_recorded(self, path, key):
        task = next(each for each in reversed(self.tasks) if each.path == path)
        turn, unit = self.tasks[task].turn, next(each for each in task.units if each.key == key)
        # Before its items are queued, a task only records anew what it keeps.
        if task in self._open:
            self._when_stored(lambda: turn.ended.add(key_of(unit)))

    def task_ended(self, task):
        watched, is_stopped = self.tasks[task], task.pipeline.stop.is_set()
        self._open.pop(task, None)
        is_timed_out = task.stop.is_set() and not is_stopped
        seconds, timeout = self._now - (watched.first_queued or self._now), watched.task.timeout
        require(not is_timed_out or timeout, f"{watched.address} timed out with no timeout.")
        require(not timeout or seconds <= timeout + LATE_SECONDS, f"{watched.address} outlasted its timeout.")
        require(not is_timed_out or seconds >= timeout - LATE_SECONDS, f"{watched.address} timed out early.")
        for other in task.pipeline.tasks.values():
            if task in other.needs:
                self.tasks[other].turn.is_too_late = is_stopped
        state = UPSTREAM_FAILED if task.end.state == SKIPPED and not task.end.passed else task.end.state
        changes = {"state": state, "is_killed": False, "is_stopped": is_stopped, "is_timed_out": is_timed_out}
        self._when_stored(lambda: vars(watched.turn).update(changes))

    def job_begins(self, job, unit):
        watched, running = self.tasks[unit.task], self._service.running()
        require(not watched.was_stopped, f"{job.address} was started after a stop.")
        require(
            all(each.address != job.address for each in running), f"{job.address} runs beside its own copy."
        )
        for task in unit.task.with_callers():
            self._check_neighbours(job, self.tasks[task], running)
        for prefix, most in watched.limits.items():
            others = [each for each in running if each.address.startswith(prefix) and each.takes_a_slot]
            require(
                len(others) < most, f"{job.address} passes the max_active_tasks of {prefix or 'the run'}."
            )
        if watched.step and watched.task.concurrency:
            same = [
                e
                for e in running
                if (e.address.partition("[")[0], e.address.partition("/")[2]) == watched.step
            ]
            require(len(same) < watched.task.concurrency, f"{job.address} passes its step's concurrency.")
        job.takes_a_slot = watched.task.kind != "wait"
        watched.turn.jobs[key_of(unit)].append(job)
        self.jobs.append((job, unit))

    def _check_neighbours(self, job, watched, running):
        """`watched` is the job's task, or one that calls it."""
        prefix = watched.address.removesuffix(watched.task.name)
        beside = {
            each.address.removeprefix(prefix).partition("/")[0]
            for each in [job, *running]
            if each.address.startswith(prefix)
        }
        items = Counter(each.partition("[")[0] for each in beside)
        require(items[watched.task.name] <= watched.slots, f"{job.address} passes a concurrency.")
        later = len(items) > 1 and self._pipelines[prefix].dependents(watched.task.name) & items.keys()
        require(not later, f"{job.address} runs beside {later}, which depends on it.")

    def job_is_cancelled(self, job):
        for task, watched in self.tasks.items():
            is_own = job.address.startswith(watched.address) and not task.ended.is_set
            limit = watched.task.try_timeout
            is_overdue = limit and self._now >= job.since + limit - LATE_SECONDS
            is_around = job.address.startswith(watched.address.removesuffix(watched.task.name))
            if (is_own and (task.stop.is_set() or is_overdue)) or (is_around and task.pipeline.stop.is_set()):
                return
        raise Disagreement(f"{job.address} was cancelled for no reason.")

    def time_passes(self, is_opening):
        """Nothing more happens at this moment. `is_opening` says that a task may yet find that it has jobs going."""
        for task, watched in self._open.items():
            watched.was_stopped = task.stop.is_set()
            due = [unit for unit, ready_at in watched.waiting.items() if ready_at <= self._now]
            is_held_up = watched.task.sequential and len(due) < len(watched.waiting)
            if due and not (is_held_up or is_opening or watched.was_stopped):
                require(not self._has_room(watched), f"{watched.address} leaves a slot idle.")
        for job, unit in self.jobs:
            limit = self.tasks[unit.task].task.try_timeout
            if limit and job.start + limit + LATE_SECONDS < self._now < job.end:
                raise Disagreement(f"{job.address} outlasted its try_timeout.")

    def _has_room(self, watched):
        if watched.task.kind == "steps" and not watched.task.sequential:
            # An item is let in whenever no other waits for its first step.
            first = (watched.address, watched.task.calls.tasks[0].name)
            return not any(
                each.step == first and not task.ended.is_set and not each.active
                for task, each in self.tasks.items()
            )
        same = sum(len(each.active) for each in self._open.values() if each.step == watched.step)
        if watched.step and same >= (watched.task.concurrency or math.inf):
            return False
        return len(watched.active) < watched.slots and all(
            sum(len(each.active) for each in self._open.values() if prefix in each.limits) < most
            for prefix, most in watched.limits.items()
        )
