"""The flow runs above a flow run. Only the topmost keeps its id across a crash and a retry."""

from typing import cast
from uuid import UUID

from prefect.client.orchestration import get_client
from prefect.client.schemas import FlowRun
from prefect.context import FlowRunContext

from slotwise.common.errors import UsageError
from slotwise.compat.flow_runs import enclosing_contexts


def current_flow_run() -> FlowRun:
    context = FlowRunContext.get()
    if context is None or context.flow_run is None:
        raise UsageError(
            "This must run inside a Prefect flow.", "Call it from a function decorated with @flow."
        )
    return context.flow_run


def current_lineage() -> list[FlowRun]:
    """The current flow run, its parent and so on, each as it was when this process began to run it."""
    runs = [current_flow_run()]
    for context in enclosing_contexts():
        if _is_root(runs[-1]):
            return runs
        if context.flow_run and context.flow_run.id != runs[-1].id:
            runs.append(context.flow_run)
    # The rest are in another process, as they are for a task on Dask.
    return _up_to_the_root(runs)


def lineage(flow_run_id: UUID) -> list[FlowRun]:
    """Any flow run, its parent and so on."""
    with get_client(sync_client=True) as client:
        return _up_to_the_root([client.read_flow_run(flow_run_id)])


def _up_to_the_root(runs: list[FlowRun]) -> list[FlowRun]:
    while not _is_root(runs[-1]):
        with get_client(sync_client=True) as client:
            parent = client.read_task_run(cast(UUID, runs[-1].parent_task_run_id)).flow_run_id
            if parent is None:
                break
            runs.append(client.read_flow_run(parent))
    return runs


def _is_root(run: FlowRun) -> bool:
    """A deployment's run is a root even where it has a parent, because it has its own process and retries."""
    return not run.parent_task_run_id or bool(run.deployment_id)
