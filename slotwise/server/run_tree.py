"""Reading a flow run's subflows and task runs from Prefect, page by page."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import count
from typing import Any, TypeVar

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import FlowRun, TaskRun
from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter
from prefect.client.schemas.sorting import FlowRunSort, TaskRunSort

T = TypeVar("T")

PAGE = 200


def pages(read: Callable[..., Sequence[T]]) -> Iterator[T]:
    """All results of one of the client's `read_` methods. A page is read only when it is needed."""
    for offset in count(step=PAGE):
        yield from (page := read(limit=PAGE, offset=offset))
        if len(page) < PAGE:
            return


def flow_runs_under(client: SyncPrefectClient, parents: Sequence[FlowRun]) -> list[FlowRun]:
    """The runs themselves, their subflows, and so on."""
    if not parents:
        return []
    match = FlowRunFilter.model_validate({"parent_flow_run_id": {"any_": [run.id for run in parents]}})
    read = partial(client.read_flow_runs, flow_run_filter=match, sort=FlowRunSort.EXPECTED_START_TIME_ASC)
    return [*parents, *flow_runs_under(client, list(pages(read)))]


def task_runs_of(client: SyncPrefectClient, flow_runs: Sequence[FlowRun], **match: Any) -> Iterator[TaskRun]:
    only = TaskRunFilter.model_validate({"flow_run_id": {"any_": [run.id for run in flow_runs]}, **match})
    return pages(
        partial(client.read_task_runs, task_run_filter=only, sort=TaskRunSort.EXPECTED_START_TIME_ASC)
    )
