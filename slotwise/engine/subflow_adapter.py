"""The adapter for work that is a Prefect flow of its own, such as the stock ETL."""

from collections.abc import Callable
from typing import Any

from slotwise.engine.in_process import InProcess
from slotwise.server.subflow import call_subflow
from slotwise.service import Parameters


class SubflowAdapter(InProcess):
    """`arguments` makes the flow's arguments from an item's parameters."""

    def __init__(self, target: str, flow: Any, arguments: Callable[[Parameters], Parameters]) -> None:
        super().__init__(target)
        self._flow, self._arguments = flow, arguments

    def run(self, values: Parameters) -> Any:
        returned = call_subflow(self._flow, self._arguments(values))
        # A service's flow returns a Run for its one item.
        runs = getattr(returned, "runs", returned)
        return getattr(runs[0], "output", runs) if isinstance(runs, list) and len(runs) == 1 else returned
