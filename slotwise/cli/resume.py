"""`slotwise resume`."""

from slotwise.common.output import Format


def resume(flow_run: str, /, *, detach: bool = False, format: Format = "table") -> None:
    """Continue a run with its own arguments: keep what succeeded, re-attach to what runs, and start the rest.

    Example: `slotwise resume "nightly 2026-01-31"`

    Parameters
    ----------
    flow_run
        The flow run's id or name.
    detach
        Do not wait for a deployed run, which a worker continues.
    format
        How to print the result.
    """
    from prefect.client.orchestration import get_client

    from slotwise.cli.find_run import find_root
    from slotwise.cli.resuming import continue_run
    from slotwise.cli.server import prefect_server
    from slotwise.engine.overview import Overview

    with prefect_server(), get_client(sync_client=True) as client:
        continue_run(client, Overview(find_root(client, flow_run, must_be_sure=True)), detach, format)
