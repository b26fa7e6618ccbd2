"""`slotwise grid`."""

import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import groupby, islice
from pathlib import Path
from statistics import median
from typing import Annotated

from cyclopts import Parameter, validators
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.filters import FlowFilter
from prefect.client.schemas.schedules import CronSchedule
from rich.console import Console
from rich.text import Text

from slotwise.cli.naming import Names, fields_of
from slotwise.cli.server import prefect_server
from slotwise.cli.status_view import state_of
from slotwise.common.errors import SlotwiseError, UsageError
from slotwise.common.output import Format, write_rows
from slotwise.common.text import duration, printable
from slotwise.engine.cancel import at_once
from slotwise.engine.overview import Overview, StatusRow
from slotwise.engine.similar_runs import newest_first
from slotwise.pipelines.schedule import grid as grids
from slotwise.pipelines.schedule.environment import DEFAULT, Environment
from slotwise.pipelines.schedule.grid import LAST, LOOKS, OTHER_LOOK, Cell, Grid
from slotwise.pipelines.schedule.ticks import Ticks
from slotwise.state.ledger.task_records import SUCCEEDED
from slotwise.state.tick import Tick

MOST_TICKS = 1000
# The environments of a pipeline are looked for among this many of its newest runs.
MOST_RUNS_SEARCHED = 200


def grid(
    pipeline: str,
    /,
    *,
    start: Annotated[str | None, Parameter(name="--from")] = None,
    to: str | None = None,
    last: Annotated[int | None, Parameter(validator=validators.Number(gte=1, lte=MOST_TICKS))] = None,
    task: str | None = None,
    environment: str | None = None,
    format: Format = "table",
) -> None:
    """Show a pipeline's tasks by its ticks.

    Example: `slotwise grid nightly --from 2026-01-01 --to 2026-01-31`

    Parameters
    ----------
    pipeline
        The pipeline's name, or its YAML file.
    start
        The first date.
    to
        The last date, which is included.
    last
        Show only this many of the newest ticks. Without --from, that is 31.
    task
        Show this task's items instead, those that have slowed most first.
    environment
        The environment, where the pipeline has run in several.
    format
        How to print the result.
    """
    with prefect_server(), get_client(sync_client=True) as client:
        ticks = _ticks_of(client, pipeline, environment)
        found = _read(ticks, start, to, last or (MOST_TICKS if start else LAST))
        found = _of_items(ticks, found, task) if task else found
    if format == "table":
        return _draw(found)
    names = [task] if task else []
    rows = (
        (
            str(time.date()),
            *names,
            name,
            cell.state,
            cell.seconds and round(cell.seconds, 2),
            time.isoformat(),
        )
        for at, time in enumerate(found.local_times)
        for name, cell in ((name, cells[at]) for name, cells in found.rows.items())
    )
    return write_rows(
        ["date", "task", *(["item"] if task else []), "state", "duration", "time"], rows, format
    )


def _ticks_of(client: SyncPrefectClient, pipeline: str, wanted: str | None) -> Ticks:
    if Path(pipeline).is_file():
        from slotwise.pipelines.language.sources import load

        [source] = load([Path(pipeline)])
        if not wanted:
            return Ticks(client, Environment.of_platform(source.platform), source.pipeline.name)
        pipeline = source.pipeline.name
    flow = {"name": {"any_": [pipeline]}}
    deployments = client.read_deployments(flow_filter=FlowFilter.model_validate(flow))
    runs = islice(newest_first(client, {}, flow), MOST_RUNS_SEARCHED)
    used = [*map(Environment.of, deployments), *map(Environment.of, runs)]
    found = {each.name: each for each in used if each.name and (not wanted or each.is_called(wanted))}
    earlier = {name for each in found.values() for name in each.earlier}
    found = {name: each for name, each in found.items() if name not in earlier}
    if len(found) > 1:
        raise UsageError(
            f"{pipeline} has run in several environments: {', '.join(found)}.", "Add --environment."
        )
    return Ticks(client, next(iter(found.values()), Environment(wanted or DEFAULT)), pipeline)


def _read(ticks: Ticks, start: str | None, to: str | None, most: int) -> Grid:
    """With no --to, a schedule that is switched on is shown up to now, so that a night with no run stands out."""
    now = datetime.now(UTC)
    stored = ticks.outcomes.between(None, datetime(9000, 1, 1, tzinfo=UTC))
    timetable, deployment = grids.timetable_of(stored), ticks.deployment
    schedules = [each for each in (deployment.schedules if deployment else []) if each.active]
    if cron := next((each.schedule for each in schedules if isinstance(each.schedule, CronSchedule)), None):
        timetable = replace(timetable, cron=cron.cron, timezone=cron.timezone or "UTC")
    first = timetable.range_of(start, "--from")[0] if start else None
    last = timetable.range_of(to, "--to")[1] if to else None
    if first and last and last < first:
        raise UsageError("--to comes before --from.")
    shown = grids.columns(stored, timetable, first, last or (now if cron else None), most)
    # The locks and the runs have the ticks that are live, or still to begin.
    live = ticks.between(
        first or (shown[0].time if shown else now), last or max([now, *(t.time for t in shown)])
    )
    known = list({tick.key: tick for tick in [*stored, *live]}.values())
    if (
        not (shown := grids.columns(known, timetable, first, last or (now if cron else None), most))
        or not known
    ):
        raise SlotwiseError(
            f"No tick of {ticks.pipeline} is known{' in that range' if known else ''}.",
            "`slotwise runs` lists the pipelines' runs and their environments.",
        )
    found = grids.grid_of(shown, timetable, ticks.tasks_of)
    newest = max(known, key=lambda tick: (bool(tick.tasks), tick.began)).tasks or {}
    return found if found.rows else replace(found, rows=dict.fromkeys(newest, found.whole_runs))


