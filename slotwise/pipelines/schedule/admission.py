"""What Prefect's scheduler lacks: a schedule's start and end, catching up, and starting the oldest run first.

Each deployed run applies these as it begins and ends, so no process of ours has to stay up.
"""

from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import UUID

from prefect import State
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import FlowRun
from prefect.exceptions import Abort
from prefect.states import AwaitingConcurrencySlot, Cancelled, Scheduled
from prefect.variables import Variable

from slotwise.common.digest import digest
from slotwise.pipelines.schedule.dated_runs import SKIPPED, runs_between, time_of
from slotwise.pipelines.schedule.settings import Settings

# Airflow's default for max_active_runs.
MOST_CATCHING_UP = 16
GIVE_WAY_SECONDS = 15
_MADE_UP = "slotwise tick "


def admit(client: SyncPrefectClient, settings: Settings, pipeline: str, run: FlowRun) -> State[Any] | None:
    """The state that a run which has not begun its work should end in at once, if any."""
    deployment, timetable, tick, now = run.deployment_id, settings.timetable, time_of(run), datetime.now(UTC)
    is_tick = run.auto_scheduled or (run.idempotency_key or "").startswith(_MADE_UP)
    if not (deployment and is_tick):
        return None
    if not timetable.includes(tick):
        for schedule in client.read_deployment_schedules(deployment) if timetable.has_ended(tick) else ():
            client.update_deployment_schedule(deployment, schedule.id, active=False)
        return Cancelled(name=SKIPPED, message="This tick lies outside the schedule's start and end.")
    if settings.catchup is False and tick < (latest := timetable.latest(now)) and timetable.includes(latest):
        _make_up(client, pipeline, deployment, latest)
        return Cancelled(name=SKIPPED, message="A later tick is due, and `catchup` is false.")
    is_behind = settings.catchup and catch_up(client, settings, pipeline, deployment) < tick
    older = {"deployment_id": {"any_": [deployment]}, "state": {"type": {"any_": ["SCHEDULED"]}}}
    if is_behind or (settings.max_active_runs and any(runs_between(client, pipeline, None, tick, **older))):
        # Holding its place, this run could keep out the very run that it depends on.
        later: State[Any] = AwaitingConcurrencySlot(scheduled_time=now + timedelta(seconds=GIVE_WAY_SECONDS))
        client.set_flow_run_state(run.id, later, force=True)
        raise Abort("An earlier tick goes first.")
    return None


def catch_up(
    client: SyncPrefectClient, settings: Settings, pipeline: str, deployment: UUID, ending: UUID | None = None
) -> datetime:
    """Give runs to the oldest ticks that have none, as far as there is room. Returns the first tick still without.

    How far it has come is kept in a variable, so that deleting old runs does not make them run again.
    """
    timetable, name = settings.timetable, f"slotwise-catchup-{digest(pipeline)}"
    first, now = timetable.span(str(timetable.start))[0], datetime.now(UTC)
    if reached := Variable.get(name):
        first = max(first, datetime.fromisoformat(str(reached)))
    unfinished = {
        "deployment_id": {"any_": [deployment]},
        "state": {"type": {"any_": ["SCHEDULED", "PENDING", "RUNNING"]}},
    }
    active = [
        time_of(run) for run in runs_between(client, pipeline, None, now, **unfinished) if run.id != ending
    ]
    found = client.read_deployment(deployment)
    is_paused = found.paused or not (timetable.has_ended(now) or any(each.active for each in found.schedules))
    reached_now = now
    for tick in () if is_paused else filter(timetable.includes, timetable.between(first, now)):
        if sum(each < tick for each in active) >= (settings.max_active_runs or MOST_CATCHING_UP):
            reached_now = tick
            break
        active += [tick] if _make_up(client, pipeline, deployment, tick) else []
    if not is_paused:
        Variable.set(name, reached_now.isoformat(), overwrite=True)
    return reached_now


def _make_up(client: SyncPrefectClient, pipeline: str, deployment: UUID, tick: datetime) -> bool:
    """Schedule a run for the tick, unless it has one."""
    if any(runs_between(client, pipeline, tick, tick)):
        return False
    key = f"{_MADE_UP}{deployment} {tick.isoformat()}"
    client.create_flow_run_from_deployment(
        deployment, state=Scheduled(scheduled_time=tick), idempotency_key=key
    )
    return True
