"""`depends_on_past`: a task waits for itself in the run before."""

import threading
from datetime import timedelta
from itertools import takewhile

from prefect.client.orchestration import get_client
from prefect.context import FlowRunContext

from slotwise.common.errors import SlotwiseError
from slotwise.common.logs import logger
from slotwise.common.stop import sleep_unless_stopped
from slotwise.engine.overview import RUNNING, WAITING, Overview
from slotwise.engine.similar_runs import is_dated
from slotwise.pipelines.runtime.context import PipelineRun
from slotwise.pipelines.runtime.dated_runs import SKIPPED, root_runs_between, time_of

LONGEST_PAUSE = 15.0


class PreviousRuns:
    """The runs with the same parameters that stand for the latest earlier time. One success among them is enough."""

    def __init__(self, run: PipelineRun) -> None:
        context = FlowRunContext.get()
        assert context and context.flow
        self._run, self._flow = run, context.flow
        self._overviews: list[Overview] | None = None
        self._lock = threading.Lock()

    def wait_for(self, task: str) -> None:
        name, pause, said = f"{self._run.pipeline}/{task}", 0.5, False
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
            if said != (said := True):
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
        own = self._run.managed.lineage[0]
        last = time_of(own) - timedelta(microseconds=1)
        with get_client(sync_client=True) as client:
            runs = root_runs_between(client, self._flow, self._run.parameters, None, last)
            # A trial by hand does not hold a schedule up.
            counted = (
                run for run in runs if run.state_name != SKIPPED and (is_dated(run) or not is_dated(own))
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
