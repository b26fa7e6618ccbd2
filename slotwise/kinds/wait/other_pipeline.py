"""Waiting for another pipeline, or one of its tasks, to succeed for a date."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import httpx
from prefect.client.orchestration import get_client
from prefect.client.schemas.schedules import CronSchedule

from slotwise.common.errors import SlotwiseError
from slotwise.kinds.wait.conditions import NotYet
from slotwise.pipelines.language.problems import suggest
from slotwise.pipelines.runtime.call import PipelineCall
from slotwise.pipelines.schedule.ticks import Ticks
from slotwise.pipelines.schedule.timetable import Timetable
from slotwise.state.ledger.task_records import SUCCEEDED
from slotwise.state.tick import Tick
from slotwise.values.codec import as_text
from slotwise.values.dates import shift


class OtherPipelineRun:
    """A run that failed is waited for too, because it may yet be continued. Only the same environment counts."""

    def __init__(
        self, run: PipelineCall, pipeline: str, task: str | None, offset: str | None, param: Mapping[str, Any]
    ) -> None:
        self._pipeline, self._task, self._run = pipeline, task, run
        self._param = {name: as_text(value) for name, value in param.items()}
        try:
            self._time = shift(self._run.time, offset or "")
        except ValueError as error:
            raise SlotwiseError(f"{error}.") from None

    def __call__(self) -> dict[str, Any]:
        try:
            with get_client(sync_client=True) as client:
                ticks = Ticks(client, self._run.environment, self._pipeline)
                first, last = self._span(ticks)
                found = list(filter(self._has_the_parameters, ticks.between(first, last, with_subflows=True)))
                # A trial by hand on that day does not stand in for the tick's own run.
                found = [tick for tick in found if tick.is_dated] or found
                found = [tick for tick in found if tick.time == self._time.astimezone(UTC)] or found
                if done := next((tick for tick in found if self._has_succeeded(ticks, tick)), None):
                    return {"id": done.run, "name": done.name}
        except httpx.HTTPError as error:
            raise NotYet(f"The Prefect server does not answer ({type(error).__name__}).") from None
        when = f"{first.astimezone(self._time.tzinfo):%Y-%m-%d %H:%M}" if first == last else self._time.date()
        what = f"The task {self._task} of {self._pipeline}" if self._task else self._pipeline
        standing = f"there is no such run in the environment {self._run.environment.name}"
        raise NotYet(
            f"{what} has not succeeded for {when}: {f'its run is {found[0].state}' if found else standing}."
        )

    def _has_the_parameters(self, tick: Tick) -> bool:
        """Those that the wait names, and the defaults for the rest. With none named, the schedule's will do too."""
        if not self._param:
            return tick.is_scheduled or not tick.overrides
        values = {**tick.values, **tick.overrides}
        return tick.overrides.keys() <= self._param.keys() and self._param.items() <= values.items()

    def _span(self, ticks: Ticks) -> tuple[datetime, datetime]:
        """The whole date, unless the other pipeline has several ticks on it or none: then the latest tick."""
        schedules = (each.schedule for each in (ticks.deployment.schedules if ticks.deployment else ()))
        crons = (
            Timetable(each.cron, each.timezone or "UTC")
            for each in schedules
            if isinstance(each, CronSchedule)
        )
        theirs = next(crons, None)
        day = (theirs or self._run.timetable).span(self._time.date())
        if theirs and len(list(theirs.between(*day))) != 1:
            return (tick := theirs.latest(self._time)), tick
        return day

    def _has_succeeded(self, ticks: Ticks, tick: Tick) -> bool:
        if not (self._task and (tasks := ticks.tasks_of(tick))):
            return tick.state == SUCCEEDED
        if tick.state == SUCCEEDED and self._task not in tasks:
            raise SlotwiseError(
                f"The run {tick.name!r} has no task {self._task!r}.", suggest(self._task, tasks)
            )
        return tasks.get(self._task, {}).get("state") == SUCCEEDED
