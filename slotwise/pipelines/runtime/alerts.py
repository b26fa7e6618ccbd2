"""Telling a notification block of a run's or a task's start, retry, success or failure."""

import time
from collections.abc import Mapping
from typing import Any

from slotwise.common.errors import SlotwiseError
from slotwise.pipelines.runtime.context import PipelineRun
from slotwise.server.notifications import send
from slotwise.values.references import Scope

# The items of one task may all fail at once, and one message a minute says enough.
SECONDS_BETWEEN_RETRY_ALERTS = 60
_WORDS = {"start": "Started", "retry": "Retrying", "success": "Completed", "failure": "Failed"}


class Alerts:
    def __init__(self, run: PipelineRun, settings: Mapping[str, Any] | None, task: str | None = None) -> None:
        self._run, self._settings, self._task = run, settings or {}, task
        self._last_retry: dict[str, float] = {}

    def started(self) -> None:
        """A run or a task that is continued has started before."""
        key = ["start alert", self._task and self._run.current_name(self._task)]
        if self._is_on("start") and not self._run.done(key):
            self._run.record_done(key, 0, None)
            self._send("start", "It has started.")

    def retrying(self, task: str, line: str) -> None:
        if time.monotonic() > self._last_retry.get(task, float("-inf")) + SECONDS_BETWEEN_RETRY_ALERTS:
            self._last_retry[task] = time.monotonic()
            self._send("retry", f"{task}: {line}")

    def succeeded(self, scope: Scope) -> None:
        if self._is_on("success"):
            try:
                text = scope.fill(self._settings.get("message", "It has succeeded."))
            except SlotwiseError as error:
                text = f"It has succeeded, but its message cannot be written: {error}"
            self._send("success", text)

    def failed(self, error: str) -> None:
        self._send("failure", error)

    def _is_on(self, event: str) -> bool:
        return event in self._settings.get("on", ())

    def _send(self, event: str, text: str) -> None:
        if self._is_on(event):
            flow_run = self._run.managed.lineage[0]
            what = "/".join(filter(None, [self._run.pipeline, self._task]))
            send(self._settings["block"], f"{what} {_WORDS[event]}: {flow_run.name}", text, flow_run)
