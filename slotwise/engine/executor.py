"""Carrying the scheduler's actions out, each on a thread, with the real clock."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from contextvars import copy_context
from queue import Empty, SimpleQueue
from typing import Any

from slotwise.common.stop import Stop, stop_with
from slotwise.compat.leases import is_for_a_lost_lease
from slotwise.compat.signals import ignore_signals
from slotwise.engine import actions as a
from slotwise.engine.fan_out import FanOutRun
from slotwise.engine.managed import ManagedRun
from slotwise.engine.pausing import Pausing
from slotwise.engine.results import Outcome, Run
from slotwise.engine.retry import retry_line
from slotwise.engine.scheduler import Scheduler
from slotwise.engine.superseded import follow_to_the_end
from slotwise.engine.targets import Targets
from slotwise.engine.timings import Durations, order_of_calls, taken
from slotwise.engine.units import Call, PipelineRun, TaskRun, Unit
from slotwise.engine.views import Views
from slotwise.server.cancellation import stopping_on_cancel
from slotwise.server.limit import SharedLimit
from slotwise.state.durations import remember
from slotwise.state.history import History

# A stop is noticed within this time, and so is Prefect's timeout of a flow, which reaches only running Python code.
TICK_SECONDS = 0.25
# The scheduler bounds the threads, by its slots.
MOST_THREADS = 1_000_000


class Executor:
    """`open_task` makes a task's target ready."""

    def __init__(
        self,
        run: ManagedRun,
        history: History,
        views: Views,
        open_task: Callable[[TaskRun, Targets], FanOutRun],
    ) -> None:
        self._run, self._history, self._views, self._open_task = run, history, views, open_task
        self._fan_outs: dict[TaskRun, FanOutRun] = {}
        self._targets = Targets()
        self._limits: dict[str, SharedLimit] = {}
        self._durations: dict[str, Durations] = {}
        self._replies: SimpleQueue[tuple[a.Action, Any]] = SimpleQueue()
        self._lock = threading.Lock()
        self._bug: BaseException | None = None
        self._pausing = Pausing(run, views.root)
        views.interruption = self._pausing.interruption

    def execute(self, call: Call, path: str, stop: Stop, *others: a.Observer) -> PipelineRun:
        """Run the plan to its end. On a signal or an error, it returns only once what was running is cancelled."""
        observer = a.all_of([self._views, *others])
        scheduler, over = Scheduler(call, path, self._history, stop, observer), threading.Event()
        # The scheduler has a thread of its own, so that no signal can interrupt it halfway through a change.
        thread = threading.Thread(
            target=copy_context().run, args=[self._schedule, scheduler, observer, over], name="scheduler"
        )
        with (
            ExitStack() as clean_up,
            stopping_on_cancel(stop, self._views.subflows),
            self._views.running(stop),
        ):
            try:
                thread.start()
                self._wait(over)
            except BaseException as error:
                clean_up.enter_context(ignore_signals())
                stop.set("Interrupted", error)
                if thread.ident:
                    over.wait()
                raise
        if self._bug:
            raise self._bug
        self._pausing.raise_if_stopped(scheduler.root)
        return scheduler.root

    def _wait(self, over: threading.Event) -> None:
        try:
            while not over.wait(TICK_SECONDS):
                pass
        except BaseException as error:
            if self._run.owner.has_lost_its_lease or not is_for_a_lost_lease(error, self._run.owner.root):
                raise
            self._run.owner.has_lost_its_lease = True
            self._views.root.warning(
                "The server has lost this run's lease, as in a restart. The run goes on."
            )
            self._wait(over)

    def _schedule(self, scheduler: Scheduler, observer: a.Observer, over: threading.Event) -> None:
        threads, ticked_at = ThreadPoolExecutor(MOST_THREADS, "slot"), 0.0
        try:
            while True:
                if is_paused := self._pausing.is_asked_for():
                    scheduler.pause()
                for action in scheduler.actions(now := time.monotonic()):
                    self._pausing.began(action)
                    threads.submit(copy_context().run, self._carry_out, action)
                if scheduler.is_done:
                    break
                if is_paused and self._pausing.is_idle and self._replies.empty():
                    self._pausing.stop(scheduler.root.stop)
                if now > ticked_at + TICK_SECONDS:
                    ticked_at = now
                    observer.tick()
                    for each in list(self._fan_outs.values()):
                        each.loop.cancel_stalled()
                with suppress(Empty):
                    scheduler.report(
                        *self._replies.get(timeout=max(0, min(TICK_SECONDS, scheduler.wake_at - now)))
                    )
                    while True:
                        scheduler.report(*self._replies.get_nowait())
        except BaseException as error:
            self._bug = error
            scheduler.root.stop.set("Interrupted", error)
        finally:
            threads.shutdown()
            with suppress(Exception):
                self._targets.close()
            over.set()

    def _carry_out(self, action: a.Action) -> None:
        try:
            reply = self._reply_to(action)
        except BaseException as error:
            reply = error if isinstance(error, Exception) else RuntimeError(repr(error))
        self._replies.put((action, reply))
        self._pausing.ended(action)

    def _reply_to(self, action: a.Action) -> Any:
        if isinstance(action, a.Follow):
            self._views.root.enter()
            # Under someone's own flow, the fan-outs that belong to no task are that flow's.
            is_ours = action.path or len(self._run.lineage) == 1
            return follow_to_the_end(self._run.owner, action.path, action.stop) if is_ours else None
        unit = action.unit if isinstance(action, a.Try | a.TakeLease | a.ReturnLease) else None
        task: TaskRun = unit.task if unit else action.task  # type: ignore[union-attr]
        self._views.of(task, unit).enter()
        stop_with(task.stop)
        match action:
            case a.ListItems():
                return task.pipeline.call.work(task.spec, action.scope)
            case a.AwaitPast():
                return task.pipeline.call.wait_for_past(task.spec)
            case a.Open():
                return self._open(task)
            case a.TakeLease():
                return self._limit(task).take(task.stop, action.priority)
            case a.ReturnLease():
                return self._limit(task).give_back(action.lease)
            case a.Try():
                return self._fan_outs[task].attempt(
                    action.unit, lambda run: self._retry_a_part(action.unit, run)
                )
            case a.Close():
                return self._close(task, action)

    def _open(self, task: TaskRun) -> a.Opened:
        if task.spec.policy.limit:
            self._limit(task)
        if task.work.calls or not task.work.adapter:
            return a.Opened(order_of_calls(task))
        self._fan_outs[task] = self._open_task(task, self._targets)
        task.work.relays_output = self._fan_outs[task].adapter.relays_output
        return self._fan_outs[task].opened

    def _limit(self, task: TaskRun) -> SharedLimit:
        name = str(task.spec.policy.limit)
        with self._lock:
            if name not in self._limits:
                self._limits[name] = SharedLimit(name, self._run.owner.root, self._run.stop)
        return self._limits[name]

    def _retry_a_part(self, unit: Unit, run: Run) -> bool:
        """With no delay to wait for, a failed statement is sent again in its session, which may hold temporary data."""
        policy = unit.task.spec.policy
        if policy.retry_delay or unit.failures >= policy.retries or not unit.take_retry():
            return False
        self._views.retrying(unit, retry_line(unit.failures, policy, run.error))
        return True

    def _close(self, task: TaskRun, action: a.Close) -> dict[int, Outcome]:
        fan_out = self._fan_outs.pop(task, None)
        self._targets.close(task)
        outcomes = fan_out.close(action.kept, self._history.request.keep_changed) if fan_out else {}
        runs = [outcomes.get(unit.position, unit).run for unit in task.units]
        for target, durations in taken(task, fan_out.adapter.target if fan_out else None, runs):
            self._remember(target, durations)
        return outcomes

    def _remember(self, target: str, durations: Durations) -> None:
        """The durations that gather for a target while the server is busy are saved in one go."""

        def save() -> None:
            with self._lock:
                gathered = self._durations.pop(target, [])
            remember(target, gathered)

        with self._lock:
            self._durations.setdefault(target, []).extend(durations)
        self._views.root.background.later(save)
