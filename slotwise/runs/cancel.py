"""Cancelling what a ledger lists, from a process other than the one that started it."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any
from uuid import UUID

from prefect import Flow, State
from prefect.client.schemas import FlowRun

from slotwise import registry
from slotwise.common.errors import SlotwiseError
from slotwise.common.logs import logger
from slotwise.runs.identity import steps_of
from slotwise.runs.ledger import AttemptRecord, Ledger
from slotwise.runs.loop import UNKNOWN, Loop
from slotwise.runs.options import POLL
from slotwise.runs.results import Run
from slotwise.runs.store import RecordStore
from slotwise.slots.stop import Stop

MOST_AT_ONCE = 64


def cancel_remote_runs(flow: Flow[..., Any], flow_run: FlowRun, state: State[Any]) -> None:
    """An `on_cancellation` hook for the topmost flow: it cancels what the flow's own process could not."""
    for run in cancel_left_by(flow_run.id):
        if run.state == UNKNOWN:
            logger().error("%s", run.error)


def cancel_left_by(root: UUID) -> list[Run]:
    """Cancel every unfinished run of a root flow run and of those that it resumed, and return how each ended."""
    steps = {(step["home"], step["target"]): step for _, step in steps_of(root)}
    stop = Stop()
    stop.set("Cancelled")

    def cancel(step: dict[str, Any]) -> list[Run]:
        ledger = Ledger(RecordStore(UUID(step["home"])), step["target"])
        if not ledger.unfinished():
            return []
        try:
            registration = registry.find(step["kind"])
            service = registry.load(registration, registration.adapter)(**step["address"])
        except SlotwiseError as error:
            return [Run(UNKNOWN, error=str(error))]
        return abandon_all(Loop(service, ledger, stop, POLL), ledger.unfinished())

    with ThreadPoolExecutor(MOST_AT_ONCE) as threads:
        futures = [threads.submit(copy_context().run, cancel, step) for step in steps.values()]
    return [run for future in futures for run in future.result()]


def abandon_all(loop: Loop, records: Sequence[AttemptRecord]) -> list[Run]:
    with ThreadPoolExecutor(MOST_AT_ONCE) as threads:
        futures = [threads.submit(copy_context().run, loop.abandon, record) for record in records]
    return [future.result() for future in futures]
