"""The arguments of `@flow` that every flow with remote runs has."""

from typing import Any

from slotwise.runs.cancel import cancel_remote_runs
from slotwise.runs.notify import notify_failure

REMOTE_FLOW: dict[str, Any] = {
    # On a retry Prefect matches subflows by the order of the calls, and could return one's result for another.
    "persist_result": False,
    "on_cancellation": [cancel_remote_runs],
    "on_failure": [notify_failure],
    "on_crashed": [notify_failure],
}
