"""`trigger: {after: [...]}`: a run that has succeeded starts the deployments that were waiting only for it.

It does so before its flow run ends, so a crash in between is made good by its recovery. Each run looks after it has
stored its own outcome, so of two that end together at least one sees both.
"""

import json
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from functools import partial
from typing import Any

from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.filters import DeploymentFilter
from prefect.client.schemas.responses import DeploymentResponse

from slotwise.common.logs import logger
from slotwise.engine.actions import Observer
from slotwise.engine.units import PipelineRun
from slotwise.pipelines.schedule.deployed_backfill import run_on_a_worker
from slotwise.pipelines.schedule.environment import Environment
from slotwise.pipelines.schedule.ticks import SCHEDULED, Ticks
from slotwise.pipelines.schedule.timetable import Timetable
from slotwise.server.requests import patiently
from slotwise.server.run_tree import pages
from slotwise.state.ledger.task_records import SUCCEEDED
from slotwise.state.tick import Tick

# The label in which a deployment names the pipelines that it follows, and its own time zone.
AFTER = "slotwise.after"


def tag_for(pipeline: str) -> str:
    """The server can look deployments up by a tag, and not by a label."""
    return f"after:{pipeline}"


class Successes(Observer):
    """The pipelines that have succeeded in one run, called ones included, each with the time that it ran for."""

    def __init__(self) -> None:
        self.times: dict[str, datetime] = {}
        self.environment = Environment()

    def pipeline_ended(self, pipeline: PipelineRun) -> None:
        call: Any = pipeline.call
        if pipeline.has_passed and not pipeline.item and not call.tick.overrides:
            self.times[pipeline.plan.name], self.environment = call.time, call.environment


def start_followers(successes: Successes) -> None:
    if not successes.times:
        return
    with get_client(sync_client=True) as client:
        for deployment in _followers(client, successes):
            names, zone = json.loads(str(deployment.labels[AFTER]))
            timetable, environment = Timetable(timezone=zone), Environment.of(deployment)
            for day in {time.date() for name, time in successes.times.items() if name in names}:
                others = (Ticks(client, environment, name) for name in names)
                if all(
                    _has_succeeded(each, day, timetable, successes.times.get(each.pipeline))
                    for each in others
                ):
                    name = patiently(partial(client.read_flow, deployment.flow_id)).name
                    _start_once(Ticks(client, environment, name), timetable, day)


def _followers(client: SyncPrefectClient, successes: Successes) -> Iterator[DeploymentResponse]:
    tagged = DeploymentFilter.model_validate({"tags": {"any_": list(map(tag_for, successes.times))}})
    for each in patiently(lambda: list(pages(partial(client.read_deployments, deployment_filter=tagged)))):
        if each.labels.get(AFTER) and not each.paused and Environment.of(each).is_same(successes.environment):
            yield each


def _has_succeeded(ticks: Ticks, day: date, followers: Timetable, own_time: datetime | None) -> bool:
    """A date with several ticks needs them all. `own_time` is given where this very run has just done one."""
    first, last = followers.span(day)
    near = ticks.between(first - timedelta(days=1), last + timedelta(days=1), with_subflows=True)
    near = [tick for tick in near if tick.is_scheduled or not tick.overrides]
    theirs = next((Timetable(**tick.schedule) for tick in near if tick.schedule), followers)
    found = [tick for tick in near if tick.time.astimezone(theirs.zone).date() == day]

    def is_done(tick: Tick) -> bool:
        return tick.state == SUCCEEDED or tick.time.replace(microsecond=0) == own_time

    wanted = set(filter(theirs.includes, theirs.between(*theirs.span(day)))) if theirs.cron else set()
    if len(wanted) > 1:
        return wanted <= {tick.time for tick in found if is_done(tick)}
    # A trial by hand on that day does not stand in for a run of the tick that has begun.
    dated = [tick for tick in found if tick.is_dated and tick.state != SCHEDULED]
    return any(map(is_done, dated or found)) or (not found and bool(own_time))


def _start_once(ticks: Ticks, timetable: Timetable, day: date) -> None:
    """A date that has had a run gets no other, however that one ended."""
    wanted = ticks.tick(timetable.span(day)[0], {})
    answer = ticks.ask(wanted, datetime.now(UTC), rerun=False)
    if answer.lock and answer.tick:
        ticks.locks.remove(answer.lock)
    elif answer.lock:
        run_on_a_worker(ticks, timetable, wanted, {}, answer, {})
        logger().info("Triggered %s for %s.", ticks.pipeline, day)
