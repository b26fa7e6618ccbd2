"""Running a pipeline now: its generated module, in this process."""

import json
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any

from prefect import Flow
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas import FlowRun, StateType

from slotwise.common.errors import SlotwiseError
from slotwise.common.logs import logger
from slotwise.engine.managed import started_from
from slotwise.engine.overview import Overview
from slotwise.engine.results import Run, RunsFailed
from slotwise.engine.similar_runs import MOST_RUNS_COMPARED, newest_first, still_running
from slotwise.pipelines.build.backfill import Asker, Row
from slotwise.pipelines.build.generate import generate
from slotwise.pipelines.build.modules import load_flow
from slotwise.pipelines.build.plan import timetable
from slotwise.pipelines.language.sources import PipelineFile
from slotwise.pipelines.runtime.resume import ask_to_resume, review
from slotwise.pipelines.schedule.dated_runs import ANYWAY, FILES, SKIPPED, defaults_of
from slotwise.pipelines.schedule.environment import Environment
from slotwise.pipelines.schedule.run_names import overrides_of
from slotwise.pipelines.schedule.ticks import KEEP, Ticks
from slotwise.pipelines.schedule.timetable import Timetable
from slotwise.server.restart import run_again, run_pending
from slotwise.server.run_times import is_dated
from slotwise.state.ledger.task_records import SUCCEEDED, Resume


def run(
    source: PipelineFile,
    platform: Path | None,
    given: Mapping[str, Any],
    time: datetime | None,
    request: Resume | None,
    rerun: bool,
    run_anyway: bool,
    files: Sequence[str],
) -> list[Run]:
    """With a `request`, continue the newest run with these parameters."""
    with flow_of(source, platform) as flow, get_client(sync_client=True) as client:
        asker = asker_for(client, source, flow, given, rerun)
        ticks, labels = asker.ticks, asker.ticks.environment.labels
        earlier = _earlier_runs(ticks, given, time)
        if request and (flow_run := _to_continue(next(earlier, None), flow, time, request)):
            overview = Overview(flow_run)
            flow_run = overview.flow_run
            ask_to_resume(overview, request, review(flow, overview, given, request))
            logger().info("Continuing the run %r (%s).", flow_run.name, flow_run.id)
            client.update_flow_run_labels(flow_run.id, dict(labels))
            return run_again(flow, flow_run, dict(given))  # type: ignore[no-any-return]
        if time and not run_anyway:
            return _run_tick(asker, time)
        if not run_anyway:
            undated = [run for run in islice(earlier, MOST_RUNS_COMPARED) if not is_dated(run)]
            _refuse_if_running(undated)
            if undated:
                _say_if_unfinished(undated[0])
        labels |= {ANYWAY: "true"} if run_anyway else {}
        labels |= {FILES: json.dumps(dict.fromkeys(files, ""))} if files else {}
        return run_pending(flow, asker.new_run(labels, time), dict(given))  # type: ignore[no-any-return]


def asker_for(
    client: SyncPrefectClient,
    source: PipelineFile,
    flow: Flow[..., Any],
    given: Mapping[str, Any],
    rerun: bool,
) -> Asker:
    ticks = Ticks(client, Environment.of_platform(source.platform), flow.name, defaults_of(flow))
    return Asker(flow, ticks, Timetable(**timetable(source)), given, rerun)


def _run_tick(asker: Asker, time: datetime) -> list[Run]:
    """A tick that another run has done, or is doing, gives that run's outcome."""
    ticks, wanted = asker.ticks, asker.ticks.tick(time, asker.given)
    # The work of a run that was killed is continued only when someone says so.
    if (run := ticks.flow_run(ticks.now(wanted))) and (overview := Overview(run)).was_killed:
        _refuse_if_running([overview.flow_run])
    answer = asker.settle(time, asker.ask(time))
    if answer.lock or not (tick := answer.tick):
        return asker.run(time, answer)
    tasks = ticks.tasks_of(tick).items()
    runs = [Run(each["state"], duration=each["duration"], item={"task": name}) for name, each in tasks]
    if tick.state == SUCCEEDED:
        logger().warning(
            "This tick has succeeded%s. To run it again, add --rerun.",
            f", in the run {tick.run}" if tick.run else "",
        )
        return runs
    row = Row(time, KEEP)
    row.take(tick)
    failure = RunsFailed(str(row.error))
    failure.runs = runs
    raise failure


@contextmanager
def flow_of(source: PipelineFile, platform: Path | None) -> Iterator[Flow[..., Any]]:
    origin = {"pipeline": str(source.path), "platform": platform and str(platform)}
    with tempfile.TemporaryDirectory(prefix="slotwise-") as name, started_from(origin):
        folder = Path(name).resolve()
        yield load_flow(source, generate(source, folder), folder / source.module)


def _earlier_runs(ticks: Ticks, given: Mapping[str, Any], time: datetime | None) -> Iterator[FlowRun]:
    """This environment's runs with these parameters that have begun, newest first, by hand or on a worker."""
    if time:
        return filter(None, [ticks.flow_run(ticks.now(ticks.tick(time, given)))])
    match = {"parent_task_run_id": {"is_null_": True}, "state": {"name": {"not_any_": [SKIPPED]}}}
    runs, overrides = (
        newest_first(ticks.client, match, {"name": {"any_": [ticks.pipeline]}}),
        overrides_of(given, ticks.defaults),
    )
    alike = (run for run in runs if overrides_of(run.parameters, ticks.defaults) == overrides)
    return (run for run in alike if ticks.environment.has(run, ticks.deployment))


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


def _say_if_unfinished(last: FlowRun) -> None:
    if last.state_type != StateType.COMPLETED:
        logger().warning(
            "The last run with these parameters, %r, did not succeed, and this one starts from the beginning. "
            "To continue that one instead: slotwise resume %s",
            last.name,
            last.id,
        )
