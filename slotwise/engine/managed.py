"""What every slotwise flow does around its own work: own the run, stay recoverable, and end in the right state."""

import inspect
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import NoReturn, ParamSpec, TypeVar

import httpx
from prefect.client.orchestration import get_client
from prefect.client.schemas import FlowRun
from prefect.exceptions import Abort, Pause
from prefect.states import Cancelled

from slotwise.common.errors import SlotwiseError, UsageError
from slotwise.common.logs import logger
from slotwise.common.stop import CANCELLED, PAUSED, Stop, stopping
from slotwise.compat.flow_runs import (
    CancelledByUser,
    enclosing_contexts,
    is_rescheduled_after_an_eviction,
    is_started_by_a_worker,
)
from slotwise.compat.log_messages import hide_tracebacks_of_user_errors
from slotwise.compat.signals import ignore_signals
from slotwise.compat.suspension import Paused, Suspension, deferring_a_pause
from slotwise.engine.cancel import cancel_unfinished, log_failed_cancels
from slotwise.engine.results import Refused
from slotwise.server import recovery
from slotwise.server.lineage import current_lineage
from slotwise.server.requests import patiently
from slotwise.state.ledger.records import Record
from slotwise.state.ledger.store import LedgerUnavailable
from slotwise.state.ledger.writer import NotOwner
from slotwise.state.ownership import Owner, Owners, close_subflows, describe_owner

P = ParamSpec("P")
R = TypeVar("R")


@dataclass(frozen=True)
class ManagedRun:
    owner: Owner
    # The current flow run, its parent and so on.
    lineage: Sequence[FlowRun]
    stop: Stop
    suspension: Suspension


_owners = Owners()
_current: ContextVar[ManagedRun | None] = ContextVar("slotwise_run", default=None)
_origin: ContextVar[Record | None] = ContextVar("slotwise_origin", default=None)
_claiming = threading.Lock()


def managed(function: Callable[P, R]) -> Callable[P, R]:
    """Put this between `@flow` and a flow's function."""

    @wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        with managing():
            return function(*args, **kwargs)

    return wrapper


def current_run() -> ManagedRun:
    run = _current.get()
    assert run, "The flow's function needs the decorator `managed`."
    return run


@contextmanager
def started_from(origin: Record) -> Iterator[None]:
    """Say where `slotwise resume` can load the flow that this block runs, if not from its Python file."""
    token = _origin.set(origin)
    try:
        yield
    finally:
        _origin.reset(token)


@contextmanager
def managing() -> Iterator[ManagedRun]:
    hide_tracebacks_of_user_errors()
    runs, outer = current_lineage(), _current.get()
    is_outermost = not (outer and outer.owner.root.id == runs[-1].id)
    with (
        _owners.hold(runs[-1], _root_origin()) as owner,
        stopping() as stop,
        owner.stopping_with(stop),
        deferring_a_pause() as suspension,
    ):
        token = _current.set(run := ManagedRun(owner, runs, stop, suspension))
        try:
            if is_outermost:
                _become_owner(run)
            yield run
            if is_outermost:
                _confirm(run)
        except BaseException as error:
            with ignore_signals():
                _end_early(run, error, is_outermost)
        finally:
            _current.reset(token)


def _become_owner(run: ManagedRun) -> None:
    owner, root, is_exclusive = run.owner, run.owner.root, len(run.lineage) == 1
    with _claiming:
        is_new_claim = not owner.writer.token and owner.needs_a_claim(is_exclusive)
        # The heartbeats come first, so that a process which dies right after its claim is recovered too.
        if (seconds := _look_up_recovery(run)) and is_new_claim:
            recovery.start_heartbeats(root, seconds, owner.may_be_recovered)
        if not owner.writer.token:
            owner.claim(is_exclusive, run.stop)
        if is_new_claim and root.run_count > 1 and root.state:
            close_subflows(root.id, root.state.timestamp, keep=[each.id for each in run.lineage])


