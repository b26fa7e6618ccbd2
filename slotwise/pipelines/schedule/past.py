"""`depends_on_past`: a task waits for itself in the run before."""

import threading
from collections.abc import Mapping
from datetime import datetime, timedelta
from itertools import takewhile
from typing import Any

from prefect.client.orchestration import get_client

from slotwise.common.errors import SlotwiseError
from slotwise.common.logs import logger
from slotwise.common.stop import sleep_unless_stopped
from slotwise.engine.overview import Overview
from slotwise.engine.similar_runs import is_dated
from slotwise.pipelines.schedule.dated_runs import SKIPPED, root_runs_between, time_of
from slotwise.state.ledger.task_records import RUNNING, WAITING

LONGEST_PAUSE = 15.0


class PreviousRuns:
    """The runs with the same parameters that stand for the latest earlier time. One success among them is enough."""

    def __init__(
        self,
        pipeline: str,
        parameters: Mapping[str, Any],
        defaults: Mapping[str, Any],
        time: datetime,
        is_dated: bool,
    ) -> None:
        self._pipeline, self._parameters, self._defaults = pipeline, parameters, defaults
        self._time, self._is_dated = time, is_dated
        self._overviews: list[Overview] | None = None
        self._lock = threading.Lock()

    def wait_for(self, task: str) -> None:
        name, pause, has_waited = f"{self._pipeline}/{task}", 0.5, False
        while unsettled := self._without_success(name):
            live = [
                each for each in unsettled if each.is_live and _state(each, name) in (None, WAITING, RUNNING)
            ]
            earlier = (live or unsettled)[0].flow_run
            if not live:
                raise SlotwiseError(
                    f"It has not succeeded in the run before, {earlier.name!r}, and it has depends_on_past.",
                    f"First continue that run: slotwise resume {earlier.id}",
                )
            if not has_waited:
                has_waited = True
                logger().info("Waiting for this task in the run before, %r.", earlier.name)
            sleep_unless_stopped(pause := min(1.5 * pause, LONGEST_PAUSE))

    def _without_success(self, name: str) -> list[Overview]:
        with self._lock:
            if self._overviews is None:
                self._overviews = self._find()
            if not any(_has_passed(each, name) for each in self._overviews):
                self._overviews = [each.refreshed() for each in self._overviews]
            return [] if any(_has_passed(each, name) for each in self._overviews) else self._overviews

    def _find(self) -> list[Overview]:
        last = self._time - timedelta(microseconds=1)
        with get_client(sync_client=True) as client:
            runs = root_runs_between(client, self._pipeline, self._parameters, self._defaults, None, last)
            # A trial by hand does not hold a schedule up.
            counted = (
                run for run in runs if run.state_name != SKIPPED and (is_dated(run) or not self._is_dated)
            )
            if not (latest := next(counted, None)):
                return []
            return [
                Overview(run)
                for run in [latest, *takewhile(lambda run: time_of(run) == time_of(latest), counted)]
            ]


def _state(overview: Overview, name: str) -> str | None:
    return overview.contents.tasks.get(name, {}).get("state")


def _has_passed(overview: Overview, name: str) -> bool:
    """A task that the earlier run did not have yet holds nothing up."""
    tasks, state = overview.contents.tasks, overview.flow_run.state
    return bool(
        (state and state.is_completed()) or (tasks and tasks.get(name, {"passed": True}).get("passed"))
    )
