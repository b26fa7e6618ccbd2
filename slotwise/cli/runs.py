"""`slotwise runs`."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import cache, partial
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter, validators

from slotwise.common.output import Format, write_rows

if TYPE_CHECKING:
    from prefect.client.orchestration import SyncPrefectClient
    from prefect.client.schemas import FlowRun

    from slotwise.engine.overview import Overview

LAST = 20
MOST_WAITING_READ = 1000
COLUMNS = (
    "id",
    "name",
    "state",
    "start",
    "duration",
    "items",
    "succeeded",
    "failed",
    "running",
    "environment",
)


def runs(
    *,
    failed: bool = False,
    pipeline: str | None = None,
    last: Annotated[int | None, Parameter(validator=validators.Number(gte=1))] = None,
    environment: str | None = None,
    format: Format = "table",
) -> None:
    """List the recent runs, newest first, with the counts of their items, and then those that are late or next.

    Example: `slotwise runs --failed --pipeline nightly`

    Parameters
    ----------
    failed
        List only the runs that failed or crashed.
    pipeline
        List only the runs of this pipeline or flow.
    last
        How many runs to list at most. By default that is 20 that have begun, and those that have not.
    environment
        Look only at the runs of this environment.
    format
        How to print the result.
    """
    from prefect.client.orchestration import get_client

    from slotwise.cli.server import prefect_server
    from slotwise.engine.overview import Overview
    from slotwise.engine.similar_runs import newest_first
    from slotwise.pipelines.build.companions import LOOK
    from slotwise.pipelines.schedule.environment import Environment

    def is_wanted(run: "FlowRun") -> bool:
        return LOOK not in run.tags and (not environment or Environment.of(run).is_called(environment))

    match: dict[str, Any] = {"parent_task_run_id": {"is_null_": True}}
    if failed:
        match["state"] = {"type": {"any_": ["FAILED", "CRASHED", "RUNNING"]}}
    with prefect_server(), get_client(sync_client=True) as client:
        flow = {"name": {"any_": [pipeline]}} if pipeline else None
        found = newest_first(client, match, flow)
        overviews = (Overview(run, follow=False) for run in found if is_wanted(run))
        listed = (each for each in overviews if not (failed and each.is_live))
        rows = [_row(each, format) for each in islice(listed, last or LAST)]
        if not failed and len(rows) != last:
            name_of = cache(lambda flow_id: client.read_flow(flow_id).name)
            waiting = filter(is_wanted, _waiting(client, flow))
            rows += (
                _waiting_row(run, name_of(run.flow_id), format)
                for run in islice(waiting, last - len(rows) if last else LAST)
            )
    write_rows(COLUMNS, rows, format)


def _waiting(client: "SyncPrefectClient", flow: dict[str, Any] | None) -> Iterator["FlowRun"]:
    """The runs that are due and have not begun, oldest first, and then each deployment's next."""
    from prefect.client.schemas.filters import FlowFilter, FlowRunFilter
    from prefect.client.schemas.sorting import FlowRunSort

    from slotwise.server.run_tree import pages

    match = {"state": {"type": {"any_": ["SCHEDULED", "PENDING"]}}, "start_time": {"is_null_": True}}
    read = partial(
        client.read_flow_runs,
        flow_filter=FlowFilter.model_validate(flow or {}),
        flow_run_filter=FlowRunFilter.model_validate(match),
        sort=FlowRunSort.EXPECTED_START_TIME_ASC,
    )
    now, seen = datetime.now(UTC), set()
    for run in islice(pages(read), MOST_WAITING_READ):
        if run.expected_start_time and run.expected_start_time > now:
            if run.deployment_id in seen:
                continue
            seen.add(run.deployment_id)
        yield run


def _waiting_row(run: "FlowRun", flow: str, format: Format) -> Sequence[object]:
    """Until it begins, a run has one of Prefect's random names, which says less than its flow's."""
    from slotwise.compat.flow_runs import has_generated_name
    from slotwise.pipelines.schedule.environment import Environment

    name, start = flow if has_generated_name(run) else run.name, _shown(run.expected_start_time, format)
    return [str(run.id), name, run.state_name, start, *[None] * 5, Environment.of(run).name or None]


def _shown(time: datetime | None, format: Format) -> str:
    assert time
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S}" if format == "table" else time.isoformat()


def _row(overview: "Overview", format: Format) -> Sequence[object]:
    from slotwise.engine.overview import counted
    from slotwise.pipelines.schedule.environment import Environment

    run, rows = overview.flow_run, overview.rows(ask_services=overview.was_killed)
    states = counted(rows)
    counts = (
        [states.total(), states["Succeeded"], states["Failed"], states["Running"]] if rows else [None] * 4
    )
    start = _shown(run.start_time, format)
    seconds = None if overview.was_killed else round(run.estimated_run_time.total_seconds(), 1)
    return [str(run.id), run.name, overview.state, start, seconds, *counts, Environment.of(run).name or None]
