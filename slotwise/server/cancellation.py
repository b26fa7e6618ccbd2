"""Noticing a Cancel in the UI. No signal comes for a run that has no worker, or for a subflow."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from uuid import UUID

import httpx
from prefect.client.orchestration import get_client
from prefect.client.schemas import StateType
from prefect.client.schemas.filters import FlowRunFilter
from prefect.exceptions import Abort
from prefect.states import Cancelled

from slotwise.common.stop import CANCELLED, Stop
from slotwise.compat.flow_runs import is_started_by_a_worker
from slotwise.server.lineage import current_lineage
from slotwise.server.requests import every

WATCH_SECONDS = 2.0
LATER_WATCH_SECONDS = 6.0


@contextmanager
def stopping_on_cancel(stop: Stop, subflows: Callable[[], Mapping[UUID, Stop]] = dict) -> Iterator[None]:
    """Set `stop` when this flow run or one above it is cancelled, and a subflow's own stop when that is."""
    runs = current_lineage()
    cancelled: dict[UUID, StateType | None] = {}

    def watch() -> None:
        stops = {**subflows(), **{run.id: stop for run in runs}}
        match = {"id": {"any_": list(stops)}, "state": {"type": {"any_": ["CANCELLING", "CANCELLED"]}}}
        with get_client(sync_client=True) as client:
            for run in client.read_flow_runs(flow_run_filter=FlowRunFilter.model_validate(match)):
                if stops[run.id] is stop:
                    cancelled[run.id] = run.state_type
                stops[run.id].set(CANCELLED)

    with every(WATCH_SECONDS, watch, LATER_WATCH_SECONDS):
        yield
    if stop.reason == CANCELLED and not cancelled:
        with suppress(httpx.HTTPError):
            watch()
    root = runs[-1].id
    left_to_the_worker = is_started_by_a_worker(root) and cancelled.get(root) == StateType.CANCELLING
    if cancelled and not left_to_the_worker:
        # Only a worker moves a run from Cancelling to Cancelled, and only a run that it started.
        with suppress(httpx.HTTPError), get_client(sync_client=True) as client:
            for run_id in {*cancelled, runs[0].id}:
                client.set_flow_run_state(run_id, Cancelled(message=CANCELLED), force=True)
        if root in cancelled:
            # Any other exception would turn the state into Failed.
            raise Abort(f"{CANCELLED}: what was running has been told to stop, and nothing more was started.")
