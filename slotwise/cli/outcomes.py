"""Running a service's flow from its command, and printing each item's outcome."""

import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext

from slotwise.common.output import Format, write_rows
from slotwise.common.text import printable
from slotwise.engine.order import Order
from slotwise.engine.results import Run, RunsFailed, describe


def show(run_flow: Callable[[], Sequence[Run] | Order], format: Format) -> None:
    """Run a remote flow and print each item's outcome, also where some failed."""
    from slotwise.cli.server import prefect_server
    from slotwise.engine.run_items import without_outputs

    try:
        with prefect_server(), nullcontext() if format == "json" else without_outputs():
            result = run_flow()
    except RunsFailed as failure:
        show_runs(failure.runs, format)
        raise
    if isinstance(result, Order):
        show_plan(result, format)
    else:
        show_runs(result, format)


def show_runs(runs: Sequence[Run], format: Format) -> None:
    # A table leaves links and errors to standard error, and only JSON can hold an output.
    columns = ["item", "id", "state", "duration", "url", "error", "output"][
        : {"table": 4, "csv": 6, "json": 7}[format]
    ]

    def row(run: Run) -> Sequence[object]:
        item = dict(run.item) if format == "json" else describe(run.item)
        seconds = run.duration and round(run.duration, 2)
        return (item, run.id, run.state, seconds, run.url, run.error, run.output)[: len(columns)]

    write_rows(columns, map(row, runs), format)


def show_plan(plan: Order, format: Format) -> None:
    rows = ((place, plan.labels[i], plan.sizes[i]) for place, i in enumerate(plan.order, 1))
    write_rows(["order", "item", "weight" if plan.unit else "seconds"], rows, format)
    print(f"\n{printable(plan.prediction)}", file=sys.stdout if format == "table" else sys.stderr)
