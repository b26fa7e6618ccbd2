"""Calling a flow from inside a task, as a subflow that the UI nests under that task.

A plain call would do the same, with two faults. On a retry Prefect matches subflows by the order of the calls,
which tasks that run side by side do not keep. And a SQLite server often turns the new run away while it records
the task's own start, upon which Prefect's client sleeps for 2, 4, 8 and 16 seconds, deaf to a cancel.
"""

import logging
import re
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar
from uuid import uuid4

import httpx
from prefect import Flow, Task
from prefect.client.orchestration import get_client
from prefect.client.schemas import FlowRun
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import TaskRunResult
from prefect.context import TaskRunContext
from prefect.exceptions import ParameterTypeError
from prefect.flow_engine import run_flow
from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, temporary_settings
from prefect.states import Crashed, Pending
from prefect.utilities.callables import get_call_parameters
from tenacity import RetryError, Retrying, retry_if_exception, stop_after_delay, wait_random

from slotwise.common.errors import SlotwiseError
from slotwise.slots.lineage import current_flow_run

T = TypeVar("T")
QUICK_SECONDS = 10
_one_at_a_time = threading.Lock()

# This record is pydantic's raw account of what `_validate` goes on to say.
logging.getLogger("prefect.flows").addFilter(
    lambda record: not str(record.msg).startswith("Parameter validation failed")
)


def call(flow: Flow[..., Any], name: str, options: Mapping[str, Any], **settings: Any) -> None:
    flow = flow.with_options(persist_result=False, **settings)
    parameters = get_call_parameters(flow.fn, (), dict(options))
    _validate(flow, parameters)
    context = TaskRunContext.get()
    assert context
    # Prefect ties a subflow to its parent through a task run that stands for it.
    stand_in, key = Task(flow.fn, name=flow.name), uuid4().hex
    inputs: Any = {"__parents__": [TaskRunResult(id=context.task_run.id)]}
    with get_client(sync_client=True) as client:
        parent = _quickly(
            lambda: client.create_task_run(stand_in, current_flow_run().id, key, task_inputs=inputs)
        )
        shown = flow.serialize_parameters(parameters)
        run = _quickly(
            lambda: client.create_flow_run(flow, name, shown, parent_task_run_id=parent.id, state=Pending())
        )
    run_flow(flow, flow_run=run, parameters=parameters)


def close_abandoned(parent: FlowRun) -> None:
    """A killed try leaves its subflows Running, and nothing else would end them."""
    left = {"parent_flow_run_id": {"any_": [parent.id]}, "state": {"type": {"any_": ["PENDING", "RUNNING"]}}}
    with suppress(httpx.HTTPError), get_client(sync_client=True) as client:
        for run in client.read_flow_runs(flow_run_filter=FlowRunFilter.model_validate(left)):
            client.set_flow_run_state(run.id, Crashed(message="A retry took over its work."), force=True)


def _validate(flow: Flow[..., Any], parameters: dict[str, Any]) -> None:
    """A value that came from a parameter or an item was not there for `check`, and Prefect would log a traceback."""
    try:
        flow.validate_parameters(parameters)
    except ParameterTypeError as error:
        causes: dict[str, list[str]] = {}
        for name, cause in re.findall(r"^ - (\w+)[^:]*: (.*)", str(error), re.M):
            causes.setdefault(name, []).append(cause.replace("Input should", "it should"))
        lines = (f"{n} cannot be {parameters.get(n)!r:.100}: {'; or '.join(c)}." for n, c in causes.items())
        raise SlotwiseError(
            "\n".join(lines) or str(error), "Correct the value that the task was given."
        ) from None


def _quickly(request: Callable[[], T]) -> T:
    """Ask again at once while the database is busy. An outage gets Prefect's own, patient retries."""

    def one_by_one() -> T:
        with _one_at_a_time:
            return request()

    def busy(error: BaseException) -> bool:
        return isinstance(error, httpx.HTTPStatusError) and error.response.status_code == 503

    retrying = Retrying(
        retry=retry_if_exception(busy), wait=wait_random(0.02, 0.2), stop=stop_after_delay(QUICK_SECONDS)
    )
    with suppress(RetryError, httpx.HTTPError), temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 0}):
        return retrying(one_by_one)
    return request()
