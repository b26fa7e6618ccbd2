"""Running an earlier flow run again, under its own id and so with its own ledger."""

from typing import Any

from prefect import Flow
from prefect.client.orchestration import get_client
from prefect.client.schemas import FlowRun
from prefect.flow_engine import run_flow
from prefect.states import AwaitingRetry, Pending
from prefect.utilities.callables import get_call_parameters

from slotwise.common.logs import logger
from slotwise.server.links import link_to


def run_again(flow: Flow[..., Any], earlier: FlowRun, parameters: dict[str, Any]) -> Any:
    """Run it in this process, also where a worker ran it before."""
    with get_client(sync_client=True) as client:
        # The state is Pending and not Scheduled, so that no worker takes the run as well.
        client.set_flow_run_state(
            earlier.id, Pending(name="Resuming" if earlier.run_count else "Pending"), force=True
        )
        reopened = client.read_flow_run(earlier.id)
    return run_pending(flow, reopened, parameters)


def run_pending(flow: Flow[..., Any], pending: FlowRun, parameters: dict[str, Any]) -> Any:
    logger().info("View at %s", link_to(pending))
    return run_flow(flow, flow_run=pending, parameters=get_call_parameters(flow.fn, (), parameters))


def reschedule(deployed: FlowRun) -> None:
    """Put a deployment's run back in its work pool's queue."""
    with get_client(sync_client=True) as client:
        client.set_flow_run_state(
            deployed.id, AwaitingRetry(message="Resumed by `slotwise resume`."), force=True
        )
