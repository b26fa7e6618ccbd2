"""Running a pipeline now: its generated module, in this process."""

import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any

from prefect import Flow
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas import FlowRun, StateType

from slotwise.common.errors import SlotwiseError, UsageError
from slotwise.common.logs import logger
from slotwise.engine.managed import started_from
from slotwise.engine.overview import Overview
from slotwise.engine.results import Run
from slotwise.engine.similar_runs import MOST_RUNS_COMPARED, is_dated, newest_first, still_running
from slotwise.pipelines.build.generate import generate
from slotwise.pipelines.build.modules import load_flow
from slotwise.pipelines.build.plan import timetable
from slotwise.pipelines.language.sources import PipelineFile
from slotwise.pipelines.runtime.resume import ask_to_resume, review
from slotwise.pipelines.schedule.dated_runs import create_run, defaults_of, has_parameters
from slotwise.pipelines.schedule.timetable import Timetable
from slotwise.server.restart import run_again
from slotwise.state.ledger.task_records import Resume


def run(
    source: PipelineFile,
    platform: Path | None,
    given: Mapping[str, Any],
    time: datetime | None,
    request: Resume | None,
    run_anyway: bool,
) -> list[Run]:
    """With a `request`, continue the newest run with these parameters."""
    with flow_of(source, platform) as flow, get_client(sync_client=True) as client:
        earlier = _earlier_runs(client, flow, given, time)
        if request and (flow_run := _to_continue(next(earlier, None), flow, time, request)):
            overview = Overview(flow_run)
            ask_to_resume(overview, request, review(flow, overview, given, request))
            logger().info("Continuing the run %r (%s).", flow_run.name, flow_run.id)
            return run_again(flow, flow_run, dict(given))  # type: ignore[no-any-return]
        if not run_anyway:
            _refuse_if_running(
                run for run in islice(earlier, MOST_RUNS_COMPARED) if time or not is_dated(run)
            )
        if not time:
            return flow(**given)  # type: ignore[no-any-return]
        flow_run = create_run(client, flow, given, Timetable(**timetable(source)), time, once=uuid.uuid4())
        return run_again(flow, flow_run, dict(given))  # type: ignore[no-any-return]


@contextmanager
def flow_of(source: PipelineFile, platform: Path | None) -> Iterator[Flow[..., Any]]:
    origin = {"pipeline": str(source.path), "platform": platform and str(platform)}
    with tempfile.TemporaryDirectory(prefix="slotwise-") as name, started_from(origin):
        folder = Path(name).resolve()
        yield load_flow(source, generate(source, folder), folder / source.module)


def span_of(schedule: Timetable, text: str, flag: str) -> tuple[datetime, datetime]:
    try:
        return schedule.span(text)
    except (ValueError, OverflowError):
        raise UsageError(
            f"{flag} takes a date such as 2026-01-31, or 2026-01-31T06:00, not {text!r}."
        ) from None


def tick_on(source: PipelineFile, text: str) -> datetime:
    """The time that `--date` names. With no schedule a date stands for its start."""
    schedule = Timetable(**timetable(source))
    first, last = span_of(schedule, text, "--date")
    ticks = list(schedule.between(first, last)) if schedule.cron else [first]
    if len(ticks) == 1:
        return ticks[0]
    near = ticks[:1] or [schedule.before(first), schedule.after(last)]
    raise UsageError(
        f"The schedule has {len(ticks) or 'no'} ticks on {text}.",
        f"Name one, such as --date {' or '.join(f'{tick.astimezone(schedule.zone):%Y-%m-%dT%H:%M}' for tick in near)}.",
    )


def _earlier_runs(
    client: SyncPrefectClient, flow: Flow[..., Any], given: Mapping[str, Any], time: datetime | None
) -> Iterator[FlowRun]:
    """The runs with these parameters that have begun, newest first, whether by hand or on a worker."""
    match: dict[str, Any] = {"parent_task_run_id": {"is_null_": True}}
    if time:
        match["expected_start_time"] = {"after_": time, "before_": time}
    runs, defaults = newest_first(client, match, {"name": {"any_": [flow.name]}}), defaults_of(flow)
    return (run for run in runs if has_parameters(run, given, defaults))


def _to_continue(
    newest: FlowRun | None, flow: Flow[..., Any], time: datetime | None, request: Resume
) -> FlowRun | None:
    none = (
        f"There is no run of {flow.name} with these parameters{' for that date' if time else ''} to continue"
    )
    if not newest and request.again:
        raise SlotwiseError(f"{none}.", "Run the whole pipeline first.")
    if not newest:
        logger().warning("%s: starting anew.", none)
    return newest


def _refuse_if_running(runs: Iterable[FlowRun]) -> None:
    for each in runs:
        if each.state_type != StateType.COMPLETED and Overview(each).has_work_going():
            raise still_running(each)
