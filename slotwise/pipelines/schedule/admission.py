"""What Prefect's scheduler lacks: a schedule's start and end, catching up, and starting the oldest run first.

Each deployed run applies these as it begins and ends, so no process of ours has to stay up.
"""

from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, NoReturn
from uuid import UUID

import httpx
from prefect import State
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import FlowRun
from prefect.exceptions import Abort
from prefect.states import AwaitingConcurrencySlot, Cancelled, Scheduled

from slotwise.common.digest import digest
from slotwise.common.stop import current_stop
from slotwise.pipelines.schedule.dated_runs import MADE_UP, SKIPPED, is_tick_of_the_schedule, runs_between
from slotwise.pipelines.schedule.settings import Settings
from slotwise.pipelines.schedule.ticks import Ticks
from slotwise.server.requests import patiently, status_of
from slotwise.server.run_times import TICK, time_of
from slotwise.state.ledger.task_records import RUNNING

# Airflow's default for max_active_runs.
MOST_CATCHING_UP = 16
GIVE_WAY_SECONDS = 15


def admit(ticks: Ticks, settings: Settings, run: FlowRun) -> State[Any] | None:
    """The state that a run which has not begun its work should end in at once, if any."""
    deployment, timetable, tick, now = run.deployment_id, settings.timetable, time_of(run), datetime.now(UTC)
    client, pipeline = ticks.client, ticks.pipeline
    if not (deployment and is_tick_of_the_schedule(run)):
        return None
    if not timetable.includes(tick):
        for schedule in client.read_deployment_schedules(deployment) if timetable.has_ended(tick) else ():
            client.update_deployment_schedule(deployment, schedule.id, active=False)
        return Cancelled(name=SKIPPED, message="This tick lies outside the schedule's start and end.")
    if settings.catchup is False and tick < (latest := timetable.latest(now)) and timetable.includes(latest):
        _make_up(ticks, latest)
        return Cancelled(name=SKIPPED, message="A later tick is due, and `catchup` is false.")
    is_behind = settings.catchup and catch_up(ticks, settings) < tick
    older = {"deployment_id": {"any_": [deployment]}, "state": {"type": {"any_": ["SCHEDULED"]}}}
    if is_behind or (settings.max_active_runs and any(runs_between(client, pipeline, None, tick, **older))):
        # Holding its place, this run could keep out the very run that it depends on.
        give_way(client, run, "An earlier tick goes first.")
    return None


def give_way(client: SyncPrefectClient, run: FlowRun, why: str) -> NoReturn:
    """Put a deployed run back in its queue for a moment."""
    later = datetime.now(UTC) + timedelta(seconds=GIVE_WAY_SECONDS)
    state: State[Any] = AwaitingConcurrencySlot(scheduled_time=later, message=why)
    patiently(lambda: client.set_flow_run_state(run.id, state, force=True), current_stop())
    raise Abort(why)


def caught_up_to(ticks: Ticks) -> datetime | None:
    """How far the catch-up has come. It is kept in a variable, so that it never looks at an older tick again."""
    if not ticks.deployment:
        return None
    # Version 2 had one deployment for a pipeline, and so one variable.
    environments = [*ticks.environment.names, *([""] if ticks.deployment.name == ticks.pipeline else [])]
    for each in environments:
        read = partial(ticks.client.read_variable_by_name, _variable(ticks.pipeline, each))
        if reached := patiently(read, current_stop()):
            return datetime.fromisoformat(str(reached.value))
    return None


def catch_up(ticks: Ticks, settings: Settings, ending: UUID | None = None) -> datetime:
    """Give runs to the oldest ticks that have none, as far as there is room. Returns the first tick still without."""
    client, pipeline, timetable, now = ticks.client, ticks.pipeline, settings.timetable, datetime.now(UTC)
    if not (found := ticks.deployment):
        return now
    start = timetable.span(timetable.start)[0] if timetable.start else None
    first, deployment = max(filter(None, [start, caught_up_to(ticks)]), default=now), found.id
    unfinished = {
        "deployment_id": {"any_": [deployment]},
        "state": {"type": {"any_": ["SCHEDULED", "PENDING", "RUNNING"]}},
    }
    active = [
        time_of(run) for run in runs_between(client, pipeline, None, now, **unfinished) if run.id != ending
    ]
    found = patiently(lambda: client.read_deployment(deployment), current_stop())
    is_paused = found.paused or not (timetable.has_ended(now) or any(each.active for each in found.schedules))
    reached_now = now
    for tick in () if is_paused else filter(timetable.includes, timetable.between(first, now)):
        if sum(each < tick for each in active) >= (settings.max_active_runs or MOST_CATCHING_UP):
            reached_now = tick
            break
        active += [tick] if _make_up(ticks, tick) else []
    if not is_paused:
        name = _variable(pipeline, ticks.environment.name)
        patiently(lambda: _set_variable(client, name, reached_now.isoformat()), current_stop())
    return reached_now


def _set_variable(client: SyncPrefectClient, name: str, value: str) -> None:
    try:
        client.request("POST", "/variables/", json={"name": name, "value": value})
    except httpx.HTTPStatusError as error:
        if status_of(error) != 409:
            raise
        client.request("PATCH", "/variables/name/{name}", path_params={"name": name}, json={"value": value})


def _make_up(ticks: Ticks, time: datetime) -> bool:
    """Schedule a run for the tick, unless it has one with the schedule's parameters."""
    if not (deployment := ticks.deployment):
        return False
    known = ticks.now(ticks.tick(time, deployment.parameters))
    # An asker that has not made its run yet may never do so.
    if (known and (known.run or known.state != RUNNING)) or any(
        tick.is_scheduled for tick in ticks.between(time, time)
    ):
        return False
    create = partial(
        ticks.client.create_flow_run_from_deployment,
        deployment.id,
        state=Scheduled(scheduled_time=time),
        labels={TICK: time.isoformat()},
        idempotency_key=f"{MADE_UP}{deployment.id} {time.isoformat()}",
    )
    patiently(create, current_stop())
    return True


def _variable(pipeline: str, environment: str) -> str:
    return f"slotwise-catchup-{digest(pipeline, environment) if environment else digest(pipeline)}"
