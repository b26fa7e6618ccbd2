"""The flow runs above a flow run. Only the topmost keeps its id across a crash and a retry."""

from uuid import UUID

from prefect.client.orchestration import get_client
from prefect.client.schemas import FlowRun
from prefect.context import FlowRunContext

from slotwise.common.errors import UsageError


def current_flow_run() -> FlowRun:
    context = FlowRunContext.get()
    if context is None or context.flow_run is None:
        raise UsageError(
            "This must run inside a Prefect flow.", "Call it from a function decorated with @flow."
        )
    return context.flow_run


def lineage(flow_run_id: UUID) -> list[FlowRun]:
    """The run, its parent and so on. A deployment's run is a root: it has its own process and retries."""
    with get_client(sync_client=True) as client:
        runs = [client.read_flow_run(flow_run_id)]
        while (task_run := runs[-1].parent_task_run_id) and not runs[-1].deployment_id:
            parent = client.read_task_run(task_run).flow_run_id
            if parent is None:
                break
            runs.append(client.read_flow_run(parent))
    return runs
