"""`slotwise mark`."""

import getpass
import socket
import sys
from dataclasses import replace
from typing import Annotated, Literal

from cyclopts import Parameter
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas import FlowRun
from prefect.states import Failed

from slotwise.cli.find_run import find_root
from slotwise.cli.naming import Names
from slotwise.cli.server import prefect_server
from slotwise.common.errors import UsageError
from slotwise.common.output import Format, write_rows
from slotwise.engine.overruling import Overruling
from slotwise.engine.overview import Overview
from slotwise.pipelines.schedule.environment import Environment
from slotwise.server.run_times import time_of
from slotwise.state.ledger import outputs
from slotwise.state.ledger.task_records import FAILED, Mark
from slotwise.state.outcomes import Outcomes
from slotwise.values.codec import from_json

MOST_NOTE_CHARACTERS = 2000


def mark(
    flow_run: str,
    task: str,
    /,
    *item: str,
    state: Annotated[Literal["succeeded", "skipped", "failed"], Parameter(name="--as")],
    note: str = "",
    output: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    environment: str | None = None,
    format: Format = "table",
) -> None:
    """Overrule how a task or an item has ended. If it is running, it is cancelled first.

    Example: `slotwise mark "nightly 2026-01-31" copy orders --as skipped --note "The source is gone."`

    Parameters
    ----------
    flow_run
        The flow run's id or name.
    task
        A task, or a step as TASK.STEP.
    item
        One of its items: the value of its key, or FIELD=VALUE.
    state
        What is skipped stays skipped, and what is failed runs again.
    note
        Why. It is kept with your name and the time.
    output
        With `--as succeeded`, the JSON that later tasks read as its output.
    environment
        Look only at the runs of this environment.
    format
        How to print the result.
    """
    if len(note) > MOST_NOTE_CHARACTERS:
        raise UsageError(f"--note may have {MOST_NOTE_CHARACTERS:,} characters.")
    if output is not None and state != "succeeded":
        raise UsageError("--output goes with --as succeeded.")
    try:
        encoded = None if output is None else outputs.encoded({"output": from_json(output)})
    except (ValueError, RecursionError) as error:
        raise UsageError(f"--output is not JSON: {error}.", "Put text in double quotes.") from None
    with prefect_server(), get_client(sync_client=True) as client:
        overview = Overview(find_root(client, flow_run, environment, must_be_sure=True))
        row = Names(overview, rows := overview.rows()).one(task, item)
        by = f"{getpass.getuser()}@{socket.gethostname()}"
        made = Overruling(overview, rows, row).record(state.title(), by, note, encoded)
        run = (overview := overview.refreshed()).flow_run
        if made.state == FAILED and run.state and run.state.is_completed():
            _fail(client, run, made)
    write_rows(["task", "item", "state", "mark"], [(row.task, row.item, made.state, made.account)], format)
    if overview.is_live:
        print("The run goes on, and goes by the mark.", file=sys.stderr)
    else:
        print(f"To continue this run: slotwise resume {run.id}", file=sys.stderr)


def _fail(client: SyncPrefectClient, run: FlowRun, mark: Mark) -> None:
    """The run no longer counts as a success, for a backfill, a `wait` or `depends_on_past`."""
    client.set_flow_run_state(run.id, Failed(message=mark.account), force=True)
    outcomes = Outcomes(client, client.read_flow(run.flow_id).name, Environment.of(run).names)
    task = mark.task.split("/")[1].partition("#")[0]
    for tick in outcomes.between(time_of(run), time_of(run)):
        if tick.run == str(run.id) and tick.tasks:
            failed = {**tick.tasks.get(task, {}), "state": FAILED, "passed": False}
            outcomes.save(replace(tick, state=FAILED, tasks={**tick.tasks, task: failed}))
