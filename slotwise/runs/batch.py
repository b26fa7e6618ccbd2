"""Running a list of items on a service: the fan-out, the ledger and the loop put together."""

from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from prefect import Task
from prefect.cache_policies import NO_CACHE

from slotwise.common.digest import digest
from slotwise.common.errors import SlotwiseError
from slotwise.common.logs import logger
from slotwise.common.text import count
from slotwise.compat.signals import ignore_signals
from slotwise.runs.cancel import abandon_all
from slotwise.runs.identity import entries, find_home, target_key
from slotwise.runs.items import load_items
from slotwise.runs.ledger import AttemptRecord, Ledger
from slotwise.runs.limit import SharedLimit
from slotwise.runs.loop import STALLED_SECONDS, UNKNOWN, Loop
from slotwise.runs.options import RunOptions
from slotwise.runs.results import Run, RunsFailed
from slotwise.runs.retry import cause, retry_transient
from slotwise.runs.store import RecordStore
from slotwise.runs.work import WorkItem, gather
from slotwise.service import Adapter, Parameters, Phase
from slotwise.slots.fanout import fill_slots
from slotwise.slots.history import recall, remember
from slotwise.slots.lineage import current_flow_run, lineage
from slotwise.slots.plan import Plan
from slotwise.slots.pool import every, pool
from slotwise.slots.stop import Stop, stopping

# What a slot does with one item. Work in several parts calls `loop.run(f"{entry}-PART", ...)` for each.
Steps = Callable[[Loop, str, Parameters], Run]

MOST_ERRORS_SHOWN = 20


def run_items(service: Adapter, options: RunOptions, steps: Steps = Loop.run) -> list[Run] | Plan:
    """Check everything, then run each item once. Returns the runs in the items' order, or raises RunsFailed."""
    loaded = None if options.items is None else load_items(options.items)
    with stopping(options.timeout) as stop:
        retry_transient(lambda: service.check(min(options.concurrency, len(loaded) if loaded else 1)), stop)
        works = gather(service, options.param or {}, loaded, options.weight)
        limit = SharedLimit(options.limit)
        remembered = {} if options.weight else recall(service.target)
        sizes = [remembered.get(work.history, work.weight) for work in works]
        plan = Plan([work.label for work in works], sizes, options.concurrency, options.weight)
        if len(works) != 1 or options.plan:
            logger().info("%s", plan.prediction)
        if options.plan:
            return plan

        flow_runs = lineage(current_flow_run().id)
        digests = [digest(work.parameters) for work in works]
        home = find_home(flow_runs, service, digests, options.resume)
        target = target_key(flow_runs, service)
        with entries(flow_runs, target, digests) as names:
            # The chore outlasts the pool, which waits for the slots to cancel their runs.
            with ExitStack() as chores, pool(options.concurrency) as (runner, halt):
                ledger = Ledger(RecordStore(home, halt), target)
                loop = Loop(service, ledger, halt, options.poll, options.retries)
                chores.enter_context(every(STALLED_SECONDS, loop.cancel_stalled))
                runs = _Batch(loop, limit, steps, works, names).run(runner, plan)
            done = [(work, run) for work, run in zip(works, runs, strict=True) if run.succeeded]
            remember(service.target, {work.history: run.duration or 0 for work, run in done})
            if len(done) < len(runs):
                raise _failure(service, works, runs, halt)
    return runs


class _Batch:
    def __init__(
        self, loop: Loop, limit: SharedLimit, steps: Steps, works: list[WorkItem], names: list[str]
    ) -> None:
        self._loop, self._limit, self._steps, self._works, self._names = loop, limit, steps, works, names
        self._runs: dict[int, Run] = {}
        self._taken: set[str] = set()

    def run(self, runner: Any, plan: Plan) -> list[Run]:
        ledger, names = self._loop.ledger, self._names
        kept = {i for i, name in enumerate(names) if (last := ledger.latest(name)) and last.succeeded}
        ours = set(names)
        left = [record for record in ledger.unfinished() if _item(record.entry) in ours]
        running = {_item(record.entry) for record in left}
        if kept or running:
            logger().info(
                "Keeping %s that succeeded, and re-attaching to %d.", count(len(kept), "run"), len(running)
            )
        # What is running already takes the first slots, so that it counts against the limit.
        order = sorted((i for i in plan.order if i not in kept), key=lambda i: names[i] not in running)
        task = Task(
            self._in_slot,
            name=self._loop.service.kind,
            task_run_name=lambda parameters: plan.labels[parameters["index"]],  # type: ignore[arg-type, misc]
            cache_policy=NO_CACHE,
            persist_result=False,
            retries=0,
        )
        try:
            fill_slots(runner, self._loop.stop, task, lambda index: {"index": index}, plan, order)
        finally:
            # A stop can come before an inherited run has had its turn at a slot.
            if waiting := [record for record in left if _item(record.entry) not in self._taken]:
                self._abandon(waiting)
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(self._settle, kept))
        unstarted = Run(Phase.NOT_STARTED.value)
        return [replace(self._runs.get(i, unstarted), item=work.item) for i, work in enumerate(self._works)]

    def _abandon(self, records: list[AttemptRecord]) -> None:
        with ignore_signals():
            self._loop.stop.set("Interrupted")
            runs = abandon_all(self._loop, records)
        for record, run in zip(records, runs, strict=True):
            if run.state == UNKNOWN:
                logger().error("%s", run.error)
            # The success of one part is not its item's.
            if record.entry in self._names or not run.succeeded:
                self._runs[self._names.index(_item(record.entry))] = run

    def _in_slot(self, index: int) -> None:
        self._taken.add(self._names[index])
        with self._limit.share(self._loop.stop):
            run = self._settle(index)
        if not run.succeeded:
            raise SlotwiseError(_account(run))

    def _settle(self, index: int) -> Run:
        try:
            self._runs[index] = self._steps(self._loop, self._names[index], self._works[index].parameters)
        except SlotwiseError as error:
            self._runs[index] = Run(Phase.FAILED.value, error=str(error))
        except Exception as error:
            self._runs[index] = Run(UNKNOWN, error=cause(error))
            raise
        return self._runs[index]


def _item(entry: str) -> str:
    return entry.partition("-")[0]


def _account(run: Run) -> str:
    return "\n  ".join(filter(None, [run.error or run.state, run.url]))


def _failure(service: Adapter, works: Sequence[WorkItem], runs: Sequence[Run], stop: Stop) -> RunsFailed:
    states = ", ".join(f"{number:,} {state}" for state, number in Counter(run.state for run in runs).items())
    lines = [f"{stop.reason + '. ' if stop.reason else ''}{service.target}: {states}."]
    faults = [
        f"{work.label}: {_account(run)}" if work.item else _account(run)
        for work, run in zip(works, runs, strict=True)
        if run.error or (run.state == Phase.CANCELLED and not stop.is_set())
    ]
    lines += faults[:MOST_ERRORS_SHOWN]
    if len(faults) > MOST_ERRORS_SHOWN:
        lines.append(f"The log has the other {len(faults) - MOST_ERRORS_SHOWN:,}.")
    failure = RunsFailed(
        "\n".join(lines), "A retry of the flow run, or --resume, runs only what did not succeed."
    )
    failure.runs = runs
    return failure
