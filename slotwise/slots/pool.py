"""A task runner with a fixed number of slots, whose tasks hear of every kind of cancel."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import copy_context
from typing import Any
from uuid import UUID

import httpx
from prefect.client.orchestration import get_client
from prefect.client.schemas import StateType
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId
from prefect.exceptions import Abort
from prefect.states import Cancelled
from prefect.task_runners import ThreadPoolTaskRunner

from slotwise.compat.signals import ignore_signals
from slotwise.slots.lineage import current_flow_run, lineage
from slotwise.slots.stop import Stop, stopping

WATCH_SECONDS = 2.0
CANCELLED = "Cancelled in Prefect"


@contextmanager
def pool(slots: int, timeout: float | None = None) -> Iterator[tuple[ThreadPoolTaskRunner[Any], Stop]]:
    """Leaving the block waits for the tasks. On a signal or an error it first tells them to stop."""
    runs = lineage(current_flow_run().id)
    ours = FlowRunFilter(id=FlowRunFilterId(any_=[run.id for run in runs]))
    cancelled: set[UUID] = set()

    def watch() -> None:
        # No signal comes when a run that has no worker is cancelled in the UI, or only a subflow is.
        with get_client(sync_client=True) as client:
            found = client.read_flow_runs(flow_run_filter=ours)
        cancelled.update(
            run.id for run in found if run.state_type in (StateType.CANCELLING, StateType.CANCELLED)
        )
        if cancelled:
            stop.set(CANCELLED)

    runner: ThreadPoolTaskRunner[Any] = ThreadPoolTaskRunner(max_workers=slots)
    with ExitStack() as clean_up, runner, stopping(timeout) as stop, every(WATCH_SECONDS, watch):
        try:
            yield runner, stop
        except BaseException:
            clean_up.enter_context(ignore_signals())
            raise
    if cancelled and not runs[-1].deployment_id:
        # It is a worker that moves a run from Cancelling to Cancelled, and there is none.
        with suppress(httpx.HTTPError), get_client(sync_client=True) as client:
            for run_id in {*cancelled, runs[0].id}:
                client.set_flow_run_state(run_id, Cancelled(message=CANCELLED), force=True)
        if runs[-1].id in cancelled:
            # Any other exception would turn the state into Failed.
            raise Abort(f"{CANCELLED}: what was running has been told to stop, and nothing more was started.")


@contextmanager
def every(seconds: float, chore: Callable[[], None]) -> Iterator[None]:
    """Repeat a chore that talks to Prefect in its own thread, where an outage holds nothing up."""
    over = threading.Event()

    def repeat() -> None:
        while not over.wait(seconds):
            # RuntimeError: the flow run ended meanwhile, and closed its client.
            with suppress(httpx.HTTPError, RuntimeError):
                chore()

    threading.Thread(target=copy_context().run, args=[repeat], daemon=True).start()
    try:
        yield
    finally:
        over.set()
