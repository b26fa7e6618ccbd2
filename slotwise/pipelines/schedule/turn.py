"""A run's turn: taking its tick and a place among the active runs, and storing how the tick ended."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

import httpx
from prefect import State
from prefect.client.schemas import FlowRun
from prefect.exceptions import Abort
from prefect.states import Cancelled

from slotwise.common.errors import SlotwiseError
from slotwise.common.logs import logger
from slotwise.common.stop import CANCELLED as CANCELLED_IN_PREFECT
from slotwise.common.stop import sleep_unless_stopped
from slotwise.compat.signals import ignore_signals
from slotwise.engine.managed import ManagedRun, managing
from slotwise.engine.results import Refused
from slotwise.pipelines.schedule.admission import give_way
from slotwise.pipelines.schedule.dated_runs import ANYWAY, SKIPPED
from slotwise.pipelines.schedule.deployed_backfill import start_next
from slotwise.pipelines.schedule.past import PreviousRuns
from slotwise.pipelines.schedule.settings import Settings
from slotwise.pipelines.schedule.ticks import CONTINUES, CRASHED, SCHEDULED, Ticks, top_tasks
from slotwise.server.locks import Lock
from slotwise.state.ledger.task_records import CANCELLED, FAILED, RUNNING, SUCCEEDED
from slotwise.state.outcomes import FORGOTTEN
from slotwise.state.tick import Tick

LONGEST_PAUSE = 5.0


class NotItsTurn(Exception):
    """The tick is another run's, so this one ends in `state` without doing anything."""

    def __init__(self, why: str) -> None:
        self.state: State[Any] = Cancelled(name=SKIPPED, message=why)


