"""`slotwise cancel`."""

from slotwise.common.errors import SlotwiseError
from slotwise.common.output import Format, write_rows


def cancel(flow_run: str, /, *, environment: str | None = None, format: Format = "table") -> None:
    """Cancel a run, and the remote runs that it has going or left behind after a kill.

    Example: `slotwise cancel "adf copy_table"`

    Parameters
    ----------
    flow_run
        The flow run's id or name. A subflow stands for the topmost run above it.
    environment
        Look only at the runs of this environment.
    format
        How to print the result.
    """
    from prefect.client.orchestration import get_client
    from prefect.states import Cancelled

    from slotwise.cli.find_run import find_root
    from slotwise.cli.server import prefect_server
    from slotwise.engine.cancel import cancel_left_by
    from slotwise.engine.overview import Overview
    from slotwise.state.ledger.task_records import UNKNOWN

    with prefect_server(), get_client(sync_client=True) as client:
        overview = Overview(find_root(client, flow_run, environment, must_be_sure=True))
        state = overview.flow_run.state
        # The state comes first, so that a live process starts no more and recovery does not revive the run.
        if not (state and state.is_final()) or state.is_crashed():
            message = "Cancelled by `slotwise cancel`."
            client.set_flow_run_state(overview.flow_run.id, Cancelled(message=message), force=True)
        runs = cancel_left_by(overview.ledgers) if overview.ledgers[-1].exists else []
    write_rows(["id", "state"], [(run.id, run.state) for run in runs], format)
    if errors := [str(run.error) for run in runs if run.state == UNKNOWN]:
        raise SlotwiseError("\n".join(errors))
