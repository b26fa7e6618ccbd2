"""Running a pipeline for ticks that someone names: one with `--date`, or each of a range in a backfill."""

import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from contextvars import copy_context
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from itertools import islice
from typing import Any
from uuid import UUID

import httpx
from prefect import Flow
from prefect.client.orchestration import get_client
from prefect.client.schemas import FlowRun
from prefect.exceptions import Abort
from prefect.states import Cancelled

from slotwise.common.errors import UsageError
from slotwise.common.logs import logger
from slotwise.common.stop import Stop, Stopped, current_stop, sleep_unless_stopped, stopping
from slotwise.compat.signals import ignore_signals
from slotwise.engine.overview import Overview
from slotwise.engine.results import Refused, Run
from slotwise.engine.retry import cause
from slotwise.pipelines.runtime.resume import ask_to_resume, review
from slotwise.pipelines.schedule.dated_runs import create_run
from slotwise.pipelines.schedule.ticks import CONTINUE, CRASHED, FOLLOW, KEEP, Answer, Ticks, action_for
from slotwise.pipelines.schedule.timetable import Timetable
from slotwise.server.requests import patiently
from slotwise.server.restart import run_again, run_pending
from slotwise.state.ledger.task_records import CANCELLED, FAILED, NOT_STARTED, RUNNING, SUCCEEDED, Resume
from slotwise.state.outcomes import FORGOTTEN
from slotwise.state.tick import Tick

MOST_TICKS = 10_000
LONGEST_PAUSE = 5.0


@dataclass
class Row:
    """One tick of a backfill."""

    time: datetime
    action: str
    state: str = NOT_STARTED
    run: str | None = None
    seconds: float | None = None
    error: str | None = None

    def take(self, tick: Tick | None) -> None:
        """Go by what another run has done."""
        self.state, self.run, self.seconds = (
            (tick.state, tick.run, tick.seconds) if tick else (NOT_STARTED, None, None)
        )
        if self.state == FORGOTTEN:
            self.error = "It is too old for its outcome to be known. --rerun runs it."
        elif self.state != SUCCEEDED:
            self.error = (
                f"Its run is {self.state}. To see why: slotwise status {self.run}"
                if self.run
                else "It has not run."
            )


def ticks_between(schedule: Timetable, first: datetime, last: datetime) -> list[datetime]:
    ticks = list(islice(filter(schedule.includes, schedule.between(first, last)), MOST_TICKS + 1))
    if len(ticks) > MOST_TICKS:
        raise UsageError(f"That range has more than {MOST_TICKS:,} ticks.", "Backfill it in parts.")
    if not ticks:
        raise UsageError(
            "The schedule has no tick in that range.", "Check the dates, and the schedule's start and end."
        )
    return ticks


