"""`slotwise pipeline backfill`: its plan, its progress and its table of dates."""

import sys
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from prefect.client.orchestration import get_client
from prefect.client.schemas.objects import WorkerStatus

from slotwise.cli.server import prefect_server
from slotwise.common.errors import SlotwiseError, UsageError
from slotwise.common.output import Format, write_rows
from slotwise.common.text import count, progress_bar
from slotwise.pipelines.build.backfill import Asker, Row, ticks_between
from slotwise.pipelines.build.plan import timetable
from slotwise.pipelines.build.run import asker_for, flow_of
from slotwise.pipelines.language.sources import PipelineFile
from slotwise.pipelines.schedule import deployed_backfill
from slotwise.pipelines.schedule.environment import Environment
from slotwise.pipelines.schedule.grid_artifact import update_grid
from slotwise.pipelines.schedule.ticks import KEEP
from slotwise.pipelines.schedule.timetable import Timetable
from slotwise.state.ledger.task_records import NOT_STARTED, RUNNING

MOST_AT_ONCE = 100
MOST_ERRORS_SHOWN = 5
WATCH_SECONDS = 2.0


def run_backfill(
    source: PipelineFile,
    platform: Path | None,
    given: Mapping[str, Any],
    dates: tuple[str, str],
    concurrency: int,
    rerun: bool,
    how: Literal["plan", "here", "deployed", "detach"],
    format: Format,
) -> None:
    schedule = Timetable(**timetable(source))
    first, last = schedule.range_of(dates[0], "--from")[0], schedule.range_of(dates[1], "--to")[1]
    if last < first:
        raise UsageError("--to comes before --from.")
    if not 1 <= concurrency <= MOST_AT_ONCE:
        raise UsageError(f"--concurrency must be from 1 to {MOST_AT_ONCE}, not {concurrency}.")
    if concurrency > (most := source.pipeline.max_active_runs or concurrency):
        print(f"The pipeline's max_active_runs allows {most} at once.", file=sys.stderr)
    times = ticks_between(schedule, first, last)

    def dated(tick: Row) -> tuple[str, str]:
        local = tick.time.astimezone(schedule.zone)
        return str(local.date()), local.isoformat()

    with prefect_server(), flow_of(source, platform) as flow, get_client(sync_client=True) as client:
        asker = asker_for(client, source, flow, given, rerun)
        ticks = asker.plan(times)
        actions = ", ".join(f"{n:,} to {action}" for action, n in Counter(t.action for t in ticks).items())
        print(f"{count(len(ticks), 'tick')} of {flow.name}: {actions}.", file=sys.stderr)
        if how == "plan":
            return write_rows(
                ["date", "time", "action"], ((*dated(each), each.action) for each in ticks), format
            )
        asker.ticks.store_earlier_runs()
        if how != "here":
            _start_on_workers(asker, ticks, min(concurrency, most))
        if how == "detach":
            return None
        try:
            if how == "here":
                asker.backfill(ticks, min(concurrency, most), lambda: _show_progress(ticks))
                update_grid(asker.ticks)
            else:
                _watch(asker, ticks)
        finally:
            columns = ["date", "time", "state", "duration", "id", "error"][: 5 if format == "table" else 6]
            rows = (
                (
                    *dated(t),
                    t.state,
                    t.seconds and round(t.seconds, 2),
                    t.run,
                    t.error,
                )
                for t in ticks
            )
            write_rows(columns, (row[: len(columns)] for row in rows), format)
    if failed := [tick for tick in ticks if tick.state != "Succeeded"]:
        causes = [f"{dated(tick)[0]}: {tick.error}" for tick in failed[:MOST_ERRORS_SHOWN]]
        raise SlotwiseError(
            "\n".join([f"{len(failed):,} of {count(len(ticks), 'tick')} did not succeed.", *causes]),
            f"Run this command again{' without --rerun' if rerun else ''} to continue them.",
        )
    return None


def _start_on_workers(asker: Asker, rows: Sequence[Row], concurrency: int) -> None:
    ticks, deployment = asker.ticks, asker.ticks.deployment
    if not (deployment and Environment.of(deployment).name):
        raise SlotwiseError(
            f"{ticks.pipeline} has no deployment in the environment {ticks.environment.name}.",
            "Deploy it: slotwise pipeline deploy FILE",
        )
    backfill = deployed_backfill.Backfill(rows[-1].time.isoformat(), asker.since.isoformat(), asker.rerun)
    deployed_backfill.start(ticks, asker.schedule, backfill, rows[0].time, asker.given, concurrency)
    pool = str(deployment.work_pool_name)
    print(f"The workers of the pool {pool} run them, also once this command has ended.", file=sys.stderr)
    if not any(each.status == WorkerStatus.ONLINE for each in ticks.client.read_workers_for_work_pool(pool)):
        print(f"None is online now. To start one: prefect worker start --pool {pool}", file=sys.stderr)


def _watch(asker: Asker, rows: Sequence[Row]) -> None:
    """Follow the range until no run in it is going. A run makes the next one before it lets go of its tick."""
    pending, was_idle = (
        {asker.ticks.tick(row.time, asker.given).key: row for row in rows if row.action != KEEP},
        False,
    )
    while pending:
        before = [row.state for row in rows]
        known = {tick.key: tick for tick in asker.ticks.between(rows[0].time, rows[-1].time)}
        for key, row in pending.items():
            tick = known.get(key)
            row.error = None
            row.take(
                tick
                if tick and (tick.state == RUNNING or (tick.ended or tick.began) >= asker.since)
                else None
            )
        if before != [row.state for row in rows]:
            _show_progress(rows)
        is_idle = all(row.state != RUNNING for row in rows)
        if is_idle and (was_idle or all(row.state != NOT_STARTED for row in rows)):
            return
        was_idle = is_idle
        time.sleep(WATCH_SECONDS)


def _show_progress(ticks: Sequence[Row]) -> None:
    states = Counter(tick.state for tick in ticks)
    done = len(ticks) - states["NotStarted"] - states["Running"]
    failed = f", {done - states['Succeeded']:,} failed" if done > states["Succeeded"] else ""
    print(
        f"{progress_bar(done, len(ticks))} {done:,} of {count(len(ticks), 'tick')} done{failed}",
        file=sys.stderr,
    )
