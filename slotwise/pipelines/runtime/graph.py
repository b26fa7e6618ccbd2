"""What generated modules call. Users commit and deploy those, so these methods may grow but never change."""

import inspect
import os
import re
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
from prefect import Flow
from prefect.client.orchestration import get_client
from prefect.context import FlowRunContext
from prefect.futures import PrefectConcurrentFuture

from slotwise.common.errors import SlotwiseError
from slotwise.common.text import count
from slotwise.compat.flow_runs import has_generated_name, is_started_by_a_worker
from slotwise.compat.parameters import allow_any_parameter_name
from slotwise.pipelines.runtime import work
from slotwise.pipelines.runtime.context import PipelineRun
from slotwise.runs.identity import in_task
from slotwise.runs.managed import managing
from slotwise.runs.old_items import follow_to_the_end
from slotwise.runs.results import Run, RunsFailed
from slotwise.runs.retry import cause
from slotwise.slots.pool import pool

SKIPPED = "Skipped"


@dataclass(frozen=True)
class _GraphTask:
    name: str
    depends_on: Sequence[str]
    flow: Any
    work: Callable[[PipelineRun], object]


class Graph:
    """A pipeline's tasks, each added after those that it depends on."""

    def __init__(self, name: str, folder: Path) -> None:
        self._name, self._folder = name, os.path.normpath(folder.absolute())
        self._tasks: list[_GraphTask] = []
        allow_any_parameter_name()

    def file(self, name: str) -> str:
        return os.path.normpath(Path(self._folder, name))

    def container(self, name: str, flow: Any, /, depends_on: Sequence[str] = (), **options: Any) -> None:
        self._tasks.append(
            _GraphTask(name, depends_on, flow, lambda run: work.container(run, name, flow, options))
        )

    def remote(self, name: str, flow: Any, /, depends_on: Sequence[str] = (), **options: Any) -> None:
        self._tasks.append(
            _GraphTask(name, depends_on, flow, lambda run: work.remote(run, name, flow, options))
        )

    def subflow(
        self,
        name: str,
        flow: Any,
        /,
        depends_on: Sequence[str] = (),
        items: Any = None,
        slots: int = 4,
        weight: str | None = None,
        key: Sequence[str] | None = None,
        retries: int = 0,
        timeout: float | None = None,
        **options: Any,
    ) -> None:
        def call(run: PipelineRun) -> None:
            work.plain_flow(
                run,
                name,
                flow,
                options,
                items=items,
                slots=slots,
                weight=weight,
                key=key,
                retries=retries,
                timeout=timeout,
            )

        self._tasks.append(_GraphTask(name, depends_on, flow, call))

    def run(self, parameters: Mapping[str, str]) -> list[Run]:
        """Run each task once its own dependencies have succeeded. Returns the outcomes, or raises them."""
        self._name_the_flow_run(parameters)
        outcomes = {task.name: Run(SKIPPED, item={"task": task.name}) for task in self._tasks}
        futures: dict[str, PrefectConcurrentFuture[Any]] = {}
        with managing() as managed:
            # A task holds its thread while it waits for others, so each has one.
            with pool(len(self._tasks)) as (runner, stop):
                run = PipelineRun(self._name, parameters, managed, stop)
                for task in self._tasks:
                    if (seconds := run.seconds_if_done(task.name)) is None:
                        run.report(task.name, "Waiting")
                    else:
                        run.report(task.name, "Succeeded", duration=seconds)
                # A task that has been renamed must not run beside its old copy.
                self._follow_old_tasks(run, but={None, *map(run.full_name, outcomes)})
                for task in self._tasks:
                    futures[task.name] = runner.submit(
                        work.named_task(task.name, self._body(task, run, outcomes)),
                        {},
                        wait_for=[futures[need] for need in task.depends_on],
                    )
                # The waits are short, because a flow's timeout cannot interrupt a long one.
                while wait([future.wrapped_future for future in futures.values()], timeout=0.5).not_done:
                    pass
                for name in (name for name, outcome in outcomes.items() if outcome.state == SKIPPED):
                    run.report(name, SKIPPED)
                # A task that was skipped this time may have left runs in an earlier attempt.
                self._follow_old_tasks(run)
            if not all(outcome.succeeded for outcome in outcomes.values()):
                raise self._failure(list(outcomes.values()), stop.reason)
        return list(outcomes.values())

    def _body(self, task: _GraphTask, run: PipelineRun, outcomes: dict[str, Run]) -> Callable[[], None]:
        def end(state: str, seconds: float, error: str | None = None) -> None:
            outcomes[task.name] = Run(state, duration=seconds, error=error, item={"task": task.name})
            run.report(task.name, state, duration=seconds, error=error)

        def body() -> None:
            began = time.monotonic()
            run.report(task.name, "Running")
            try:
                with in_task(run.full_name(task.name)):
                    seconds = run.once(task.name, lambda: task.work(run))
            except Exception as error:
                text = str(error) if isinstance(error, SlotwiseError) else cause(error)
                text = _with_yaml_keys(self._with_own_paths(text, run), task.flow)
                end("Cancelled" if run.stop.is_set() else "Failed", time.monotonic() - began, text)
                raise
            end("Succeeded", seconds)

        return body

    def _follow_old_tasks(self, run: PipelineRun, but: Collection[str | None] = ()) -> None:
        """Version 1 of the ledger did not record a fan-out's task, so that is None."""
        owner, is_root = run.managed.owner, len(run.managed.lineage) == 1
        old = [
            each
            for each in owner.unopened_fan_outs()
            if each.task not in but and (is_root or (each.task or "").startswith(run.full_name("")))
        ]
        follow_to_the_end(owner, old, run.stop)

    def _name_the_flow_run(self, parameters: Mapping[str, str]) -> None:
        """The name is the pipeline's, with the parameters that were given or else the date: `nightly 2026-01-31`."""
        context = FlowRunContext.get()
        if not (context and context.flow and (flow_run := context.flow_run) and has_generated_name(flow_run)):
            return
        declared = inspect.signature(context.flow.fn).parameters
        given = [
            str(v) for name, v in parameters.items() if name not in declared or v != declared[name].default
        ]
        day = f"{flow_run.expected_start_time or flow_run.created:%Y-%m-%d}"
        flow_run.name = " ".join(" ".join([self._name, *(given or [day])]).split())[:100]
        with suppress(httpx.HTTPError), get_client(sync_client=True) as client:
            client.update_flow_run(flow_run.id, name=flow_run.name)

    def _with_own_paths(self, text: str, run: PipelineRun) -> str:
        """A worker's copy of the files is in a folder that the user has never seen."""
        folder = "." if is_started_by_a_worker(run.managed.owner.root.id) else os.path.relpath(self._folder)
        is_below = not folder.startswith("..") and self._folder != os.sep
        return (
            text.replace(self._folder + os.sep, "" if folder == "." else folder + os.sep)
            if is_below
            else text
        )

    def _failure(self, outcomes: Sequence[Run], reason: str) -> RunsFailed:
        failed = [run for run in outcomes if run.error]
        lines = [
            f"{reason + '. ' if reason else ''}{count(len(failed), 'task')} of {self._name} did not succeed."
        ]
        lines += [f"{run.item['task']}: {run.error}" for run in failed]
        if skipped := [run.item["task"] for run in outcomes if run.state == SKIPPED]:
            lines.append(f"Skipped: {', '.join(skipped)}.")
        failure = RunsFailed("\n".join(lines))
        failure.runs = outcomes
        return failure


def _with_yaml_keys(text: str, flow: Any) -> str:
    """A flow's errors speak of its command's flags, which in YAML are keys of the task."""
    parameters = (
        inspect.signature(flow.fn).parameters.keys() - {"resume", "plan"} if isinstance(flow, Flow) else ()
    )
    for flag in re.findall(r"(?<![\w-])--([a-z][a-z-]*)", text):
        if (key := flag.replace("-", "_")) in parameters:
            return f"{text}\n  In YAML, slotwise's --{flag} is the task's key `{key}`."
    return text
