"""Prefect flows with no idle slot, no job run twice and no silent wrong number."""

from importlib import import_module
from typing import TYPE_CHECKING

from slotwise.common.errors import SlotwiseError, UsageError

if TYPE_CHECKING:
    from slotwise.common.stop import stopping
    from slotwise.engine.cancel import cancel_remote_runs
    from slotwise.engine.mapping import fan_out
    from slotwise.engine.results import Run, RunsFailed
    from slotwise.pipelines.runtime.task_graph import TaskGraph
    from slotwise.pipelines.schedule.dated_runs import ForDate

__all__ = [
    "ForDate",
    "Run",
    "RunsFailed",
    "SlotwiseError",
    "TaskGraph",
    "UsageError",
    "cancel_remote_runs",
    "fan_out",
    "stopping",
]

# Imported on first use: most of them bring Prefect, which `slotwise --help` must not wait for.
_HOMES = {
    "ForDate": "pipelines.schedule.dated_runs",
    "Run": "engine.results",
    "RunsFailed": "engine.results",
    "TaskGraph": "pipelines.runtime.task_graph",
    "cancel_remote_runs": "engine.cancel",
    "fan_out": "engine.mapping",
    "stopping": "common.stop",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'slotwise' has no attribute {name!r}")
    return getattr(import_module(f"slotwise.{_HOMES[name]}"), name)
