"""Pause in the UI, which Prefect calls suspending, and which it offers for the runs of deployments."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from prefect import State
from prefect.context import FlowRunContext
from prefect.exceptions import Abort

# It gives the run's Suspended state once someone has paused it, also if they have resumed it since.
Suspension = Callable[[], State[Any] | None]

_current: ContextVar[Suspension | None] = ContextVar("slotwise_suspension", default=None)


class Paused(Abort):
    """Ends the flow's process, and leaves the run in the state that it has on the server."""

    def __init__(self, message: str, state: State[Any] | None) -> None:
        super().__init__(message)
        self.state = state


@contextmanager
def deferring_a_pause() -> Iterator[Suspension]:
    """Keep a pause from the tasks and subflows of the block, which Prefect would break off and leave Running.

    The block decides when to stop. If it does not, Prefect pauses the flow at its next task or at its end.
    """
    context = FlowRunContext.get()
    assert context
    request = context.flow_run_suspension_request
    deaf = context.model_copy(update={"flow_run_suspension_request": type(request)()})
    deaf._token = context._token
    suspension = _current.get() or request.get_state
    own, prefects = _current.set(suspension), FlowRunContext.__var__.set(deaf)
    try:
        yield suspension
    finally:
        FlowRunContext.__var__.reset(prefects)
        _current.reset(own)
