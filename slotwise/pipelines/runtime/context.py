"""One run of a pipeline, as its tasks see it: the parameters, and what the ledger holds of earlier attempts."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from slotwise.common.digest import digest
from slotwise.common.logs import logger
from slotwise.runs.managed import ManagedRun
from slotwise.slots.stop import Stop, Stopped


@dataclass(frozen=True)
class PipelineRun:
    pipeline: str
    parameters: Mapping[str, str]
    managed: ManagedRun
    stop: Stop

    def full_name(self, task: str) -> str:
        return f"{self.pipeline}/{task}"

    def seconds_if_done(self, key: object) -> float | None:
        return self.managed.owner.contents.done.get(self._name(key))

    def once(self, key: object, work: Callable[[], object]) -> float:
        """Do `work` unless an earlier attempt of this flow run has, and return how long it took."""
        if (seconds := self.seconds_if_done(key)) is not None:
            logger().info("Kept: this succeeded in an earlier attempt.")
            return seconds
        if self.stop.is_set():
            raise Stopped(f"{self.stop.reason} before this started.")
        writer = self.managed.owner.writer
        writer.confirm(self.stop)
        began = time.monotonic()
        work()
        seconds = time.monotonic() - began
        writer.append([{"type": "done", "key": self._name(key), "seconds": seconds}], self.stop)
        return seconds

    def report(self, task: str, state: str, **details: Any) -> None:
        """Record where a task stands, for `slotwise status`."""
        record = {"type": "task", "name": self.full_name(task), "value": {"state": state, **details}}
        self.managed.owner.writer.submit([record])

    def _name(self, key: object) -> str:
        """A pipeline that is a subflow shares its root's ledger with other calls of the same pipeline."""
        flow_run, *above = self.managed.lineage
        return digest(flow_run.id, key) if above else digest(key)
