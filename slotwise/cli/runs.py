"""`slotwise runs`."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter, validators

from slotwise.common.output import Format, write_rows

if TYPE_CHECKING:
    from slotwise.engine.overview import Overview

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
    last: Annotated[int, Parameter(validator=validators.Number(gte=1))] = 20,
    environment: str | None = None,
    format: Format = "table",
) -> None:
    """List the recent runs, newest first, with the counts of their items.

    Example: `slotwise runs --failed --pipeline nightly`

    Parameters
    ----------
    failed
        List only the runs that failed or crashed.
    pipeline
        List only the runs of this pipeline or flow.
    last
        How many runs to list.
    environment
        Look only at the runs of this environment.
    format
        How to print the result.
    """
    from prefect.client.orchestration import get_client

    from slotwise.cli.server import prefect_server
    from slotwise.engine.overview import Overview
    from slotwise.engine.similar_runs import newest_first
    from slotwise.pipelines.schedule.environment import Environment

    match: dict[str, Any] = {"parent_task_run_id": {"is_null_": True}}
    if failed:
        match["state"] = {"type": {"any_": ["FAILED", "CRASHED", "RUNNING"]}}
    with prefect_server(), get_client(sync_client=True) as client:
        found = newest_first(client, match, {"name": {"any_": [pipeline]}} if pipeline else None)
        overviews = (
            Overview(run, follow=False)
            for run in found
            if not environment or Environment.of(run).is_called(environment)
        )
        listed = (each for each in overviews if not (failed and each.is_live))
        rows = [_row(each, format) for each in islice(listed, last)]
    write_rows(COLUMNS, rows, format)


def _row(overview: "Overview", format: Format) -> Sequence[object]:
    from slotwise.pipelines.schedule.environment import Environment

    run, rows = overview.flow_run, overview.rows(ask_services=overview.was_killed)
    with_items = {row.task for row in rows if row.item is not None}
    states = Counter(row.state for row in rows if row.item is not None or row.task not in with_items)
    counts = (
        [states.total(), states["Succeeded"], states["Failed"], states["Running"]] if rows else [None] * 4
    )
    assert run.start_time
    start = (
        f"{run.start_time.astimezone():%Y-%m-%d %H:%M:%S}"
        if format == "table"
        else run.start_time.isoformat()
    )
    seconds = None if overview.was_killed else round(run.estimated_run_time.total_seconds(), 1)
    return [str(run.id), run.name, overview.state, start, seconds, *counts, Environment.of(run).name or None]
