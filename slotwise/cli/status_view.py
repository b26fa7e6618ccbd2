"""Printing where a run stands, once or live."""

import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple

from prefect.client.orchestration import get_client
from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from slotwise.cli.naming import Names
from slotwise.common.output import Format, write_rows
from slotwise.common.text import duration, printable
from slotwise.compat.log_messages import cause_in
from slotwise.engine.overview import COLUMNS, Overview, StatusRow, counted, innermost, places_marked_as_passed
from slotwise.pipelines.schedule.environment import DEFAULT, Environment
from slotwise.server.run_tree import flow_runs_under, task_runs_of
from slotwise.state.ledger.task_records import FAILED, NOT_STARTED, RUNNING, SKIPPED, SUCCEEDED, WAITING

WATCH_SECONDS = 1.0
# After a kill each refresh asks the services about every unfinished run.
WATCH_SECONDS_AFTER_A_KILL = 5.0
MOST_ERROR_CHARACTERS_IN_A_TABLE = 100
MOST_ROWS_NOTED = 20
OTHER = "Other"
COUNTED = (SUCCEEDED, FAILED, RUNNING, SKIPPED, OTHER)


class Selection(NamedTuple):
    task: str | None = None
    items: Sequence[str] = ()
    failed: bool = False
    all: bool = False


def print_status(
    overview: Overview, format: Format, only: Selection | None = None, advise: bool = True
) -> None:
    """Unless more or less is asked for, a table has each task's counts, and then what needs attention."""
    rows, only = overview.rows() or list(_prefect_task_runs(overview)), only or Selection()
    print(printable(_summary(overview, rows)), file=sys.stderr)
    rows = Names(overview, rows).rows(only.task, only.items)
    if only.failed:
        _print_rows(_in_trouble(rows), format)
    elif format != "table" or only.all or only.task:
        _print_rows(rows, format)
    else:
        write_rows(
            ["task", "state", "duration", "items", *map(str.lower, COUNTED)], _counts(overview, rows), format
        )
        trouble = set(map(id, _in_trouble(rows)))
        if noted := [row for row in rows if id(row) in trouble or row.mark]:
            print()
            _print_rows(noted[:MOST_ROWS_NOTED], format)
        if more := len(noted[MOST_ROWS_NOTED:]):
            print(f"--failed shows the other {more:,}.", file=sys.stderr)
    if advise and not overview.is_live and overview.state != "Completed":
        print(f"To continue this run: slotwise resume {overview.flow_run.id}", file=sys.stderr)


def _print_rows(rows: Sequence[StatusRow], format: Format) -> None:
    """A table leaves out the columns after `state` that are empty, and cuts errors short unless it has one row."""
    columns = list(COLUMNS)
    if format == "table":
        columns = [name for at, name in enumerate(columns) if at < 3 or any(getattr(r, name) for r in rows)]

    def cells(row: StatusRow) -> Sequence[object]:
        error = row.error
        if error and format == "table" and rows[1:] and len(error) > MOST_ERROR_CHARACTERS_IN_A_TABLE:
            error = f"{error[: MOST_ERROR_CHARACTERS_IN_A_TABLE - 3]}..."
        row = replace(row, error=error, duration=row.duration and round(row.duration, 2))
        return [getattr(row, name) for name in columns]

    write_rows(columns, map(cells, rows), format)


def _in_trouble(rows: Sequence[StatusRow]) -> list[StatusRow]:
    """The innermost rows that have gone wrong. The rows that they lie under only repeat them."""
    found = [row for row in rows if row.state not in (SUCCEEDED, SKIPPED, WAITING, NOT_STARTED, RUNNING)]
    places = [f"{row.path}/{row.key}" if row.key else row.path for row in found]
    around = {place.rsplit("/", up)[0] for place in places for up in range(1, place.count("/") + 1)}
    settled = places_marked_as_passed(rows)
    return [
        row
        for row, place in zip(found, places, strict=True)
        if place not in around and not place.startswith(settled)
    ]


