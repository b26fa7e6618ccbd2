"""Pause in the UI: nothing more starts, what runs is followed to its end, and then the process leaves the run."""

from slotwise.common.stop import PAUSED, Stop
from slotwise.compat.suspension import Paused
from slotwise.engine.actions import Action, AwaitPast, TakeLease
from slotwise.engine.managed import ManagedRun
from slotwise.engine.units import PipelineRun
from slotwise.server.display import View


class Pausing:
    def __init__(self, run: ManagedRun, log: View) -> None:
        self._run, self._log, self._is_announced = run, log, False
        self._under_way: set[Action] = set()

    def is_asked_for(self) -> bool:
        if not self._is_announced and self._run.suspension():
            self._is_announced = True
            self._log.info("%s. What is running goes on to its end, and nothing more starts.", PAUSED)
        return self._is_announced

    def began(self, action: Action) -> None:
        # These only wait for other runs, which may take any length of time.
        if not isinstance(action, AwaitPast | TakeLease):
            self._under_way.add(action)

    def ended(self, action: Action) -> None:
        self._under_way.discard(action)

    @property
    def is_idle(self) -> bool:
        return not self._under_way

    def stop(self, stop: Stop) -> None:
        if not stop.is_set():
            # As after an eviction, a remote run that this process has inherited and not come to is left to the next.
            self._run.owner.is_evicted = True
            stop.set(PAUSED)

    def raise_if_stopped(self, pipeline: PipelineRun) -> None:
        if pipeline.stop.reason == PAUSED:
            raise Paused(f"{PAUSED}. Resume continues the run.", self._run.suspension())

    def interruption(self) -> str | None:
        """The name of the state of work that this process leaves unfinished for another, if it does."""
        owner = self._run.owner
        if not (owner.is_evicted or owner.writer.successor):
            return None
        return "Paused" if self._is_announced else "HandedOver"
