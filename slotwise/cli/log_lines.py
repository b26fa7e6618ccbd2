"""Reading what a run, its subflows and the runs that continued it have logged."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from functools import cache, partial
from typing import NamedTuple
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import FlowRun, TaskRun
from prefect.client.schemas.filters import FlowRunFilter, LogFilter
from prefect.client.schemas.sorting import LogSort

from slotwise.cli.naming import Names
from slotwise.engine.overview import Overview, StatusRow
from slotwise.server.run_tree import flow_runs_under, pages, task_runs_of

FOLLOW_SECONDS = 1.0
# A process sends its lines in batches, so a line can arrive after newer ones, and after the run has ended.
LATE = timedelta(seconds=15)
SECONDS_AFTER_THE_END = 3.0


class LogLine(NamedTuple):
    time: datetime
    level: str
    # The name of the task, the item or the flow run that wrote the line.
    task: str
    message: str


class LogReader:
    def __init__(
        self, client: SyncPrefectClient, root: FlowRun, task: str | None, items: Sequence[str]
    ) -> None:
        self._client, self._task, self._overview = client, task, Overview(root)
        self._items = items
        self._seen: set[UUID] = set()
        self._newest: datetime | None = None
        self._task_runs: dict[UUID | None, str] = {}

    def follow(self, before_waiting: Callable[[], object]) -> Iterator[LogLine]:
        yield from self.new_lines()
        while self._overview.is_live:
            before_waiting()
            self._overview = self._overview.refreshed()
            time.sleep(FOLLOW_SECONDS if self._overview.is_live else SECONDS_AFTER_THE_END)
            yield from self.new_lines()

    def new_lines(self) -> Iterator[LogLine]:
        ids = {"id": {"any_": [log.flow_run_id for log in self._overview.ledgers]}}
        roots = self._client.read_flow_runs(flow_run_filter=FlowRunFilter.model_validate(ids))
        flow_runs = flow_runs_under(self._client, roots)
        names = {run.id: run.name for run in flow_runs}
        is_wanted = self._selection(flow_runs)
        match = {
            "flow_run_id": {"any_": list(names)},
            "timestamp": {"after_": self._newest and self._newest - LATE},
        }
        read = partial(self._client.read_logs, LogFilter.model_validate(match), sort=LogSort.TIMESTAMP_ASC)
        has_read_names = False
        for log in pages(read):
            if log.id in self._seen or not is_wanted(log.flow_run_id, log.task_run_id):
                continue
            if log.task_run_id and log.task_run_id not in self._task_runs and not has_read_names:
                self._task_runs = {run.id: run.name for run in task_runs_of(self._client, flow_runs)}
                has_read_names = True
            self._seen.add(log.id)
            self._newest = max(self._newest or log.timestamp, log.timestamp)
            source = self._task_runs.get(log.task_run_id) or names.get(log.flow_run_id or UUID(int=0), "")
            yield LogLine(log.timestamp, logging.getLevelName(log.level), source, log.message)

    def _selection(self, flow_runs: list[FlowRun]) -> Callable[[UUID | None, UUID | None], bool]:
        """A test, on a line's flow run and task run, of whether it belongs to the task."""
        if self._task is None:
            return lambda *_: True
        task_runs = list(task_runs_of(self._client, flow_runs))
        wanted = set() if self._items else self._under({self._task}, flow_runs, task_runs)
        if not wanted:
            rows = Names(self._overview, self._overview.rows(ask_services=False)).rows(
                self._task, self._items
            )
            under = cache(lambda *names: self._under({*names}, flow_runs, task_runs))
            wanted = wanted.union(*(_of_row(row, under, task_runs) for row in rows))
        return lambda *ids: not wanted.isdisjoint(ids)

    def _under(self, names: set[str], flow_runs: list[FlowRun], task_runs: list[TaskRun]) -> set[UUID]:
        """The runs of those names, and all the runs that lie in them."""
        found = {run.id for run in flow_runs_under(self._client, [r for r in flow_runs if r.name in names])}
        found |= {run.id for run in task_runs if run.name in names}
        while inner := {run.id for run in task_runs if not found.isdisjoint(_parents(run))} - found:
            found |= inner
        return found


def _of_row(row: StatusRow, under: Callable[..., set[UUID]], task_runs: list[TaskRun]) -> set[UUID]:
    """The runs that show a row's work: those of its name, inside those of its task."""
    *outer, task = row.task.split("/")
    is_step = row.key is None and row.item is not None
    inside = under(outer[-1] if is_step else task, row.task)
    if row.item in (None, "run"):
        return inside
    name = f"{row.item}: {task}" if is_step else row.item
    return {run.id for run in task_runs if run.name == name and inside & {run.id, run.flow_run_id}}


def _parents(run: TaskRun) -> list[UUID | None]:
    """Prefect records the task run that submitted another among the latter's inputs."""
    return [getattr(parent, "id", None) for parent in run.task_inputs.get("__parents__", [])]
