"""Finding and creating a pipeline's runs by the time that they stand for.

A schedule's run is expected to start at that time. One that someone asks for has it in a label, so that the UI lists
it among today's runs. Such a run is never looked for, because its tick's lock and outcome speak for it.
"""

import inspect
import json
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any
from uuid import UUID, uuid4

from prefect import Flow
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import FlowRun
from prefect.client.schemas.actions import FlowRunCreate
from prefect.client.schemas.filters import FlowFilter, FlowRunFilter
from prefect.client.schemas.objects import FlowRunPolicy
from prefect.client.schemas.sorting import FlowRunSort
from prefect.states import Pending, to_state_create
from pydantic import Field

from slotwise.common.stop import current_stop
from slotwise.pipelines.schedule.run_names import run_name
from slotwise.pipelines.schedule.timetable import Timetable
from slotwise.server.requests import patiently
from slotwise.server.run_times import TICK
from slotwise.server.run_tree import pages
from slotwise.values.codec import plain

# The name of the state of a scheduled run that was not meant to do its work.
SKIPPED = "Skipped"
# How the idempotency key of a run begins that a catch-up has made.
MADE_UP = "slotwise tick "
# The labels of a run that was started with --run-anyway, and of one that was started for some files.
ANYWAY, FILES = "slotwise.run-anyway", "slotwise.files"

ForDate = Annotated[
    str | None,
    Field(title="Date", description="Run for the tick on this date, such as 2026-01-31, and not for now."),
]


def is_tick_of_the_schedule(run: FlowRun) -> bool:
    return run.auto_scheduled or (run.idempotency_key or "").startswith(MADE_UP)


def files_of(run: FlowRun) -> dict[str, str]:
    """The files that the run was started for, each with its version."""
    return dict(json.loads(str((run.labels or {}).get(FILES, "{}"))))


def defaults_of(flow: Flow[..., Any]) -> dict[str, Any]:
    """Each parameter of a pipeline, with its default or None."""
    declared = inspect.signature(flow.fn).parameters.values()
    return {
        each.name: None if each.default is each.empty else each.default
        for each in declared
        if each.name != "notify" and each.annotation is not ForDate
    }


def runs_between(
    client: SyncPrefectClient, pipeline: str, first: datetime | None, last: datetime, **match: Any
) -> Iterator[FlowRun]:
    """The latest time first, with both ends included."""
    times = {"expected_start_time": {"after_": first, "before_": last}}
    read = partial(
        client.read_flow_runs,
        flow_filter=FlowFilter.model_validate({"name": {"any_": [pipeline]}}),
        flow_run_filter=FlowRunFilter.model_validate(times | match),
        sort=FlowRunSort.EXPECTED_START_TIME_DESC,
    )
    return pages(lambda **paging: patiently(partial(read, **paging), current_stop()))


def create_run(
    client: SyncPrefectClient,
    flow: Flow[..., Any],
    flow_id: UUID,
    parameters: Mapping[str, Any],
    timetable: Timetable,
    labels: Mapping[str, str],
    time: datetime | None,
) -> FlowRun:
    """A pending run, which no worker takes. Without a time it is for now."""
    moment = time or datetime.now(UTC)
    notify = flow.parameters.properties.get("notify", {}).get("default")
    body = FlowRunCreate(
        flow_id=flow_id,
        name=run_name(flow.name, parameters, defaults_of(flow), timetable, moment, bool(time)),
        # A hook reads `notify` from the run's parameters, which a signature's defaults do not reach.
        parameters=plain({**defaults_of(flow), **parameters, **({"notify": notify} if notify else {})}),
        state=to_state_create(Pending()),
        labels={**labels, **({TICK: time.isoformat()} if time else {})},
        idempotency_key=uuid4().hex,
        empirical_policy=FlowRunPolicy(retries=flow.retries, retry_delay=int(flow.retry_delay_seconds or 0)),
    )
    fields = body.model_dump(mode="json", exclude_unset=True)
    reply = patiently(lambda: client.request("POST", "/flow_runs/", json=fields), current_stop())
    return FlowRun.model_validate(reply.json())
