"""A backfill: one run for each tick of a range of dates, in this process."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from contextvars import copy_context
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Any

from prefect import Flow
from prefect.client.orchestration import get_client
from prefect.client.schemas import FlowRun
from prefect.exceptions import Abort
from prefect.states import Cancelled

from slotwise.common.errors import UsageError
from slotwise.common.stop import Stop, stopping
from slotwise.compat.signals import ignore_signals
from slotwise.engine.overview import Overview
from slotwise.engine.results import Refused
from slotwise.engine.retry import cause
from slotwise.pipelines.runtime.resume import ask_to_resume, review
from slotwise.pipelines.schedule.dated_runs import create_run, defaults_of, root_runs_between, time_of
from slotwise.pipelines.schedule.timetable import Timetable
from slotwise.server.restart import run_again
from slotwise.state.ledger.task_records import Resume

MOST_TICKS = 10_000
RUN, CONTINUE, KEEP, LEAVE = "run", "continue", "keep", "leave running"


@dataclass
class Tick:
    time: datetime
    action: str
    flow_run: FlowRun | None = None
    # How many runs it had when the backfill began.
    earlier_runs: int = 0
    state: str = "NotStarted"
    seconds: float | None = None
    error: str | None = None


def ticks_between(schedule: Timetable, first: datetime, last: datetime) -> list[datetime]:
    ticks = list(islice(filter(schedule.includes, schedule.between(first, last)), MOST_TICKS + 1))
    if len(ticks) > MOST_TICKS:
        raise UsageError(f"That range has more than {MOST_TICKS:,} ticks.", "Backfill it in parts.")
    if not ticks:
        raise UsageError(
            "The schedule has no tick in that range.", "Check the dates, and the schedule's start and end."
        )
    return ticks


def plan(
    flow: Flow[..., Any], given: Mapping[str, Any], times: Sequence[datetime], rerun: bool
) -> list[Tick]:
    """Each tick goes by its newest run."""
    runs: defaultdict[datetime, list[FlowRun]] = defaultdict(list)
    with get_client(sync_client=True) as client:
        for run in root_runs_between(client, flow.name, given, defaults_of(flow), times[0], times[-1]):
            runs[time_of(run)].append(run)

    def planned(moment: datetime) -> Tick:
        newest = max(runs[moment], key=lambda run: str(run.created), default=None)
        if not (newest and newest.state):
            return Tick(moment, RUN)
        if newest.state.is_running() and Overview(newest).is_live:
            return Tick(moment, LEAVE, newest, state="Running", error="Another process is running it.")
        if newest.state.is_completed() and not rerun:
            return Tick(
                moment, KEEP, newest, state="Succeeded", seconds=newest.total_run_time.total_seconds()
            )
        # A run that was killed may have remote work going, so it is continued even on a rerun.
        if rerun and newest.state.is_final() and not newest.state.is_crashed():
            return Tick(moment, RUN, earlier_runs=len(runs[moment]))
        return Tick(moment, CONTINUE if newest.start_time else RUN, newest)

    return list(map(planned, times))


def carry_out(
    flow: Flow[..., Any],
    given: Mapping[str, Any],
    schedule: Timetable,
    ticks: Sequence[Tick],
    concurrency: int,
    show: Callable[[], None],
) -> None:
    """Start the oldest tick whenever a slot is free. `show` is called after each end."""
    waiting: Iterator[Tick] = (tick for tick in ticks if tick.action in (RUN, CONTINUE))
    running: set[Future[None]] = set()
    with ExitStack() as clean_up, ThreadPoolExecutor(concurrency) as threads, stopping() as stop:
        try:
            while True:
                for tick in islice(waiting, concurrency - len(running)):
                    # The run is made here, in order, so that `depends_on_past` finds the one before it.
                    with get_client(sync_client=True) as client:
                        tick.flow_run = tick.flow_run or create_run(
                            client, flow, given, schedule, tick.time, tick.earlier_runs
                        )
                    running.add(threads.submit(copy_context().run, _run, flow, given, tick, stop))
                if not running:
                    return
                ended, running = wait(running, 0.5, FIRST_COMPLETED)
                for future in ended:
                    future.result()
                    show()
        except BaseException:
            clean_up.enter_context(ignore_signals())
            raise


def _run(flow: Flow[..., Any], given: Mapping[str, Any], tick: Tick, stop: Stop) -> None:
    assert tick.flow_run
    began, tick.state = time.monotonic(), "Running"
    try:
        if tick.action == CONTINUE:
            overview = Overview(tick.flow_run)
            ask_to_resume(overview, Resume(), review(flow, overview, given, Resume()))
        run_again(flow, tick.flow_run, dict(given))
        tick.state = "Succeeded"
    except (Exception, Abort) as error:
        tick.state = "Cancelled" if stop.is_set() or isinstance(error, Abort) else "Failed"
        tick.error = str(error) if isinstance(error, Refused) else cause(error)  # type: ignore[arg-type]
        if stop.is_set():
            with get_client(sync_client=True) as client:
                client.set_flow_run_state(
                    tick.flow_run.id, Cancelled(message="The backfill was stopped."), force=True
                )
    tick.seconds = time.monotonic() - began
