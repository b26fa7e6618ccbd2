"""Running a pipeline now: its generated module, in this process."""

import tempfile
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from prefect import Flow
from prefect.client.orchestration import get_client
from prefect.client.schemas import FlowRun

from slotwise.common.errors import SlotwiseError, UsageError
from slotwise.common.logs import logger
from slotwise.engine.caller import Caller, Outputs, called_by
from slotwise.engine.managed import started_from
from slotwise.engine.overview import Overview
from slotwise.engine.results import Run
from slotwise.engine.similar_runs import newest_first
from slotwise.pipelines.build.calls import calls, timetable
from slotwise.pipelines.build.generate import generate
from slotwise.pipelines.build.modules import load_flow
from slotwise.pipelines.language.problems import suggest
from slotwise.pipelines.language.sources import PipelineFile
from slotwise.pipelines.runtime.dated_runs import create_run, has_parameters, root_runs_between
from slotwise.pipelines.runtime.graph import Rerun, rerunning
from slotwise.pipelines.runtime.timetable import Timetable
from slotwise.server.restart import run_again


def run(
    source: PipelineFile,
    platform: Path | None,
    given: Mapping[str, Any],
    resume: bool,
    time: datetime | None = None,
    rerun: Rerun | None = None,
) -> list[Run]:
    with flow_of(source, platform) as flow, called_by(Caller(Outputs.UNUSED)), rerunning(rerun or Rerun()):
        flow_run = _newest_run(flow, given, time, must_be_finished=bool(rerun)) if resume or rerun else None
        if time and not flow_run:
            with get_client(sync_client=True) as client:
                flow_run = create_run(
                    client, flow, given, Timetable(**timetable(source)), time, once=uuid.uuid4()
                )
        runs: list[Run] = run_again(flow, flow_run, dict(given)) if flow_run else flow(**given)
        return runs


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


def part_of(source: PipelineFile, starts: list[str], only: list[str]) -> Rerun | None:
    """What `--from` and `--only` choose."""
    if starts and only:
        raise UsageError("--from and --only do not go together.")
    needs = {call.name: call.options.get("depends_on", ()) for call in calls(source)}
    for name in (name for name in [*starts, *only] if name not in needs):
        raise UsageError(f"The pipeline has no task {name!r}.", suggest(name, needs))
    chosen = {*starts, *only}
    for name in needs if starts else ():
        chosen |= {name} if chosen.intersection(needs[name]) else set()
    return Rerun(chosen, bool(only)) if chosen else None


def _newest_run(
    flow: Flow[..., Any], given: Mapping[str, Any], time: datetime | None, must_be_finished: bool
) -> FlowRun | None:
    """The newest run with these parameters, whether it was started by hand or by a worker.

    Tasks are not resumed one by one, because a task that the run skipped would find its success of the day before.
    """
    with get_client(sync_client=True) as client:
        if time:
            started = [run for run in root_runs_between(client, flow, given, time, time) if run.start_time]
            earlier = max(started, key=lambda run: str(run.start_time), default=None)
        else:
            runs = newest_first(
                client, {"parent_task_run_id": {"is_null_": True}}, {"name": {"any_": [flow.name]}}
            )
            earlier = next((run for run in runs if has_parameters(run, flow, given)), None)
    none = (
        f"There is no run of {flow.name} with these parameters{' for that date' if time else ''} to continue"
    )
    if must_be_finished and not earlier:
        raise SlotwiseError(f"{none}.", "Run the whole pipeline first.")
    if must_be_finished and earlier and Overview(earlier).is_live:
        raise SlotwiseError(
            f"The run {earlier.name!r} has not ended.", f"To stop it: slotwise cancel {earlier.id}"
        )
    if earlier:
        logger().info("Continuing the run %r (%s).", earlier.name, earlier.id)
    else:
        logger().warning("%s: starting anew.", none)
    return earlier
