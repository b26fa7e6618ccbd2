"""Running a list of items on a service: the slots, the ledger and the loop put together."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from typing import Any

from slotwise.common.errors import SlotwiseError
from slotwise.common.logs import logger
from slotwise.common.stop import Stop, stopping
from slotwise.compat.flow_runs import is_started_by_a_worker
from slotwise.compat.signals import ignore_signals
from slotwise.engine.caller import Caller, Outputs, called_by, caller
from slotwise.engine.cancel import at_once, log_failed_cancels
from slotwise.engine.continuing import Continuation, record_fan_out
from slotwise.engine.identity import Names
from slotwise.engine.loop import STALLED_SECONDS, UNKNOWN, Loop
from slotwise.engine.managed import current_run
from slotwise.engine.mapping import fill_slots
from slotwise.engine.options import RunOptions
from slotwise.engine.order import Order
from slotwise.engine.pool import every, pool
from slotwise.engine.results import Run, RunsFailed
from slotwise.engine.retry import cause, retry_transient
from slotwise.engine.superseded import OldItems
from slotwise.engine.task_runs import OwnTaskRuns, SharedTaskRun, named_task
from slotwise.engine.work import WorkItem, gather, load
from slotwise.server.limit import SharedLimit
from slotwise.service import Adapter, Parameters, Phase
from slotwise.state.durations import MOST_REMEMBERED, estimate, remember
from slotwise.state.ledger.attempts import MOST_ERROR_CHARACTERS, Ledger

# What a slot does with one item. Work in several parts calls `loop.run(f"{entry}-PART", ...)` for each.
Steps = Callable[[Loop, str, Parameters], Run]

MOST_ERRORS_SHOWN = 20
MOST_OWN_TASK_RUNS = 50
READS_AT_ONCE = 8
# For the task run that items share, and for one that shows a failed item.
SPARE_THREADS = 2


def run_items(adapter: Adapter, options: RunOptions, steps: Steps | None = None) -> list[Run] | Order:
    """Check everything, then run each item once. Returns the runs in the items' order, or raises RunsFailed.

    `steps` does its own retrying, up to `retries_in_slot`.
    """
    run, given = current_run(), load(options.items, options.encoding)
    with stopping(options.timeout) as stop, Names(run.lineage) as names:
        at_most = min(options.concurrency, len(given.items) or 1) if given else 1
        retry_transient(lambda: adapter.check(at_most), stop)
        works, limit = gather(adapter, options, given), SharedLimit(options.limit)
        if caller().in_order:
            sizes: list[float | None] = [None] * len(works)
        elif options.weight:
            sizes = [work.weight for work in works]
        else:
            sizes = estimate(adapter.target, [work.history(options.key) for work in works], options.key)
        plan = Order([work.label for work in works], sizes, options.concurrency, options.weight)
        if options.plan:
            logger().info("%s", plan.prediction)
            return plan

        standing = record_fan_out(run, names, adapter, works, options.param or {}, options.resume)
        if len(works) != 1 and not caller().in_order:
            logger().info("%s", plan.prediction)
        # Leaving the pool waits for the slots to cancel their runs, and `cancel_stalled` must go on until then.
        with ExitStack() as background, pool(options.concurrency + SPARE_THREADS) as (runner, pool_stop):
            if len(run.lineage) == 1 and is_started_by_a_worker(run.owner.root.id):
                background.enter_context(called_by(Caller(Outputs.UNUSED)))
            can_wait = adapter.idempotent or adapter.finds_by_key
            ledger = Ledger(run.owner.writer, standing.fan_out, pool_stop, run.owner.hands_over, can_wait)
            loop = Loop(adapter, ledger, pool_stop, options.poll, 0 if steps else retries_in_slot(options))
            old_items = OldItems(run.owner, pool_stop, options.poll, {standing.fan_out.scope: loop})
            background.enter_context(every(STALLED_SECONDS, loop.cancel_stalled))
            later = options.retries - retries_in_slot(options)
            runs = _Batch(loop, old_items, limit, steps or Loop.run, works, standing, later).run(runner, plan)
        done = [position for position, each in enumerate(runs) if each.succeeded]
        durations = [(works[i].history(options.key), runs[i].duration or 0) for i in done[-MOST_REMEMBERED:]]
        remember(adapter.target, durations)
        if len(done) < len(runs):
            raise _failure(adapter, works, runs, pool_stop)
    return runs


def retries_in_slot(options: RunOptions) -> int:
    """A retry that has a delay is made later, so that the slot takes another item meanwhile."""
    return 0 if caller().retry_delay and not caller().in_order else options.retries


class _Batch:
    """Items go by their position. The removed items that still run have the positions after the listed ones."""

    def __init__(
        self,
        loop: Loop,
        old_items: OldItems,
        limit: SharedLimit,
        steps: Steps,
        works: list[WorkItem],
        standing: Continuation,
        delayed_retries: int,
    ) -> None:
        self._loop, self._old_items, self._limit, self._steps = loop, old_items, limit, steps
        self._works, self._standing = works, standing
        self._runs: dict[int, Run] = {}
        self._given_a_slot: set[int] = set()
        self._delayed_retries, self._failures = delayed_retries, Counter[int]()

    def run(self, runner: Any, plan: Order) -> list[Run]:
        standing, listed = self._standing, len(self._works)
        removed = range(listed, listed + len(standing.removed))
        inherited = {*standing.running, *standing.old_copies, *removed}
        # What is running already takes the first slots, so that it counts against the limit.
        waiting = (position for position in [*plan.order, *removed] if position not in standing.succeeded)
        order = sorted(waiting, key=lambda position: position not in inherited)
        labels = [*plan.labels, *(f"{old.item.label or old.item.name} (removed)" for old in standing.removed)]
        plan = replace(plan, labels=labels, sizes=[*plan.sizes, *[None] * len(removed)])
        try:
            with self._task_runs(runner, plan, len(order)) as task_runs:
                fill_slots(task_runs.start, self._loop.stop, plan, order, self._retry_delay)
        except BaseException as error:
            self._loop.stop.set("Interrupted", error)
            raise
        finally:
            # A stop can come before an inherited run has had its turn at a slot.
            with ignore_signals():
                at_once(self._abandon, inherited - self._given_a_slot)
        kept = sorted(standing.succeeded)
        at_once(
            lambda part: list(map(self._settle, kept[part::READS_AT_ONCE])),
            range(min(len(kept), READS_AT_ONCE)),
        )
        self._loop.ledger.flush()
        unstarted = Run(Phase.NOT_STARTED.value)
        return [replace(self._runs.pop(i, unstarted), item=work.item) for i, work in enumerate(self._works)]

    def _task_runs(
        self, runner: Any, plan: Order, items: int
    ) -> AbstractContextManager[OwnTaskRuns | SharedTaskRun]:
        adapter = self._loop.adapter
        if items > MOST_OWN_TASK_RUNS and not adapter.relays_output:
            return SharedTaskRun(runner, adapter.kind, self._in_slot, plan.labels, plan.slots)
        task = named_task(adapter.kind, self._in_slot, lambda parameters: plan.labels[parameters["position"]])
        return nullcontext(OwnTaskRuns(runner, task, lambda position: {"position": position}))

    def _in_slot(self, position: int) -> None:
        self._given_a_slot.add(position)
        with self._loop.caller.shared_slot(self._loop.stop), self._limit.share(self._loop.stop):
            run = self._settle(position)
        if not run.succeeded:
            raise SlotwiseError(_account(run))

    def _retry_delay(self, position: int) -> float | None:
        run = self._runs.get(position)
        self._failures[position] += 1
        is_wanted = run and run.state == Phase.FAILED and self._failures[position] <= self._delayed_retries
        if not (run and is_wanted) or self._loop.stop.is_set():
            return None
        self._loop.caller.announce_retry(self._failures[position], self._delayed_retries, run.error)
        return self._loop.caller.retry_delay

    def _settle(self, position: int) -> Run:
        if position >= len(self._works):
            return self._follow_removed(position)
        name = self._standing.items[position].name
        try:
            run = self._old_copy(position) or self._steps(self._loop, name, self._works[position].parameters)
        except SlotwiseError as error:
            run = Run(Phase.FAILED.value, error=str(error))
        except Exception as error:
            self._runs[position] = Run(UNKNOWN, error=cause(error))
            raise
        self._runs[position] = run
        last = self._loop.ledger.latest(name)
        if not (last and last.end and last.end["phase"] == run.state):
            outcome = {
                "state": run.state,
                "id": run.id,
                "duration": run.duration,
                "url": run.url,
                "error": run.error and run.error[:MOST_ERROR_CHARACTERS],
            }
            self._loop.ledger.item_ended(name, outcome)
        return run

    def _old_copy(self, position: int) -> Run | None:
        """Wait for the item's copies from before an edit. Returns the outcome of one that settles the item."""
        runs = [self._old_items.follow(copy) for copy in self._standing.old_copies.get(position, ())]
        if position in self._standing.running:
            return None
        return next((run for run in runs if run.succeeded or run.state == UNKNOWN), None)

    def _follow_removed(self, position: int) -> Run:
        old = self._standing.removed[position - len(self._works)]
        run = self._old_items.follow(old)
        level = logger().info if run.succeeded else logger().warning
        level("The removed item %s has ended: %s", old.item.label or old.item.name, _account(run))
        return run

    def _abandon(self, position: int) -> None:
        if position >= len(self._works):
            self._follow_removed(position)
            return
        name = self._standing.items[position].name
        runs = [self._old_items.follow(copy) for copy in self._standing.old_copies.get(position, ())]
        for record in self._loop.ledger.unfinished(name):
            run = self._loop.abandon(record)
            # The success of one part of an item is not the item's success.
            runs += [run] if record.entry == name or not run.succeeded else []
        if not self._loop.ledger.is_left_to_another_process():
            log_failed_cancels(runs)
        if runs:
            self._runs[position] = runs[-1]


def _account(run: Run) -> str:
    return "\n  ".join(filter(None, [run.error or run.state, run.url]))


def _failure(adapter: Adapter, works: Sequence[WorkItem], runs: Sequence[Run], stop: Stop) -> RunsFailed:
    states = ", ".join(f"{number:,} {state}" for state, number in Counter(run.state for run in runs).items())
    lines = [f"{stop.reason + '. ' if stop.reason else ''}{adapter.target}: {states}."]
    faults = [
        f"{work.label}: {_account(run)}" if work.item else _account(run)
        for work, run in zip(works, runs, strict=True)
        if run.error or (run.state == Phase.CANCELLED and not stop.is_set())
    ]
    lines += faults[:MOST_ERRORS_SHOWN]
    if len(faults) > MOST_ERRORS_SHOWN:
        lines.append(f"`slotwise status` lists the other {len(faults) - MOST_ERRORS_SHOWN:,}.")
    failure = RunsFailed("\n".join(lines))
    failure.runs = runs
    return failure
