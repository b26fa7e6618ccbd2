"""Running a real flow as a subflow, for work that needs Prefect's own engine, such as the stock ETL's tasks.

A plain call would do the same, but has two faults. On a retry Prefect matches subflows by the order of the calls,
which tasks that run side by side do not keep. And on a busy server Prefect's client gives up on creating the run.
"""

from collections.abc import Mapping
from typing import Any
from uuid import uuid4

from prefect import Flow, Task
from prefect.client.orchestration import get_client
from prefect.client.schemas.objects import TaskRunResult
from prefect.flow_engine import run_flow
from prefect.states import Pending
from prefect.utilities.callables import get_call_parameters

from slotwise.common.logs import log_to
from slotwise.common.stop import current_stop
from slotwise.compat.parameters import validated
from slotwise.server.display import TaskRunView, current_view
from slotwise.server.requests import patiently


def call_subflow(flow: Flow[..., Any], options: Mapping[str, Any]) -> Any:
    """The run is nested under the current view, whose name it takes."""
    view, stop = current_view(), current_stop()
    assert view
    if isinstance(view, TaskRunView):
        view.show()
    flow = flow.with_options(persist_result=False, validate_parameters=False)
    parameters = validated(flow, get_call_parameters(flow.fn, (), dict(options)))
    # Prefect ties a subflow to its parent through a task run that stands for the subflow.
    link, key, shown = Task(flow.fn, name=flow.name), uuid4().hex, flow.serialize_parameters(parameters)
    inputs: Any = {"__parents__": [TaskRunResult(id=view.task_run_id)]}
    with get_client(sync_client=True) as client:
        parent = patiently(
            lambda: client.create_task_run(link, view.flow_run_id, key, task_inputs=inputs), stop
        )
        run = patiently(
            lambda: client.create_flow_run(
                flow, view.title, shown, parent_task_run_id=parent.id, state=Pending()
            ),
            stop,
        )
    log_to(None)
    return run_flow(flow, flow_run=run, parameters=parameters)
