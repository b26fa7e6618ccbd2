"""Cancelling what a ledger lists, also from a process other than the one that started it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, TypeVar

from prefect import Flow, State
from prefect.client.schemas import FlowRun

from slotwise import registry
from slotwise.common.errors import SlotwiseError
from slotwise.common.logs import logger
from slotwise.common.stop import Stop
from slotwise.engine.in_process import Ended
from slotwise.engine.loop import Loop
from slotwise.engine.options import POLL
from slotwise.engine.results import Run
from slotwise.service import Adapter
from slotwise.state.ledger import AttemptRecord
from slotwise.state.ledger.attempts import Attempts
from slotwise.state.ledger.log import Ledger, chain, merged
from slotwise.state.ledger.records import FanOut
from slotwise.state.ledger.task_records import UNKNOWN
from slotwise.state.ledger.writer import Writer

T = TypeVar("T")
R = TypeVar("R")

MOST_AT_ONCE = 64


def cancel_remote_runs(flow: Flow[..., Any], flow_run: FlowRun, state: State[Any]) -> None:
    """An `on_cancellation` hook for the topmost flow. It cancels what the flow's own process could not."""
    ledger = Ledger(flow_run.id)
    # Work that has moved to another flow run is cancelled with that run, and not with this one.
    if ledger.exists and not chain(ledger)[1:]:
        log_failed_cancels(cancel_left_by([ledger]))


def cancel_left_by(ledgers: Sequence[Ledger]) -> list[Run]:
    """Cancel every unfinished run of a chain of ledgers, and return how each ended."""
    writer, stop = Writer(ledgers[-1].flow_run_id), Stop()
    with writer.running():
        # An owner that is still alive reads this before it can record another start.
        writer.append([{"type": "cancelled"}], stop)
        if ledgers[1:] and not writer.ledger.contents.fan_outs:
            writer.append(merged(ledgers).export(), stop)
        return cancel_unfinished(writer, list(writer.ledger.contents.fan_outs.values()))


def cancel_unfinished(writer: Writer, fan_outs: Sequence[FanOut]) -> list[Run]:
    stop = Stop()
    stop.set("Cancelled")
    attempts: defaultdict[str, list[AttemptRecord]] = defaultdict(list)
    for fan_out, attempt in writer.ledger.contents.unfinished(fan_outs):
        attempts[fan_out.id].append(attempt)

    def cancel(fan_out: FanOut) -> list[Run]:
        try:
            loop = Loop(reopen(fan_out), Attempts(writer, fan_out, stop), stop, POLL)
        except SlotwiseError as error:
            return [Run(UNKNOWN, error=str(error))]
        return at_once(loop.abandon, attempts[fan_out.id])

    return [
        run for runs in at_once(cancel, [each for each in fan_outs if each.id in attempts]) for run in runs
    ]


def log_failed_cancels(runs: Iterable[Run]) -> None:
    for run in runs:
        if run.state == UNKNOWN:
            logger().error("%s", run.error)


def reopen(fan_out: FanOut) -> Adapter:
    """The adapter of a recorded fan-out, built again from its address."""
    if fan_out.kind == Ended.kind:
        return Ended()
    registration = registry.find(fan_out.kind)
    return registry.load(registration, registration.adapter)(**fan_out.address)  # type: ignore[no-any-return]


def at_once(function: Callable[[T], R], arguments: Iterable[T], most: int = MOST_AT_ONCE) -> list[R]:
    """Like `map`, on threads that know the current flow run."""
    with ThreadPoolExecutor(most) as threads:
        futures = [threads.submit(copy_context().run, function, argument) for argument in arguments]
    return [future.result() for future in futures]
