"""`depends_on_past`: a task waits for itself in the run before."""

from dataclasses import replace

from slotwise.common.errors import SlotwiseError
from slotwise.common.logs import logger
from slotwise.common.stop import sleep_unless_stopped
from slotwise.pipelines.schedule.admission import caught_up_to
from slotwise.pipelines.schedule.settings import Settings
from slotwise.pipelines.schedule.ticks import SCHEDULED, Ticks
from slotwise.state.ledger.task_records import RUNNING, SUCCEEDED
from slotwise.state.tick import Tick

LONGEST_PAUSE = 15.0


class PreviousRuns:
    def __init__(self, ticks: Ticks, own: Tick, settings: Settings) -> None:
        self._ticks, self._own, self._settings = ticks, own, settings

    def previous(self) -> Tick | None:
        """The latest earlier tick that is known, or that a catch-up has yet to come to."""
        own, timetable = self._own, self._settings.timetable
        is_caught_up = self._settings.catchup and own.is_dated and not own.overrides
        # A catch-up makes a tick's run before it moves on, so its position is read first.
        reached = caught_up_to(self._ticks) if is_caught_up else None
        found = self._ticks.before(own)
        if reached:
            time = timetable.before(own.time)
            if reached <= time and timetable.includes(time) and (not found or found.time < time):
                return replace(own, time=time, state=SCHEDULED, run=None, name="")
        return found

    def wait_for(self, task: str) -> None:
        pause, has_waited = 0.2, False
        while (previous := self.previous()) and not self._has_passed(previous, task):
            name = repr(previous.name) if previous.name else f"that of {previous.time:%Y-%m-%d %H:%M} UTC"
            if previous.state not in (SCHEDULED, RUNNING) or self._keeps_out(previous):
                is_there = self._ticks.flow_run(previous)
                raise SlotwiseError(
                    f"It has not succeeded in the run before, {name}, and it has depends_on_past.",
                    f"First continue that run: slotwise resume {previous.run}"
                    if is_there
                    else f"First run that tick: slotwise pipeline run FILE --date {previous.time.isoformat()}",
                )
            if not has_waited:
                has_waited = True
                logger().info("Waiting for this task in the run before, %s.", name)
            sleep_unless_stopped(pause := min(1.5 * pause, LONGEST_PAUSE))

    def refuse_a_gap(self) -> None:
        """Raise where the tick just before has never run, though an earlier one has."""
        own, timetable = self._own, self._settings.timetable
        if not (own.is_dated and timetable.cron and (previous := self.previous())):
            return
        if previous.time < (missing := timetable.before(own.time)) and timetable.includes(missing):
            first, last = (
                f"{time.astimezone(timetable.zone):%Y-%m-%dT%H:%M}"
                for time in (timetable.after(previous.time), missing)
            )
            raise SlotwiseError(
                f"The tick before, {last}, has never run, and the task has depends_on_past.",
                f"First fill the gap: slotwise pipeline backfill FILE --from {first} --to {last}\n"
                "  To leave the gap, run this date with --run-anyway.",
            )

    def _has_passed(self, previous: Tick, task: str) -> bool:
        """A task that the earlier run did not have yet holds nothing up."""
        tasks = {} if previous.state in (SUCCEEDED, SCHEDULED) else self._ticks.tasks_of(previous)
        return previous.state == SUCCEEDED or bool(tasks and tasks.get(task, {"passed": True})["passed"])

    def _keeps_out(self, previous: Tick) -> bool:
        """Whether the run before was asked for after later ones, this among them, had taken all the places."""
        ticks, most = self._ticks, self._settings.max_active_runs
        if not most:
            return False
        held = ticks.held()
        placed = [held[lock.run] for lock in ticks.locks.under(ticks.slot()) if lock.run in held]
        # It may have ended, and passed its place on, since it was last looked at.
        return sum(tick.time > previous.time for tick in placed) >= most and self.previous() == previous
