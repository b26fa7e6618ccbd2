"""`slotwise pipeline backfill`: its plan, its progress and its table of dates."""

import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from slotwise.cli.server import prefect_server
from slotwise.common.errors import SlotwiseError, UsageError
from slotwise.common.output import Format, write_rows
from slotwise.common.text import count, progress_bar
from slotwise.pipelines.build import backfill
from slotwise.pipelines.build.backfill import Tick
from slotwise.pipelines.build.plan import timetable
from slotwise.pipelines.build.run import flow_of, span_of
from slotwise.pipelines.language.sources import PipelineFile
from slotwise.pipelines.schedule.timetable import Timetable

MOST_AT_ONCE = 100
MOST_ERRORS_SHOWN = 5


def run_backfill(
    source: PipelineFile,
    platform: Path | None,
    given: Mapping[str, Any],
    dates: tuple[str, str],
    concurrency: int,
    rerun: bool,
    only_plan: bool,
    format: Format,
) -> None:
    schedule = Timetable(**timetable(source))
    first, last = span_of(schedule, dates[0], "--from")[0], span_of(schedule, dates[1], "--to")[1]
    if last < first:
        raise UsageError("--to comes before --from.")
    if not 1 <= concurrency <= MOST_AT_ONCE:
        raise UsageError(f"--concurrency must be from 1 to {MOST_AT_ONCE}, not {concurrency}.")
    if concurrency > (most := source.pipeline.max_active_runs or concurrency):
        print(f"The pipeline's max_active_runs allows {most} at once.", file=sys.stderr)
    times = backfill.ticks_between(schedule, first, last)

    def dated(tick: Tick) -> tuple[str, str]:
        local = tick.time.astimezone(schedule.zone)
        return str(local.date()), local.isoformat()

    with prefect_server(), flow_of(source, platform) as flow:
        ticks = backfill.plan(flow, given, times, rerun)
        actions = ", ".join(f"{n:,} to {action}" for action, n in Counter(t.action for t in ticks).items())
        print(f"{count(len(ticks), 'tick')} of {flow.name}: {actions}.", file=sys.stderr)
        if only_plan:
            return write_rows(
                ["date", "time", "action"], ((*dated(each), each.action) for each in ticks), format
            )
        try:
            backfill.carry_out(
                flow, given, schedule, ticks, min(concurrency, most), lambda: _show_progress(ticks)
            )
        finally:
            columns = ["date", "time", "state", "duration", "id", "error"][: 5 if format == "table" else 6]
            rows = (
                (
                    *dated(t),
                    t.state,
                    t.seconds and round(t.seconds, 2),
                    t.flow_run and str(t.flow_run.id),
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


def _show_progress(ticks: Sequence[Tick]) -> None:
    states = Counter(tick.state for tick in ticks)
    done = len(ticks) - states["NotStarted"] - states["Running"]
    failed = f", {done - states['Succeeded']:,} failed" if done > states["Succeeded"] else ""
    print(
        f"{progress_bar(done, len(ticks))} {done:,} of {count(len(ticks), 'tick')} done{failed}",
        file=sys.stderr,
    )
