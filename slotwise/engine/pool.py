"""A task runner with a fixed number of slots, whose tasks are told of every kind of cancel."""

import threading
import time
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

from slotwise.common.stop import CANCELLED, Stop, stopping
from slotwise.compat.flow_runs import is_started_by_a_worker
from slotwise.compat.signals import ignore_signals
from slotwise.server.lineage import current_lineage

WATCH_SECONDS = 2.0
LATER_WATCH_SECONDS = 6.0
# After this long a run asks Prefect less often, because Prefect Cloud limits an account's requests.
EARLY_SECONDS = 60.0


@contextmanager
def pool(slots: int, timeout: float | None = None) -> Iterator[tuple[ThreadPoolTaskRunner[Any], Stop]]:
    """Leaving the block waits for the tasks. On a signal or an error it first tells them to stop."""
    runs = current_lineage()
    ours = FlowRunFilter(id=FlowRunFilterId(any_=[run.id for run in runs]))
    cancelled: dict[UUID, StateType] = {}

    def watch() -> None:
        # No signal comes when a run that has no worker is cancelled in the UI, or only a subflow is.
        with get_client(sync_client=True) as client:
            for run in client.read_flow_runs(flow_run_filter=ours):
                if run.state_type in (StateType.CANCELLING, StateType.CANCELLED):
                    cancelled[run.id] = run.state_type
        if cancelled:
            stop.set(CANCELLED)

    runner: ThreadPoolTaskRunner[Any] = ThreadPoolTaskRunner(max_workers=slots)
    with (
        ExitStack() as clean_up,
        runner,
        stopping(timeout) as stop,
        every(WATCH_SECONDS, watch, LATER_WATCH_SECONDS),
    ):
        try:
            yield runner, stop
        except BaseException:
            clean_up.enter_context(ignore_signals())
            raise
    if stop.reason == CANCELLED and not cancelled:
        with suppress(httpx.HTTPError):
            watch()
    left_to_the_worker = (
        is_started_by_a_worker(runs[-1].id) and cancelled.get(runs[-1].id) == StateType.CANCELLING
    )
    if cancelled and not left_to_the_worker:
        # Only a worker moves a run from Cancelling to Cancelled, and only a run that it started.
        with suppress(httpx.HTTPError), get_client(sync_client=True) as client:
            for run_id in {*cancelled, runs[0].id}:
                client.set_flow_run_state(run_id, Cancelled(message=CANCELLED), force=True)
        if runs[-1].id in cancelled:
            # Any other exception would turn the state into Failed.
            raise Abort(f"{CANCELLED}: what was running has been told to stop, and nothing more was started.")


@contextmanager
def every(seconds: float, action: Callable[[], None], later: float | None = None) -> Iterator[None]:
    """Repeat `action` during the block. It has its own thread, so an outage of Prefect holds nothing up.

    After the first minute the pauses are `later` seconds long.
    """
    over, early_until = threading.Event(), time.monotonic() + EARLY_SECONDS

    def repeat() -> None:
        while not over.wait(later if later and time.monotonic() > early_until else seconds):
            # A RuntimeError means that the flow run has ended meanwhile and closed its client.
            with suppress(httpx.HTTPError, RuntimeError):
                action()

    threading.Thread(target=copy_context().run, args=[repeat], daemon=True).start()
    try:
        yield
    finally:
        over.set()
