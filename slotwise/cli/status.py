"""`slotwise status`."""

from slotwise.common.output import Format


def status(
    flow_run: str,
    task: str | None = None,
    /,
    *item: str,
    watch: bool = False,
    failed: bool = False,
    all: bool = False,
    environment: str | None = None,
    format: Format = "table",
) -> None:
    """Show where each task and item of a run stands, also after a kill.

    Example: `slotwise status "adf copy_table" --watch`

    Parameters
    ----------
    flow_run
        The flow run's id or name.
    task
        Show only this task, or a step as TASK.STEP.
    item
        Show only this item of it: the value of its key, or FIELD=VALUE.
    failed
        Show only what needs attention.
    all
        Show every task and item, as CSV and JSON always do.
    watch
        Show the slots live until the run ends.
    environment
        Look only at the runs of this environment.
    format
        How to print the result.
    """
    from prefect.client.orchestration import get_client

    from slotwise.cli.find_run import find_root
    from slotwise.cli.server import prefect_server
    from slotwise.cli.status_view import Selection, print_status, watch_until_the_end
    from slotwise.engine.overview import Overview

    with prefect_server(), get_client(sync_client=True) as client:
        overview = Overview(find_root(client, flow_run, environment))
        overview = watch_until_the_end(overview) if watch else overview
        print_status(overview, format, Selection(task, item, failed, all))