def _counts(overview: Overview, rows: Sequence[StatusRow]) -> Iterator[Sequence[object]]:
    """A line for each task and step. The same task of all the pipelines that one task has called shares a line."""
    groups: defaultdict[str, list[StatusRow]] = defaultdict(list)
    for row in rows:
        groups[
            overview.title(row.path, with_items=False)
            if "/" in row.task and overview.contents.tasks
            else row.task
        ].append(row)
    for name, group in groups.items():
        own = [row for row in group if row.item is None]
        items = [row for row in group if row.item not in (None, "run")] or (own if own[1:] else [])
        states = Counter(row.state if row.state in COUNTED else OTHER for row in items)
        numbers = [states.total(), *(states[each] for each in COUNTED)]
        state = own[0].state if len(own) == 1 else state_of(row.state for row in own or group)
        seconds = own[0].duration if len(own) == 1 else None
        yield [name, state, seconds and round(seconds, 2), *(number or None for number in numbers)]


def state_of(states: Iterable[str]) -> str:
    """The state that says most of several."""
    found = set(states)
    order = [
        RUNNING,
        *sorted(found - {WAITING, NOT_STARTED, SUCCEEDED, SKIPPED}),
        WAITING,
        NOT_STARTED,
        SUCCEEDED,
    ]
    return next((state for state in order if state in found), SKIPPED)


def watch_until_the_end(overview: Overview) -> Overview:
    """The live view is on standard error. Where that is no terminal, it gets a line for each change."""
    console, said = Console(stderr=True), ""
    with Live(console=console, transient=True, auto_refresh=False) as live:
        while True:
            rows = overview.rows(ask_services=not overview.is_live)
            running = [row for row in innermost(rows) if row.state == RUNNING and row.item is not None]
            if not (overview.is_live or (overview.was_killed and running)):
                return overview
            summary = printable(_summary(overview, rows))
            if console.is_terminal:
                live.update(Group(Text(summary), _slots(running[: max(console.height - 4, 1)])), refresh=True)
            elif summary != said:
                said = summary
                print(summary, file=sys.stderr)
            time.sleep(WATCH_SECONDS if overview.is_live else WATCH_SECONDS_AFTER_A_KILL)
            overview = overview.refreshed()


def _slots(running: Sequence[StatusRow]) -> Table:
    table = Table("task", "item", "id", "running for", box=None)
    for row in running:
        texts = (row.task, row.item, row.id or "", duration(row.duration or 0))
        table.add_row(*(Text(printable(text), no_wrap=True, overflow="ellipsis") for text in texts))
    return table


def _summary(overview: Overview, rows: list[StatusRow]) -> str:
    states = counted(rows)
    counts = ", ".join(f"{number:,} {state}" for state, number in states.items())
    run, killed = overview.flow_run, " (its process is gone)" if overview.was_killed else ""
    where = f" in {name}" if (name := Environment.of(run).name) not in ("", DEFAULT) else ""
    end = overview.is_live and overview.contents.expected_end
    expected = _expected(datetime.fromisoformat(end).astimezone()) if end else ""
    return f"{run.name} ({run.id}){where}: {overview.state}{killed}. {counts}{expected}".strip()


def _expected(end: datetime) -> str:
    return f". {'Expected' if end > datetime.now(UTC) else 'It was expected'} to end at {end:%H:%M:%S %Z}"


def _prefect_task_runs(overview: Overview) -> Iterator[StatusRow]:
    """A run that has started no remote work, such as the stock ETL, has only Prefect's own records."""
    with get_client(sync_client=True) as client:
        for run in task_runs_of(client, flow_runs_under(client, [overview.flow_run])):
            state = run.state
            if state and state.is_completed():
                yield StatusRow(run.name, None, "Succeeded", duration=run.total_run_time.total_seconds())
            elif state and state.is_final():
                yield StatusRow(run.name, None, str(state.name), error=cause_in(state.message))
            else:
                yield StatusRow(run.name, None, str(run.state_name) if overview.is_live else "Interrupted")
