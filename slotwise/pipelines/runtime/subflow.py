"""Calling a flow from inside a task, as a subflow that the UI nests under that task.

A plain call would do the same, but has two faults. On a retry Prefect matches subflows by the order of the calls,
which tasks that run side by side do not keep. And a SQLite server often refuses the new run while it records the
task's own start, after which Prefect's client sleeps for up to 30 seconds and cannot be cancelled.
"""

import json
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any, TypeVar
from uuid import uuid4

import httpx
from prefect import Flow, Task
from prefect.client.orchestration import get_client
from prefect.client.schemas.objects import TaskRunResult
from prefect.context import TaskRunContext
from prefect.flow_engine import run_flow
from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, temporary_settings
from prefect.states import Pending, Scheduled
from prefect.utilities.callables import get_call_parameters
from tenacity import RetryError, Retrying, retry_if_exception, stop_after_delay, wait_random

from slotwise.common.text import count
from slotwise.compat.parameters import validated
from slotwise.engine.work import TaskItems
from slotwise.server.lineage import current_flow_run

T = TypeVar("T")

BUSY_SECONDS = 10
# Prefect refuses a flow run whose parameters pass 512 KiB, so the UI shows only the number of a long list of items.
MOST_BYTES_SHOWN = 200_000

_one_at_a_time = threading.Lock()


def call(
    flow: Flow[..., Any],
    name: str,
    options: Mapping[str, Any],
    items: TaskItems | None = None,
    timeout: float | None = None,
    time: datetime | None = None,
) -> Any:
    """`time` is what the subflow's run stands for, where it is a pipeline."""
    flow = flow.with_options(persist_result=False, validate_parameters=False, timeout_seconds=timeout)
    parameters = validated(flow, get_call_parameters(flow.fn, (), dict(options)))
    shown = flow.serialize_parameters(parameters)
    if len(json.dumps(shown, default=str)) > MOST_BYTES_SHOWN:
        shown = {
            key: "(too long to show)" if len(str(each)) > 10_000 else each for key, each in shown.items()
        }
    if items is not None:
        text = json.dumps([item.values for item in items.items], default=str)
        shown["items"] = json.loads(text) if len(text) < MOST_BYTES_SHOWN else count(len(items.items), "item")
        parameters["items"] = items
    context = TaskRunContext.get()
    assert context
    # Prefect ties a subflow to its parent through a task run that stands for the subflow.
    link, key = Task(flow.fn, name=flow.name), uuid4().hex
    inputs: Any = {"__parents__": [TaskRunResult(id=context.task_run.id)]}
    state: Any = Scheduled(scheduled_time=time) if time else Pending()
    with get_client(sync_client=True) as client:
        parent = _retry_while_busy(
            lambda: client.create_task_run(link, current_flow_run().id, key, task_inputs=inputs)
        )
        run = _retry_while_busy(
            lambda: client.create_flow_run(flow, name, shown, parent_task_run_id=parent.id, state=state)
        )
        if time:
            client.set_flow_run_state(run.id, Pending(), force=True)
            run = client.read_flow_run(run.id)
    return run_flow(flow, flow_run=run, parameters=parameters)


def _retry_while_busy(request: Callable[[], T]) -> T:
    """Ask again at once while the database is busy. An outage gets Prefect's own, slower retries."""

    def one_by_one() -> T:
        with _one_at_a_time:
            return request()

    def busy(error: BaseException) -> bool:
        return isinstance(error, httpx.HTTPStatusError) and error.response.status_code == 503

    retrying = Retrying(
        retry=retry_if_exception(busy), wait=wait_random(0.02, 0.2), stop=stop_after_delay(BUSY_SECONDS)
    )
    with suppress(RetryError, httpx.HTTPError), temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 0}):
        return retrying(one_by_one)
    return request()
