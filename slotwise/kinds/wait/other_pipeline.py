"""Waiting for another pipeline, or one of its tasks, to succeed for a date."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

import httpx
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas import FlowRun
from prefect.client.schemas.schedules import CronSchedule
from prefect.exceptions import ObjectNotFound

from slotwise.common.errors import SlotwiseError
from slotwise.kinds.wait.conditions import NotYet
from slotwise.pipelines.language.problems import suggest
from slotwise.pipelines.runtime.call import PipelineCall
from slotwise.pipelines.schedule.dated_runs import runs_between, time_of
from slotwise.pipelines.schedule.timetable import Timetable
from slotwise.state.ledger.log import Log
from slotwise.values.dates import shift


class OtherPipelineRun:
    """A run that failed is waited for too, because it may yet be continued."""

    def __init__(self, run: PipelineCall, pipeline: str, task: str | None, offset: str | None) -> None:
        self._pipeline, self._task, self._run = pipeline, task, run
        try:
            self._time = shift(self._run.time, offset or "")
        except ValueError as error:
            raise SlotwiseError(f"{error}.") from None
        self._logs: dict[UUID, Log] = {}

    def __call__(self) -> dict[str, Any]:
        try:
            with get_client(sync_client=True) as client:
                first, last = self._span(client)
                runs = list(runs_between(client, self._pipeline, first, last))
        except httpx.HTTPError as error:
            raise NotYet(f"The Prefect server does not answer ({type(error).__name__}).") from None
        runs = [run for run in runs if time_of(run) == self._time.astimezone(UTC)] or runs
        if found := next(filter(self._has_succeeded, runs), None):
            return {"id": str(found.id), "name": found.name}
        when = f"{first.astimezone(self._time.tzinfo):%Y-%m-%d %H:%M}" if first == last else self._time.date()
        what = f"The task {self._task} of {self._pipeline}" if self._task else self._pipeline
        standing = f"its run is {runs[0].state_name}" if runs else "there is no such run"
        raise NotYet(f"{what} has not succeeded for {when}: {standing}.")

    def _span(self, client: SyncPrefectClient) -> tuple[datetime, datetime]:
        """The whole date, unless the other pipeline has several ticks on it or none: then the latest tick."""
        theirs = None
        with suppress(ObjectNotFound):
            deployment = client.read_deployment_by_name(f"{self._pipeline}/{self._pipeline}")
            crons = (
                each.schedule for each in deployment.schedules if isinstance(each.schedule, CronSchedule)
            )
            theirs = next((Timetable(each.cron, each.timezone or "UTC") for each in crons), None)
        day = (theirs or self._run.timetable).span(self._time.date())
        if theirs and len(list(theirs.between(*day))) != 1:
            return (tick := theirs.latest(self._time)), tick
        return day

    def _has_succeeded(self, run: FlowRun) -> bool:
        is_completed = bool(run.state and run.state.is_completed())
        if not self._task or run.parent_task_run_id:
            return is_completed
        if not run.start_time:
            return False
        log = self._logs[run.id] = self._logs.get(run.id) or Log(run.id)
        log.refresh()
        tasks = {name.partition("/")[2]: value for name, value in log.contents.tasks.items()}
        if is_completed and tasks and self._task not in tasks:
            raise SlotwiseError(
                f"The run {run.name!r} has no task {self._task!r}.", suggest(self._task, tasks)
            )
        return tasks.get(self._task, {}).get("state") == "Succeeded" if tasks else is_completed
