"""The arguments of `@flow` that every flow with remote runs has."""

from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Any

from prefect.context import FlowRunContext

from slotwise.compat.flow_runs import has_generated_name
from slotwise.engine.cancel import cancel_remote_runs
from slotwise.server.notifications import notify_failure

REMOTE_FLOW: dict[str, Any] = {
    # On a retry Prefect matches subflows by the order of the calls, and could return one's result for another.
    "persist_result": False,
    "on_cancellation": [cancel_remote_runs],
    "on_failure": [notify_failure],
    "on_crashed": [notify_failure],
}


def named_for(command: str, *parameters: str) -> Callable[[], str]:
    """A `flow_run_name` such as `adf copy_table`, from the first of `parameters` that has a value.

    A name that someone chose for the run is kept.
    """

    def name() -> str:
        context = FlowRunContext.get()
        assert context and context.flow_run
        if not has_generated_name(context.flow_run):
            return context.flow_run.name
        values = (
            value
            for each in parameters
            if isinstance(value := (context.parameters or {}).get(each), str | int)
        )
        # A URL's query may hold a secret, and its last folder or file says enough.
        subject = PurePosixPath(str(next(values, "")).partition("?")[0].rpartition("@")[2]).name
        return " ".join(f"{command} {subject}".split())[:100]

    return name
