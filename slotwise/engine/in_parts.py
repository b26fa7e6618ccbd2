"""The adapter for items that are each several runs, as a script is several statements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from slotwise.engine.loop import Loop
from slotwise.engine.results import Run
from slotwise.service import Adapter, Parameters


class InParts(Adapter, ABC):
    # Whether `deliver` needs the outputs of all items.
    delivers = False

    @abstractmethod
    def run_parts(self, loop: Loop, entry: str, parameters: Parameters, retry: Callable[[Run], bool]) -> Run:
        """Call `loop.run(f"{entry}-PART", ...)` for each part. `retry` says whether a failed part may be sent again."""

    def deliver(self, runs: Sequence[Run]) -> None:
        """Finish a task of a pipeline, once all its items have succeeded."""
