"""One run of a pipeline, as its tasks see it: its parameters, its time, and the records of earlier attempts."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

from slotwise.common.digest import digest
from slotwise.common.stop import Stop, Stopped
from slotwise.engine.managed import ManagedRun
from slotwise.pipelines.runtime.dated_runs import time_of
from slotwise.pipelines.runtime.settings import Settings
from slotwise.state.ledger import outputs
from slotwise.state.ledger.records import Record
from slotwise.values.codec import decode

# A task's `output`, and for some kinds its `activities`.
Result = dict[str, Any]


@dataclass(frozen=True)
class PipelineRun:
    pipeline: str
    parameters: Mapping[str, Any]
    settings: Settings
    managed: ManagedRun
    stop: Stop
    # The full name of the task of another pipeline that runs this one, if any.
    calling_task: str = ""
    calling_run: "PipelineRun | None" = None

    @cached_property
    def time(self) -> datetime:
        if self.calling_run:
            return self.calling_run.time
        return (
            time_of(self.managed.lineage[0]).replace(microsecond=0).astimezone(self.settings.timetable.zone)
        )

    @cached_property
    def fields(self) -> dict[str, Any]:
        """What expressions read as `run`."""
        timetable, found = self.settings.timetable, {"time": self.time, "date": self.time.date()}
        if timetable.cron:
            ticks = {"previous": timetable.before(self.time), "next": timetable.after(self.time)}
            found |= {name: tick.astimezone(timetable.zone) for name, tick in ticks.items()}
        # The run of a pipeline that another one calls gets a new id on each retry, and its root does not.
        return {**found, "id": str(self.managed.lineage[-1 if self.calling_task else 0].id)}

    def full_name(self, task: str) -> str:
        return f"{self.calling_task or self.pipeline}/{task}"

    def current_name(self, task: str) -> str:
        """The name under which the task does its work. It changes when the task is set to run anew."""
        number = self.managed.owner.contents.round_of(self.full_name(task))
        return f"{task}#{number}" if number else task

    def set_round(self, task: str, *, anew: bool, after_a_failure: bool = False) -> None:
        number = self.managed.owner.contents.round_of(name := self.full_name(task)) + anew
        record = {"type": "round", "task": name, "number": number, "after_a_failure": after_a_failure}
        self.managed.owner.writer.append([record], self.stop)

    def began_after_a_failure(self, task: str) -> bool:
        return bool(self.managed.owner.contents.rounds.get(self.full_name(task), {}).get("after_a_failure"))

    def done(self, key: object) -> Record | None:
        """The record of a piece of work that an earlier attempt of this flow run has finished."""
        return self.managed.owner.contents.done.get(self._name(key))

    def confirm(self) -> None:
        """Raise unless new work may begin."""
        if self.stop.is_set():
            raise Stopped(f"{self.stop.reason} before this started.")
        self.managed.owner.writer.confirm(self.stop)

    def record_done(self, key: object, seconds: float, result: Result | None, **details: Any) -> None:
        stored = result and outputs.store(self.managed.owner.root.id, outputs.encoded(result), self.stop)
        record = {"type": "done", "key": self._name(key), "seconds": seconds, "result": stored, **details}
        self.managed.owner.writer.append([record], self.stop)

    def stored_result(self, key: object) -> Result | None:
        stored = (self.done(key) or {}).get("result")
        return stored and outputs.load(self.managed.owner.root.id, stored, self.stop)

    def report(self, task: str, state: str, **details: Any) -> None:
        """Record where a task stands, for `slotwise status` and for the runs that wait for it."""
        record = {"type": "task", "name": self.full_name(task), "value": {"state": state, **details}}
        self.managed.owner.writer.submit([record])

    def report_items(self, task: str, labels: Mapping[int, str], state: str, **details: Any) -> None:
        """Record where items stand that no service runs. `labels` has each one's position."""
        self.managed.owner.writer.submit(
            [
                {
                    "type": "task-item",
                    "task": self.full_name(task),
                    "position": position,
                    "value": {"label": label, "state": state, **details},
                }
                for position, label in labels.items()
            ]
        )

    @contextmanager
    def as_current(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def _name(self, key: object) -> str:
        """A pipeline that is a subflow shares its root's ledger with other calls of the same pipeline."""
        flow_run, *above = self.managed.lineage
        return digest(self.calling_task or flow_run.id, key) if above else digest(key)


_current: ContextVar[PipelineRun] = ContextVar("slotwise_pipeline_run")


def current_pipeline_run() -> PipelineRun:
    return _current.get()


def calling_pipeline_run() -> PipelineRun | None:
    return _current.get(None)


def as_stored(result: Result) -> Result:
    """The result as a retry will read it, so that no attempt sees other values."""
    return decode(outputs.encoded(result))  # type: ignore[no-any-return]
