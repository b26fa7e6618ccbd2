"""`slotwise status`."""

from slotwise.common.output import Format


def status(
    flow_run: str, /, *, watch: bool = False, environment: str | None = None, format: Format = "table"
) -> None:
    """Show where each task and item of a run stands, also after a kill.

    Example: `slotwise status "adf copy_table" --watch`

    Parameters
    ----------
    flow_run
        The flow run's id or name.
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
    from slotwise.cli.status_view import print_status, watch_until_the_end
    from slotwise.engine.overview import Overview

    with prefect_server(), get_client(sync_client=True) as client:
        overview = Overview(find_root(client, flow_run, environment))
        print_status(watch_until_the_end(overview) if watch else overview, format)
