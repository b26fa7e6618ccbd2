"""Telling a notification block of a run's or a task's start, retry, success or failure."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from prefect.client.schemas import FlowRun

from slotwise.common.errors import SlotwiseError
from slotwise.common.stop import Stop
from slotwise.engine.results import pipeline_failure
from slotwise.engine.scopes import scope_of
from slotwise.engine.units import PipelineRun, TaskRun, Unit
from slotwise.engine.views import Views
from slotwise.server.display import Background
from slotwise.server.notifications import send
from slotwise.state.history import History
from slotwise.state.ledger.task_records import FAILED, SUCCEEDED

# The items of one task may all fail at once, and one message a minute says enough.
SECONDS_BETWEEN_RETRY_ALERTS = 60
_WORDS = {"start": "Started", "retry": "Retrying", "success": "Completed", "failure": "Failed"}


class AlertingViews(Views):
    """The failure of the whole run is told by its flow's hook, which Prefect also calls after a crash."""

    def __init__(self, flow_run: FlowRun, history: History) -> None:
        super().__init__(flow_run)
        self._flow_run, self._history, self._sender = flow_run, history, Background()
        self._last_retry: dict[str, float] = {}

    @contextmanager
    def running(self, stop: Stop) -> Iterator[None]:
        with super().running(stop), self._sender.running(stop):
            self._sender.later(self.root.enter)
            yield

    def pipeline_began(self, pipeline: PipelineRun) -> None:
        if pipeline.is_first_go:
            self._tell(pipeline, None, "start", "It has started.")

    def task_began(self, task: TaskRun) -> None:
        super().task_began(task)
        if task.is_first_go:
            self._tell(task.pipeline, task, "start", "It has started.")

    def retrying(self, unit: Unit, line: str) -> None:
        super().retrying(unit, line)
        task = unit.task
        if time.monotonic() > self._last_retry.get(task.title, -math.inf) + SECONDS_BETWEEN_RETRY_ALERTS:
            self._last_retry[task.title] = time.monotonic()
            for subject in (task, None):
                self._tell(task.pipeline, subject, "retry", f"{task.spec.name}: {line}")

    def task_ended(self, task: TaskRun) -> None:
        super().task_ended(task)
        if task.end != task.before.end and task.end.state in (SUCCEEDED, FAILED):
            self._tell(task.pipeline, task, "failure" if task.end.error else "success", task.end.error)

    def pipeline_ended(self, pipeline: PipelineRun) -> None:
        super().pipeline_ended(pipeline)
        ends = {name: task.end for name, task in pipeline.tasks.items()}
        if pipeline.has_passed and (
            not pipeline.caller or any(task.has_begun for task in pipeline.tasks.values())
        ):
            self._tell(pipeline, None, "success", None)
        elif pipeline.caller and not (pipeline.has_passed or pipeline.stop.is_set()):
            self._tell(pipeline, None, "failure", pipeline_failure(pipeline.plan.name, ends, ""))

    def _tell(self, pipeline: PipelineRun, task: TaskRun | None, event: str, text: str | None) -> None:
        """With no text, the alert's own message is sent."""
        alerts: Sequence[Mapping[str, Any]] = task.spec.alerts if task else pipeline.plan.alerts
        what = f"{pipeline.plan.name}/{task.spec.name}" if task else pipeline.plan.name
        subject = f"{what} {_WORDS[event]}: {pipeline.call.title or self._flow_run.name}"
        for alert in (each for each in alerts if event in each["on"]):
            body = text or self._message(pipeline, task, alert.get("message", "It has succeeded."))
            self._sender.later(partial(send, alert["block"], subject, body, self._flow_run))

    def _message(self, pipeline: PipelineRun, task: TaskRun | None, message: str) -> str:
        try:
            return str(scope_of(pipeline, message, self._history, task).fill(message))
        except SlotwiseError as error:
            return f"It has succeeded, but its message cannot be written: {error}"
