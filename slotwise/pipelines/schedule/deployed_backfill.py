"""A backfill on the workers of a deployment. Each run starts the next as it ends, so no terminal stays open."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from datetime import datetime
from functools import partial
from typing import Any

from prefect.client.schemas import FlowRun

from slotwise.common.stop import current_stop
from slotwise.pipelines.schedule.run_names import run_name
from slotwise.pipelines.schedule.ticks import CONTINUE, KEEP, Answer, Ticks, action_for
from slotwise.pipelines.schedule.timetable import Timetable
from slotwise.server.requests import patiently
from slotwise.server.run_times import TICK, time_of
from slotwise.state.tick import Tick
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
    last, since = datetime.fromisoformat(backfill.last), datetime.fromisoformat(backfill.since)
    known = {tick.key: tick for tick in ticks.between(first, last)}
    for time in filter(timetable.includes, timetable.between(first, last)):
        if not (most and ticks.deployment):
            return
        wanted = ticks.tick(time, parameters)
        if action_for(known.get(wanted.key), since, backfill.rerun) == KEEP:
            continue
        if not (answer := ticks.ask(wanted, since, backfill.rerun)).lock:
            continue
        labels = {BACKFILL: json.dumps(asdict(backfill))}
        run_on_a_worker(ticks, timetable, wanted, parameters, answer, labels)
        most -= 1


def run_on_a_worker(
    ticks: Ticks,
    timetable: Timetable,
    wanted: Tick,
    parameters: Mapping[str, Any],
    answer: Answer,
    labels: Mapping[str, str],
) -> None:
    """Make a run of the deployment for a tick whose lock the answer holds, and hand that lock to the run."""
    action, known, lock = answer
    assert lock and ticks.deployment
    create = partial(
        ticks.client.create_flow_run_from_deployment,
        ticks.deployment.id,
        parameters=plain(parameters),
        name=run_name(ticks.pipeline, wanted.overrides, {}, timetable, wanted.time),
        labels={TICK: wanted.time.isoformat(), **labels},
        idempotency_key=lock.token,
    )
    run = patiently(create, current_stop())
    ticks.confirm(lock.for_run(run.id, is_deployed=True), known.run if known and action == CONTINUE else None)
