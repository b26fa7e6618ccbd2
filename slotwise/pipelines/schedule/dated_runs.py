"""Finding and creating a pipeline's runs by the time that they stand for, which is their expected start time."""

import inspect
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from typing import Any

from prefect import Flow
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import FlowRun
from prefect.client.schemas.actions import FlowRunCreate
from prefect.client.schemas.filters import FlowFilter, FlowRunFilter
from prefect.client.schemas.objects import FlowRunPolicy
from prefect.client.schemas.sorting import FlowRunSort
from prefect.states import Scheduled, to_state_create

from slotwise.common.digest import digest
from slotwise.pipelines.schedule.timetable import Timetable
from slotwise.server.run_tree import pages
from slotwise.values.codec import as_text, plain

# The name of the state of a scheduled run that was not meant to do its work.
SKIPPED = "Skipped"


def time_of(run: FlowRun) -> datetime:
    """Prefect sets it once, to the tick or to the moment of the run's creation, and no retry changes it."""
    assert run.expected_start_time
    return datetime.fromisoformat(run.expected_start_time.isoformat()).astimezone(UTC)


def defaults_of(flow: Flow[..., Any]) -> dict[str, Any]:
    """Each parameter of a pipeline, with its default or None."""
    declared = inspect.signature(flow.fn).parameters.values()
    return {
        each.name: None if each.default is each.empty else each.default
        for each in declared
        if each.name != "notify"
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
    return pages(
        partial(
            client.read_flow_runs,
            flow_filter=FlowFilter.model_validate({"name": {"any_": [pipeline]}}),
            flow_run_filter=FlowRunFilter.model_validate(times | match),
            sort=FlowRunSort.EXPECTED_START_TIME_DESC,
        )
    )


def root_runs_between(
    client: SyncPrefectClient,
    pipeline: str,
    parameters: Mapping[str, Any],
    defaults: Mapping[str, Any],
    first: datetime | None,
    last: datetime,
) -> Iterator[FlowRun]:
    """Those of the runs that are no subflows, and have these parameters."""
    found = runs_between(client, pipeline, first, last, parent_task_run_id={"is_null_": True})
    return (run for run in found if has_parameters(run, parameters, defaults))


def has_parameters(run: FlowRun, parameters: Mapping[str, Any], defaults: Mapping[str, Any]) -> bool:
    """A parameter that is left out counts as its default. One that the pipeline no longer has does not count."""
    ours, theirs = plain(parameters), run.parameters
    return all(
        ours.get(name, default) == theirs.get(name, default) for name, default in plain(defaults).items()
    )


def create_run(
    client: SyncPrefectClient,
    flow: Flow[..., Any],
    parameters: Mapping[str, Any],
    timetable: Timetable,
    time: datetime,
    once: object,
) -> FlowRun:
    """A run that no worker takes. Two processes that give the same `once` get the same run."""
    notify = flow.parameters.properties.get("notify", {}).get("default")
    body = FlowRunCreate(
        flow_id=client.create_flow_from_name(flow.name),
        name=run_name(flow.name, parameters, defaults_of(flow), timetable, time),
        # A hook reads `notify` from the run's parameters, which a signature's defaults do not reach.
        parameters=plain({**parameters, **({"notify": notify} if notify else {})}),
        state=to_state_create(Scheduled(scheduled_time=time)),
        idempotency_key=f"slotwise {digest(time, parameters, once)}",
        empirical_policy=FlowRunPolicy(retries=flow.retries, retry_delay=int(flow.retry_delay_seconds or 0)),
    )
    reply = client.request("POST", "/flow_runs/", json=body.model_dump(mode="json", exclude_unset=True))
    return FlowRun.model_validate(reply.json())