class Turn:
    """A deployed run that must wait goes back to its queue, and so holds no worker. Any other waits where it is."""

    def __init__(
        self,
        ticks: Ticks,
        run: FlowRun,
        tick: Tick,
        settings: Settings,
        *,
        depends_on_past: bool,
        is_deployed: bool,
        has_ledger: bool,
    ) -> None:
        self._ticks, self._run, self._tick, self._settings = ticks, run, tick, settings
        self._past = PreviousRuns(ticks, tick, settings) if depends_on_past else None
        self._is_deployed, self._has_ledger = is_deployed, has_ledger
        self._locks: list[Lock] = []
        self._is_beside_another = self.has_stored_its_end = False

    @contextmanager
    def managing(self) -> Iterator[ManagedRun]:
        """Own the run during the block. Raises NotItsTurn where its tick needs no run."""
        managed, state = None, FAILED
        try:
            earlier = self.take()
            with managing() as managed:
                if earlier:
                    logger().info("Continuing the run %s, which has the same tick.", earlier)
                    managed.owner.take_over(earlier, managed.stop)
                self.begin()
                yield managed
            state = SUCCEEDED
        except BaseException as error:
            is_stopped = not isinstance(error, Exception) or (
                managed and managed.stop.reason == CANCELLED_IN_PREFECT
            )
            state = CANCELLED if is_stopped else FAILED
            # The locks stay with a run that goes on in another process, or has gone back to its queue.
            if isinstance(error, Abort) and (
                not managed or managed.owner.writer.successor or managed.owner.is_evicted
            ):
                self._locks, managed = [], None
            raise
        finally:
            with ExitStack() as clean_up, suppress(httpx.HTTPError):
                if state == CANCELLED:
                    clean_up.enter_context(ignore_signals())
                self.end(state, top_tasks(managed.owner.contents.tasks) if managed else None)

    def take(self) -> UUID | None:
        """Take the tick and a place. Returns the earlier run of the tick whose work this one continues, if any."""
        earlier = self._take_tick()
        self._take_place()
        return earlier

    def begin(self) -> None:
        self._tick = replace(
            self._tick, state=RUNNING, began=datetime.now(UTC), schedule=self._settings.schedule
        )
        # Without the tick's lock behind it, this outcome would be read as a crash.
        if not self._is_beside_another:
            self._ticks.outcomes.save(self._tick)

    def end(self, state: str, tasks: Mapping[str, Mapping[str, Any]] | None) -> None:
        """Store the outcome and let go. `tasks` is None where this process has done none of the work."""
        try:
            if tasks is not None and self._tick.state == RUNNING:
                self._ticks.outcomes.save(
                    replace(self._tick, state=state, ended=datetime.now(UTC), tasks=tasks)
                )
                self.has_stored_its_end = True
                if state != CANCELLED:
                    with suppress(SlotwiseError):
                        start_next(self._ticks, self._run, self._settings.timetable)
                    self._ticks.tidy()
        finally:
            self._let_go()

    def _take_tick(self) -> UUID | None:
        ticks, run = self._ticks, self._run
        own = ticks.lock_for(self._tick).for_run(run.id, self._is_deployed)
        asked = ticks.locks.read(own.name)
        # Whoever made this run has asked for the tick already, and has said what it is to continue.
        if asked and asked.run == own.run and CONTINUES in asked.note:
            is_this_process = own.pid and (asked.host, asked.pid) == (own.host, own.pid)
            own = asked if is_this_process else replace(own, note=asked.note)
        is_anyway = ANYWAY in (run.labels or {})
        if (lock := own if own is asked else ticks.locks.take(own)).token != own.token:
            if not is_anyway:
                self._wait(f"The run {lock.run} is doing this tick.", or_refuse=True)
            self._is_beside_another = True
            apart = ticks.lock_for(replace(self._tick, is_dated=False))
            lock = ticks.locks.take(apart.for_run(run.id, self._is_deployed))
        self._locks.append(lock)
        continued = lock.note.get(CONTINUES)
        if self._tick.is_dated and CONTINUES not in lock.note:
            known = None if is_anyway else ticks.known(self._tick)
            if known and known.run != self._tick.run and known.state != SCHEDULED:
                continued = self._after(known)
            ticks.confirm(lock, continued)
        return UUID(continued) if continued and not self._has_ledger else None

    def _after(self, known: Tick) -> str | None:
        """Go by what another run has done with the tick."""
        which = f"The run {known.run}" if known.run else "An earlier run"
        if known.state == RUNNING:
            self._wait(f"{which} is doing this tick.", or_refuse=True)
        # A run that has followed another shares its end, unless that was a crash.
        has_followed = (
            known.state != CRASHED
            and known.ended
            and self._run.start_time
            and known.ended > self._run.start_time
        )
        if known.state in (SUCCEEDED, FORGOTTEN) or (has_followed and not self._has_ledger):
            why = f"{which} has done this tick, and its state is {known.state}."
            if self._is_deployed:
                raise NotItsTurn(why)
            raise Refused(why, "To run it again: slotwise pipeline run FILE --date DATE --rerun")
        return known.run

    def _take_place(self) -> None:
        pause, last_reason = 0.1, ""
        while self._settings.max_active_runs and (
            reason := self._try_for_a_place(self._settings.max_active_runs)
        ):
            if self._is_deployed:
                self._wait(reason)
            if reason != last_reason:
                last_reason = reason
                logger().info("Waiting: %s", reason)
            sleep_unless_stopped(pause := min(1.3 * pause, LONGEST_PAUSE))

    def _try_for_a_place(self, most: int) -> str:
        """Returns why there is none for this run now. The oldest tick goes first."""
        ticks, run = self._ticks, str(self._run.id)
        taken = {lock.run: lock.name for lock in ticks.locks.under(ticks.slot()) if ticks.locks.is_held(lock)}
        if run not in taken:
            ahead = [
                other
                for other, tick in ticks.held().items()
                if other not in taken and tick.time < self._tick.time
            ]
            if len(taken) + len(ahead) >= most:
                return f"max_active_runs is {most}, and these runs go first: {', '.join(map(str, [*taken, *ahead]))}."
            # With a place, this run could keep out the very run that it waits for.
            if self._past and (previous := self._past.previous()) and previous.state == SCHEDULED:
                return f"The tick {previous.time:%Y-%m-%d %H:%M} UTC goes first, because of depends_on_past."
        for name in [taken[run]] if run in taken else map(ticks.slot, range(most)):
            own = Lock(name).for_run(run, self._is_deployed)
            if (lock := ticks.locks.take(own)).token == own.token:
                self._locks.append(lock)
                return ""
        return f"max_active_runs is {most}, and all its places are taken."

    def _wait(self, why: str, or_refuse: bool = False) -> None:
        if or_refuse:
            self._let_go()
        if self._is_deployed:
            give_way(self._ticks.client, self._run, why)
        raise Refused(f"{why} Nothing was started.", "`slotwise status RUN --watch` follows it.")

    def _let_go(self) -> None:
        while self._locks:
            self._ticks.locks.remove(self._locks.pop())
