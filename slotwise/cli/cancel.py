"""`slotwise cancel`."""

from typing import TYPE_CHECKING
from uuid import UUID

from slotwise.common.errors import SlotwiseError
from slotwise.common.output import Format, write_rows

if TYPE_CHECKING:
    from prefect.client.orchestration import SyncPrefectClient


def cancel(flow_run: str, /, *, format: Format = "table") -> None:
    """Cancel the remote runs that a flow run has left, as after a kill.

    Example: `slotwise cancel brave-otter`

    Parameters
    ----------
    flow_run
        The flow run's id or name. A subflow stands for the topmost run above it.
    format
        How to print the result.
    """
    from prefect.client.orchestration import get_client
    from prefect.states import Cancelled

    from slotwise.cli.server import prefect_server
    from slotwise.runs.cancel import cancel_left_by
    from slotwise.runs.loop import UNKNOWN
    from slotwise.slots.lineage import lineage

    with prefect_server(), get_client(sync_client=True) as client:
        root = lineage(_find(client, flow_run))[-1]
        # The state comes first: if the run's process is alive after all, it sees that and starts no more.
        if not (root.state and root.state.is_final()):
            client.set_flow_run_state(
                root.id, Cancelled(message="Cancelled by `slotwise cancel`."), force=True
            )
        runs = cancel_left_by(root.id)
    write_rows(["id", "state"], [(run.id, run.state) for run in runs], format)
    if errors := [str(run.error) for run in runs if run.state == UNKNOWN]:
        raise SlotwiseError("\n".join(errors))


def _find(client: "SyncPrefectClient", text: str) -> UUID:
    from prefect.client.schemas.filters import FlowRunFilter

    try:
        match = {"id": {"any_": [UUID(text)]}}
    except ValueError:
        match = {"name": {"any_": [text]}}  # type: ignore[list-item]
    found = client.read_flow_runs(flow_run_filter=FlowRunFilter.model_validate(match), limit=10)
    if not found:
        raise SlotwiseError(f"There is no flow run {text!r}.", "`prefect flow-run ls` lists them.")
    if len(found) > 1:
        ids = ", ".join(str(run.id) for run in found)
        raise SlotwiseError(f"Several flow runs are named {text!r}.", f"Give one of their ids: {ids}.")
    return found[0].id
