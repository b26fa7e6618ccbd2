"""Finding and creating a pipeline's runs by the time that they stand for, which is their expected start time."""

import inspect
import uuid
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from typing import Annotated, Any

from prefect import Flow
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import FlowRun
from prefect.client.schemas.actions import FlowRunCreate
from prefect.client.schemas.filters import FlowFilter, FlowRunFilter
from prefect.client.schemas.objects import FlowRunPolicy
from prefect.client.schemas.sorting import FlowRunSort
from prefect.states import Scheduled, to_state_create
from pydantic import Field

from slotwise.common.stop import current_stop
from slotwise.pipelines.schedule.timetable import Timetable
from slotwise.server.requests import patiently
from slotwise.server.run_times import TICK
from slotwise.server.run_tree import pages
from slotwise.values.codec import as_text, plain

# The name of the state of a scheduled run that was not meant to do its work.
SKIPPED = "Skipped"
# How the idempotency key of a run begins that a catch-up has made.
MADE_UP = "slotwise tick "
# The labels of a run that was started with --run-anyway, and of a called pipeline's parameters.
ANYWAY, OVERRIDES = "slotwise.run-anyway", "slotwise.overrides"

ForDate = Annotated[
    str | None,
    Field(title="Date", description="Run for the tick on this date, such as 2026-01-31, and not for now."),
]


def is_tick_of_the_schedule(run: FlowRun) -> bool:
    return run.auto_scheduled or (run.idempotency_key or "").startswith(MADE_UP)


def defaults_of(flow: Flow[..., Any]) -> dict[str, Any]:
    """Each parameter of a pipeline, with its default or None."""
    declared = inspect.signature(flow.fn).parameters.values()
    return {
        each.name: None if each.default is each.empty else each.default
        for each in declared
        if each.name != "notify" and each.annotation is not ForDate
    }


def run_name(
    pipeline: str,
    parameters: Mapping[str, Any],
    defaults: Mapping[str, Any],
    timetable: Timetable,
    time: datetime,
    is_dated: bool = True,
) -> str:
    """The pipeline's name, its date, and the parameters that differ from their defaults: `nightly 2026-01-31`."""
    local = time.astimezone(timetable.zone)
    given = [as_text(value) for name, value in parameters.items() if value != defaults.get(name)]
    has_several_ticks = is_dated and any(islice(timetable.between(*timetable.span(local.date())), 1, None))
    day = f"{local:%Y-%m-%d %H:%M}" if has_several_ticks else f"{local:%Y-%m-%d}"
    return " ".join(" ".join([pipeline, *([day] if is_dated or not given else []), *given]).split())[:100]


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


def overrides_of(parameters: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, str]:
    """The parameters that differ from their defaults, as text. One that the pipeline no longer has does not count."""
    given = {name: plain(parameters[name]) for name in defaults if name in parameters}
    return {name: as_text(value) for name, value in given.items() if value != plain(defaults[name])}


def create_run(
    client: SyncPrefectClient,
    flow: Flow[..., Any],
    parameters: Mapping[str, Any],
    timetable: Timetable,
    labels: Mapping[str, str],
    time: datetime | None,
) -> FlowRun:
    """A run that no worker takes. Without a time it is for now."""
    moment = time or datetime.now(UTC)
    notify = flow.parameters.properties.get("notify", {}).get("default")
    body = FlowRunCreate(
        flow_id=patiently(lambda: client.create_flow_from_name(flow.name), current_stop()),
        name=run_name(flow.name, parameters, defaults_of(flow), timetable, moment, bool(time)),
        # A hook reads `notify` from the run's parameters, which a signature's defaults do not reach.
        parameters=plain({**defaults_of(flow), **parameters, **({"notify": notify} if notify else {})}),
        state=to_state_create(Scheduled(scheduled_time=moment)),
        labels={**labels, **({TICK: time.isoformat()} if time else {})},
        idempotency_key=uuid.uuid4().hex,
        empirical_policy=FlowRunPolicy(retries=flow.retries, retry_delay=int(flow.retry_delay_seconds or 0)),
    )
    fields = body.model_dump(mode="json", exclude_unset=True)
    reply = patiently(lambda: client.request("POST", "/flow_runs/", json=fields), current_stop())
    return FlowRun.model_validate(reply.json())
