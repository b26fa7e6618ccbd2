"""Telling, once each, that a run's forecast has passed its deadline and that the deadline itself has passed."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from prefect.client.schemas import FlowRun

from slotwise.common.logs import logger
from slotwise.engine.actions import Observer
from slotwise.engine.units import PipelineRun
from slotwise.pipelines.runtime.alerts import Alerts, Message
from slotwise.pipelines.runtime.call import PipelineCall
from slotwise.pipelines.schedule.deployed_backfill import BACKFILL
from slotwise.state.ledger.records import Record

MOST_TASKS_NAMED = 10


class Deadline(Observer):
    """`told` has the events that earlier attempts of the run have told of, and `write` adds a record to the ledger."""

    def __init__(
        self,
        call: PipelineCall,
        run: FlowRun,
        alerts: Alerts,
        told: set[str],
        write: Callable[[Record], None],
    ) -> None:
        self._call, self._run, self._alerts, self._told, self._write = call, run, alerts, set(told), write
        self._root: PipelineRun | None = None
        moment = call.settings.deadline_of(call.time)
        self.moment = moment if moment and _was_asked_for_in_time(run, moment) else None

    def pipeline_began(self, pipeline: PipelineRun) -> None:
        self._root = self._root or pipeline
        self.tick()

    def tick(self) -> None:
        if self.moment and self._root and "deadline" not in self._told and datetime.now(UTC) > self.moment:
            left = [
                name
                for name, task in self._root.tasks.items()
                if not (task.ended.is_set or task.had_succeeded)
            ]
            names = ", ".join(left[:MOST_TASKS_NAMED]) + (" and others" if left[MOST_TASKS_NAMED:] else "")
            if left:
                self._tell(
                    "deadline", f"Its deadline, {self._shown(self.moment)}, has passed. Not done: {names}."
                )

    def take_forecast(self, end: datetime, holding_it_up: str) -> None:
        if self.moment and datetime.now(UTC) < self.moment < end:
            times = f"It is expected to end at {self._shown(end)}, after its deadline, {self._shown(self.moment)}."
            self._tell("forecast", f"{times}\n{holding_it_up}")

    def _tell(self, event: str, text: str) -> None:
        def send() -> None:
            logger().warning("%s", text)
            block = self._call.settings.deadline_block
            if not block or self._alerts.send(
                Message(block, event, self._call.plan.name, self._run.name, text)
            ):
                self._write({"type": "told", "value": event})

        if event not in self._told:
            self._told.add(event)
            self._alerts.later(send)

    def _shown(self, moment: datetime) -> str:
        return f"{moment.astimezone(self._call.timetable.zone):%Y-%m-%d %H:%M:%S %Z}"


def _was_asked_for_in_time(run: FlowRun, deadline: datetime) -> bool:
    """A past date that someone runs by hand, or in a backfill, is not late. Today's run on a worker is."""
    is_by_itself = run.deployment_id and BACKFILL not in (run.labels or {})
    return not run.created or run.created < deadline + timedelta(days=1 if is_by_itself else 0)
