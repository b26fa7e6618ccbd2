"""Printing where a run stands, once or live."""

import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import astuple, fields, replace
from datetime import datetime

from prefect.client.orchestration import get_client
from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from slotwise.common.output import Format, write_rows
from slotwise.common.text import duration, printable
from slotwise.compat.log_messages import cause_in
from slotwise.engine.overview import Overview, StatusRow
from slotwise.pipelines.schedule.environment import DEFAULT, Environment
from slotwise.server.run_tree import flow_runs_under, task_runs_of
from slotwise.state.ledger.task_records import RUNNING

WATCH_SECONDS = 1.0
# After a kill each refresh asks the services about every unfinished run.
WATCH_SECONDS_AFTER_A_KILL = 5.0
MOST_ERROR_CHARACTERS_IN_A_TABLE = 100


def print_status(overview: Overview, format: Format, advise: bool = True) -> None:
    rows = overview.rows() or list(_prefect_task_runs(overview))

    def cells(row: StatusRow) -> Sequence[object]:
        error = row.error
        if error and format == "table" and len(error) > MOST_ERROR_CHARACTERS_IN_A_TABLE:
            error = f"{error[: MOST_ERROR_CHARACTERS_IN_A_TABLE - 3]}..."
        return astuple(replace(row, error=error, duration=row.duration and round(row.duration, 2)))

    print(printable(_summary(overview, rows)), file=sys.stderr)
    write_rows([each.name for each in fields(StatusRow)], map(cells, rows), format)
    if advise and not overview.is_live and overview.state != "Completed":
        print(f"To continue this run: slotwise resume {overview.flow_run.id}", file=sys.stderr)


def watch_until_the_end(overview: Overview) -> Overview:
    """The live view is on standard error. Where that is no terminal, it gets a line for each change."""
    console, said = Console(stderr=True), ""
    with Live(console=console, transient=True, auto_refresh=False) as live:
        while True:
            rows = overview.rows(ask_services=not overview.is_live)
            running = [row for row in rows if row.state == RUNNING and row.item is not None]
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


def _summary(overview: Overview, rows: Sequence[StatusRow]) -> str:
    with_items = {row.task for row in rows if row.item is not None}
    # The items of a task with steps are counted by those steps.
    with_steps = {task.rpartition("/")[0] for task in with_items}
    counted = (row for row in rows if row.task not in (with_items if row.item is None else with_steps))
    states = Counter(row.state for row in counted)
    counts = ", ".join(f"{number:,} {state}" for state, number in states.items())
    run, killed = overview.flow_run, " (its process is gone)" if overview.was_killed else ""
    where = f" in {name}" if (name := Environment.of(run).name) not in ("", DEFAULT) else ""
    end = overview.is_live and overview.contents.expected_end
    expected = f". Expected to end at {datetime.fromisoformat(end).astimezone():%H:%M:%S %Z}" if end else ""
    return f"{run.name} ({run.id}){where}: {overview.state}{killed}. {counts}{expected}".strip()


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
