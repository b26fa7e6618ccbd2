"""A backfill on the workers of a deployment. Each run starts the next as it ends, so no terminal stays open."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from datetime import datetime
from functools import partial
from typing import Any

from prefect.client.schemas import FlowRun
from prefect.states import Scheduled

from slotwise.common.stop import current_stop
from slotwise.pipelines.schedule.dated_runs import run_name
from slotwise.pipelines.schedule.ticks import CONTINUE, KEEP, Ticks, action_for
from slotwise.pipelines.schedule.timetable import Timetable
from slotwise.server.requests import patiently
from slotwise.server.run_times import TICK, time_of
from slotwise.values.codec import plain

BACKFILL = "slotwise.backfill"


@dataclass(frozen=True)
class Backfill:
    """It travels in a label of each of its runs, so its times are ISO 8601 text."""

    last: str
    since: str
    rerun: bool


def start_next(ticks: Ticks, ended: FlowRun, timetable: Timetable) -> None:
    if label := (ended.labels or {}).get(BACKFILL):
        start(ticks, timetable, Backfill(**json.loads(str(label))), time_of(ended), ended.parameters, 1)


def start(
    ticks: Ticks,
    timetable: Timetable,
    backfill: Backfill,
    first: datetime,
    parameters: Mapping[str, Any],
    most: int,
) -> None:
    """Give runs to the oldest ticks from `first` on that need one, up to `most` of them."""
    last, since, deployment = (
        datetime.fromisoformat(backfill.last),
        datetime.fromisoformat(backfill.since),
        ticks.deployment,
    )
    known = {tick.key: tick for tick in ticks.between(first, last)}
    for time in filter(timetable.includes, timetable.between(first, last)):
        if not (most and deployment):
            return
        wanted = ticks.tick(time, parameters)
        if action_for(known.get(wanted.key), since, backfill.rerun) == KEEP:
            continue
        action, tick, lock = ticks.ask(wanted, since, backfill.rerun)
        if not lock:
            continue
        create = partial(
            ticks.client.create_flow_run_from_deployment,
            deployment.id,
            parameters=plain(parameters),
            name=run_name(ticks.pipeline, wanted.overrides, {}, timetable, time),
            state=Scheduled(scheduled_time=time),
            labels={TICK: time.isoformat(), BACKFILL: json.dumps(asdict(backfill))},
            idempotency_key=lock.token,
        )
        run = patiently(create, current_stop())
        ticks.confirm(
            lock.for_run(run.id, is_deployed=True), tick.run if tick and action == CONTINUE else None
        )
        most -= 1