def _look_up_recovery(run: ManagedRun) -> float | None:
    """Tell the owner what an eviction means. Returns how long the run may be silent, if recovery is on."""
    owner, root, seconds = run.owner, run.owner.root, None
    if is_started_by_a_worker(root.id):
        with get_client(sync_client=True) as client:
            try:
                seconds = patiently(lambda: recovery.turn_on_by_default(client), run.stop)
            except recovery.Unavailable as error:
                logger().warning("%s %s", recovery.IS_OFF, error)
            if seconds or is_rescheduled_after_an_eviction():
                recoveries, was_cancelled = recovery.recoveries(client, root.id)
                if was_cancelled:
                    # The cancel came while the automation was rescheduling the run.
                    client.set_flow_run_state(root.id, Cancelled(message=CANCELLED), force=True)
                    run.stop.set(CANCELLED)
                    owner.recovery_is_on = False
                    raise Abort("The run was cancelled before it was recovered.")
                owner.recovery_is_on, owner.may_be_recovered = True, recoveries < recovery.MOST_RECOVERIES
    owner.recovery_is_on = bool(owner.recovery_is_on)
    return seconds


def _confirm(run: ManagedRun) -> None:
    """Store what is still queued. That also tells a process that was frozen until now of its successor."""
    with suppress(LedgerUnavailable):
        run.owner.writer.append([{"type": "alive"}], run.stop)


def _end_early(run: ManagedRun, error: BaseException, is_outermost: bool) -> NoReturn:
    owner, root = run.owner, run.owner.root
    is_interrupted = not isinstance(error, Exception) or run.stop.reason == CANCELLED
    if isinstance(error, Pause):
        raise error
    run.stop.set("Interrupted", error)
    if is_outermost:
        with suppress(NotOwner):
            _confirm(run)
    if is_interrupted and owner.recovery_is_on is None:
        # An eviction in the first moments of a recovery must not cancel the work that was inherited.
        with suppress(httpx.HTTPError, Abort):
            _look_up_recovery(run)
    # An Abort ends the flow without a change of state, which is now for another process to set.
    if successor := owner.writer.successor or (isinstance(error, NotOwner) and owner.contents.owner):
        raise Abort(
            f"This run was taken over by {describe_owner(successor)}. This process has stopped, and cancelled nothing."
        ) from None
    if isinstance(error, Paused):
        # Prefect would leave a subflow Running.
        if len(run.lineage) > 1:
            with suppress(httpx.HTTPError), get_client(sync_client=True) as client:
                client.set_flow_run_state(
                    run.lineage[0].id, Cancelled(name="Paused", message=PAUSED), force=True
                )
        raise error
    if owner.hands_over(error) and (owner.may_be_recovered or not is_outermost):
        if is_outermost:
            logger().info(
                "The worker is stopping. The remote runs go on, and another worker takes them over."
            )
            with suppress(httpx.HTTPError), get_client(sync_client=True) as client:
                recovery.hand_over(client, root.id)
        raise Abort("The run was handed over to another worker.") from None
    if not is_outermost or isinstance(error, UsageError | Refused):
        raise error

    advice = f"To continue this run: slotwise resume {root.id}"
    if is_interrupted and not owner.is_evicted:
        # These were inherited by tasks that this process had not yet come to.
        log_failed_cancels(cancel_unfinished(owner.writer, owner.unopened_fan_outs()))
    if isinstance(error, SlotwiseError):
        error.remedy = "\n  ".join(filter(None, [error.remedy, advice]))
        error.args = (error.message, error.remedy)
        raise error
    logger().info("%s", advice)
    if isinstance(error, KeyboardInterrupt) and not is_started_by_a_worker(root.id):
        cancelled = CancelledByUser("Cancelled by Ctrl-C.")
        cancelled.state = Cancelled(message=str(cancelled))
        with suppress(httpx.HTTPError), get_client(sync_client=True) as client:
            for each in run.lineage:
                client.set_flow_run_state(each.id, Cancelled(message=str(cancelled)), force=True)
        raise cancelled from None
    raise error


def _root_origin() -> Record:
    """Where the topmost flow was started, and how to load it again."""
    function = inspect.unwrap(flow.fn) if (flow := enclosing_contexts()[-1].flow) else None
    origin = _origin.get() or {}
    if not origin and function and "<" not in getattr(function, "__qualname__", "<"):
        is_importable = function.__module__.startswith("slotwise.")
        module = function.__module__ if is_importable else Path(inspect.getfile(function)).resolve()
        origin = {"flow": f"{module}:{function.__qualname__}"}
    return {"folder": str(Path.cwd()), **origin}