@dataclass
class Asker:
    """One command that asks for ticks with the same parameters, and runs in this process those that it gets."""

    flow: Flow[..., Any]
    ticks: Ticks
    schedule: Timetable
    given: Mapping[str, Any]
    rerun: bool
    since: datetime = field(default_factory=lambda: datetime.now(UTC))

    @cached_property
    def _flow_id(self) -> UUID:
        return patiently(lambda: self.ticks.client.create_flow_from_name(self.flow.name), current_stop())

    def new_run(self, labels: Mapping[str, str], moment: datetime | None) -> FlowRun:
        return create_run(
            self.ticks.client, self.flow, self._flow_id, self.given, self.schedule, labels, moment
        )

    def plan(self, times: Sequence[datetime]) -> list[Row]:
        known = self.ticks.between(times[0], times[-1])
        by_key, forgotten = (
            {tick.key: tick for tick in known},
            [tick for tick in known if tick.state == FORGOTTEN],
        )
        rows = []
        for moment in times:
            tick = by_key.get(self.ticks.tick(moment, self.given).key)
            tick = tick or next((each for each in forgotten if moment <= each.time), None)
            rows.append(row := Row(moment, action_for(tick, self.since, self.rerun)))
            if row.action == KEEP:
                row.take(tick)
        return rows

    def ask(self, moment: datetime) -> Answer:
        """A rerun waits here for a live run of the tick, because it cannot share that one's outcome."""
        wanted = self.ticks.tick(moment, self.given)
        while (answer := self.ticks.ask(wanted, self.since, self.rerun)).action == FOLLOW and self.rerun:
            self._follow(wanted)
        return answer

    def settle(self, moment: datetime, answer: Answer) -> Answer:
        """Follow other runs until the answer holds either the tick's lock or its outcome."""
        while answer.action == FOLLOW:
            tick = self._follow(self.ticks.tick(moment, self.given))
            # A run that was killed meanwhile, or an asker that gave up, leaves the tick to this one.
            has_ended = tick and tick.ended and tick.ended > self.since and tick.state != CRASHED
            answer = Answer(KEEP, tick) if has_ended else self.ask(moment)
        return answer

    def _follow(self, wanted: Tick) -> Tick | None:
        """Wait for the run that has the tick, and return how that ended."""
        pause, followed = 0.2, None
        while (tick := self.ticks.now(wanted)) and tick.state == RUNNING:
            if tick.run and tick.run != followed:
                followed = tick.run
                logger().warning(
                    "The run %s has the tick %s going, so this command follows it. To take it over: slotwise "
                    "resume %s. To stop it: slotwise cancel %s.",
                    followed,
                    f"{wanted.time.astimezone(self.schedule.zone):%Y-%m-%d %H:%M}",
                    followed,
                    followed,
                )
            sleep_unless_stopped(pause := min(1.3 * pause, LONGEST_PAUSE))
        return tick

    def run(self, moment: datetime, answer: Answer, row: Row | None = None) -> list[Run]:
        """Run or continue a tick whose lock the answer holds."""
        lock = answer.lock
        assert lock
        try:
            earlier = self.ticks.flow_run(answer.tick) if answer.action == CONTINUE else None
            flow_run = self._open(moment, earlier if earlier and earlier.start_time else None)
            self.ticks.confirm(lock.for_run(flow_run.id, is_deployed=False), None)
            if row:
                row.run = str(flow_run.id)
            return self._execute(flow_run)
        finally:
            # The run lets go of the lock itself, unless it never began. A successor's lock has another token.
            with suppress(httpx.HTTPError):
                if (left := self.ticks.locks.read(lock.name)) and left.token == lock.token:
                    self.ticks.locks.remove(left)

    def _open(self, moment: datetime, earlier: FlowRun | None) -> FlowRun:
        """A new run for the tick, or the earlier one with a request to resume it."""
        client, labels = self.ticks.client, self.ticks.environment.labels
        if not earlier:
            return self.new_run(labels, moment)
        overview = Overview(earlier)
        ask_to_resume(overview, Resume(), review(self.flow, overview, self.given, Resume()))
        client.update_flow_run_labels(overview.flow_run.id, dict(labels))
        return overview.flow_run

    def _execute(self, flow_run: FlowRun) -> list[Run]:
        run = run_again if flow_run.start_time else run_pending
        return run(self.flow, flow_run, dict(self.given))  # type: ignore[no-any-return]

    def backfill(self, rows: Sequence[Row], concurrency: int, show: Callable[[], None]) -> None:
        """Take the oldest tick whenever a slot is free. `show` is called after each end."""
        waiting = (row for row in rows if row.action != KEEP)
        running: set[Future[None]] = set()
        with ExitStack() as clean_up, ThreadPoolExecutor(concurrency) as threads, stopping() as stop:
            try:
                while True:
                    for row in islice(waiting, concurrency - len(running)):
                        # The ticks are asked for here, in order, so that `depends_on_past` finds the one before.
                        answer = self.ask(row.time)
                        running.add(threads.submit(copy_context().run, self._carry_out, row, answer, stop))
                    if not running:
                        return
                    ended, running = wait(running, 0.5, FIRST_COMPLETED)
                    for future in ended:
                        future.result()
                        show()
            except BaseException:
                clean_up.enter_context(ignore_signals())
                raise

    def _carry_out(self, row: Row, answer: Answer, stop: Stop) -> None:
        began, row.state = time.monotonic(), RUNNING
        try:
            if not (answer := self.settle(row.time, answer)).lock:
                return row.take(answer.tick)
            self.run(row.time, answer, row)
            row.state = SUCCEEDED
        except (Exception, Abort) as error:
            row.state = CANCELLED if stop.is_set() or isinstance(error, Abort | Stopped) else FAILED
            row.error = str(error) if isinstance(error, Refused) else cause(error)  # type: ignore[arg-type]
            if stop.is_set() and row.run:
                with get_client(sync_client=True) as client:
                    client.set_flow_run_state(
                        row.run, Cancelled(message="The backfill was stopped."), force=True
                    )
        row.seconds = time.monotonic() - began
        return None