def _of_items(ticks: Ticks, tasks: Grid, task: str) -> Grid:
    """The items come from the runs' ledgers, so a run that has been deleted has none."""
    faults: list[UsageError] = []

    def cells(tick: Tick) -> dict[str, Cell]:
        if not (run := ticks.flow_run(tick)):
            return {}
        overview = Overview(run)
        names = Names(overview, overview.rows(ask_services=False))
        try:
            return dict(_items(names, task))
        except UsageError as error:
            faults.append(error)
            return {}

    found = at_once(cells, tasks.ticks, most=4)
    if not any(found):
        raise faults[0] if faults else UsageError(f"{task} has no items in these ticks' runs.")
    gaps = [replace(tick, state=grids.ABSENT) if tick.run else tick for tick in tasks.ticks]
    rows = grids.rows_of(gaps, found)
    return replace(tasks, rows=dict(sorted(rows.items(), key=lambda row: -_slowed(row[1]))))


def _items(names: Names, task: str) -> Iterator[tuple[str, Cell]]:
    """An item goes by its key, or else by its first field if that tells it apart, since a watermark changes."""
    by_label: defaultdict[str, list[StatusRow]] = defaultdict(list)
    for row in (row for row in names.rows(task, ()) if row.item not in (None, "run")):
        by_label[str(row.item)].append(row)
    firsts = {label: next(iter(fields_of(label).values()), label) for label in by_label}
    are_distinct = len(set(firsts.values())) == len(firsts)
    for label, rows in by_label.items():
        key = " ".join(fields_of(label).get(each.casefold(), "") for each in names.key_of(rows[0])).strip()
        # An item's steps count without their waits for slots.
        parts = [row.duration for row in [row for row in rows if not row.key] or rows if row.duration]
        state = next((row.state for row in rows if row.key), None) or state_of(row.state for row in rows)
        yield key or (firsts[label] if are_distinct else label), Cell(state, sum(parts) if parts else None)


def _times(cells: Sequence[Cell]) -> list[float]:
    return [cell.seconds for cell in cells if cell.seconds is not None and cell.state == SUCCEEDED]


def _slowed(cells: Sequence[Cell]) -> float:
    """How many seconds longer its newest success took than the earlier ones usually did."""
    *earlier, newest = _times(cells) or [0.0]
    return newest - median(earlier) if earlier else 0.0


def _draw(found: Grid) -> None:
    rows = [
        ("(whole run)", found.whole_runs),
        *((printable(n)[:60], cells) for n, cells in found.rows.items()),
    ]
    width, times = max(len(name) for name, _ in rows), found.local_times
    has_hours = len({each.date() for each in times}) < len(times)
    span, unit = ("%Y-%m-%d", "%H") if has_hours else ("%Y-%m", "%d")
    groups = ((name, 3 * len(list(group))) for name, group in groupby(f"{each:{span}}" for each in times))
    # A name that has no room keeps its end, which is what changes.
    heading = "".join(f"{name if len(name) < room else name[-2:]:<{room}}" for name, room in groups)
    console = Console(file=sys.stdout, soft_wrap=True, highlight=False, markup=False)
    console.print(f"{'':<{width}}  {heading if heading[3:].strip() else format(times[0], span)}".rstrip())
    console.print(
        f"{'':<{width}}  {' '.join(f'{each:{unit}}' for each in times)}  {'newest':>8}  {'usual':>8}"
    )
    for name, cells in rows:
        signs = (
            Text(f" {sign} ", colour) for sign, colour in (LOOKS.get(c.state, OTHER_LOOK) for c in cells)
        )
        seconds = _times(cells)
        took = (
            f" {duration(seconds[-1]):>8}  {duration(median(seconds[:-1] or seconds)):>8}" if seconds else ""
        )
        (line := Text.assemble(f"{name:<{width}}  ", *signs, took)).rstrip()
        console.print(line)
    states = dict.fromkeys(cell.state for _, cells in rows for cell in cells)
    console.print("\n" + "  ".join(f"{LOOKS.get(state, OTHER_LOOK)[0]} {state}" for state in states))
