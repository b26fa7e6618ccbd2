"""What generated modules call. Users commit and deploy those, so these methods may grow but never change."""

import inspect
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import httpx
from prefect import Flow, State
from prefect.client.orchestration import get_client
from prefect.client.schemas import FlowRun
from prefect.context import FlowRunContext

from slotwise.common.errors import SlotwiseError
from slotwise.common.text import count
from slotwise.compat.flow_runs import has_generated_name, is_started_by_a_worker
from slotwise.compat.parameters import allow_any_parameter_name
from slotwise.engine.caller import Caller, Outputs, called_by
from slotwise.engine.identity import current_task
from slotwise.engine.managed import managing
from slotwise.engine.pool import pool
from slotwise.engine.results import Run, RunsFailed
from slotwise.engine.retry import cause
from slotwise.engine.similar_runs import is_dated
from slotwise.engine.superseded import follow_to_the_end
from slotwise.pipelines.runtime import scheduling, work
from slotwise.pipelines.runtime.context import PipelineRun, calling_pipeline_run
from slotwise.pipelines.runtime.dated_runs import run_name, time_of
from slotwise.pipelines.runtime.execution import FAILED, SUCCEEDED, Execution, GraphTask
from slotwise.pipelines.runtime.plain_work import plain
from slotwise.pipelines.runtime.settings import Rules, Settings
from slotwise.server.lineage import current_flow_run
from slotwise.state.ledger.log import Log


class Rerun(NamedTuple):
    """The tasks of a finished run that are to run anew, and whether no other may run."""

    tasks: Collection[str] = ()
    only: bool = False


_rerun: ContextVar[Rerun] = ContextVar("slotwise_rerun", default=Rerun())  # noqa: B039


@contextmanager
def rerunning(rerun: Rerun) -> Iterator[None]:
    token = _rerun.set(rerun)
    try:
        yield
    finally:
        _rerun.reset(token)


class Graph:
    """A pipeline's tasks, each added after those that it depends on."""

    def __init__(self, name: str, folder: Path) -> None:
        self._name, self._folder = name, os.path.normpath(folder.absolute())
        self._tasks: list[GraphTask] = []
        self._settings = Settings()
        allow_any_parameter_name()

    def file(self, name: str) -> str:
        return os.path.normpath(Path(self._folder, name))

    def configure(self, **settings: Any) -> None:
        self._settings = Settings(**settings)

    def container(self, name: str, flow: Any, /, **options: Any) -> None:
        self._add(name, flow, options, work.container)

    def remote(self, name: str, flow: Any, /, **options: Any) -> None:
        self._add(name, flow, options, work.remote)

    def call(self, name: str, flow_or_function: Any, /, **options: Any) -> None:
        self._add(name, flow_or_function, options, plain)

    def run(self, parameters: Mapping[str, Any]) -> list[Run] | State[Any]:
        """Run each task as its rules say. Returns the outcomes, or raises them."""
        flow_run, settings = current_flow_run(), self._settings
        self._label(flow_run, parameters)
        if not is_started_by_a_worker(flow_run.id):
            return self._run(parameters)
        with get_client(sync_client=True) as client:
            if settings.schedule and not Log(flow_run.id).exists:  # noqa: SIM102
                if state := scheduling.admit(client, settings, self._name, flow_run):
                    return state
            try:
                with called_by(Caller(Outputs.UNUSED)):
                    return self._run(parameters)
            finally:
                if settings.catchup and flow_run.deployment_id:
                    with suppress(httpx.HTTPError):
                        scheduling.catch_up(client, settings, self._name, flow_run.deployment_id, flow_run.id)

    def _add(self, name: str, flow: Any, options: dict[str, Any], work: Callable[..., Any]) -> None:
        rules = Rules(**{each.name: options.pop(each.name) for each in fields(Rules) if each.name in options})
        self._tasks.append(GraphTask(name, flow, options, rules, work))

    def _run(self, parameters: Mapping[str, Any]) -> list[Run]:
        with managing() as managed:
            rerun = _rerun.get() if len(managed.lineage) == 1 else Rerun()
            # A task holds its thread while it waits for others, so each has one.
            with pool(len(self._tasks)) as (runner, stop):
                run = PipelineRun(
                    self._name,
                    parameters,
                    self._settings,
                    managed,
                    stop,
                    current_task(),
                    calling_pipeline_run(),
                )
                for task in self._tasks:
                    self._prepare(run, task.name, rerun)
                # A task that has been renamed, or set to run anew, must not run beside its old copy.
                self._follow_old_tasks(
                    run, but=[run.full_name(run.current_name(t.name)) for t in self._tasks]
                )
                source, only = self.file(self._settings.source), rerun.tasks if rerun.only else None
                execution = Execution(run, self._tasks, source, partial(self._explain, run), only)
                with run.as_current():
                    execution.run(runner)
                # A task that was skipped this time may have left runs in an earlier attempt.
                self._follow_old_tasks(run)
            outcomes = execution.outcomes()
            if not_passed := execution.not_passed():
                raise self._failure(outcomes, not_passed, stop.reason)
        return outcomes

    def _prepare(self, run: PipelineRun, task: str, rerun: Rerun) -> None:
        # The failed task gets another attempt now, so a clean-up after it is due again as well.
        if task in rerun.tasks or (run.began_after_a_failure(task) and not rerun.only):
            run.set_round(task, anew=True)
        if done := run.done(run.current_name(task)):
            state = FAILED if "error" in done else SUCCEEDED
            run.report(task, state, duration=done["seconds"], error=done.get("error"), passed=True)
        else:
            run.report(task, "Waiting")

    def _follow_old_tasks(self, run: PipelineRun, but: Collection[str] = ()) -> None:
        owner, is_root = run.managed.owner, len(run.managed.lineage) == 1

        def is_old(task: str | None) -> bool:
            if task is None:
                # Version 1 of the ledger did not record a fan-out's task.
                return is_root and not but
            is_ours = is_root or task.startswith(run.full_name(""))
            return is_ours and not any(f"{task}/".startswith(f"{name}/") for name in but)

        follow_to_the_end(owner, [each for each in owner.unopened_fan_outs() if is_old(each.task)], run.stop)

    def _label(self, flow_run: FlowRun, parameters: Mapping[str, Any]) -> None:
        """Give the run its tags, and its name unless someone has chosen one."""
        context, changes = FlowRunContext.get(), {}
        if context and context.flow and has_generated_name(flow_run):
            time, timetable = time_of(flow_run), self._settings.timetable
            flow_run.name = changes["name"] = run_name(
                context.flow, parameters, timetable, time, is_dated(flow_run)
            )
        if not set(self._settings.tags) <= set(flow_run.tags):
            changes["tags"] = sorted({*flow_run.tags, *self._settings.tags})  # type: ignore[assignment]
        if changes:
            with suppress(httpx.HTTPError), get_client(sync_client=True) as client:
                client.update_flow_run(flow_run.id, **changes)  # type: ignore[arg-type]

    def _explain(self, run: PipelineRun, error: Exception, task: GraphTask) -> str:
        text = str(error) if isinstance(error, SlotwiseError) else cause(error)
        return _with_yaml_keys(self._with_own_paths(text, run), task.flow)

    def _with_own_paths(self, text: str, run: PipelineRun) -> str:
        """A worker's copy of the files is in a folder that the user has never seen."""
        folder = "." if is_started_by_a_worker(run.managed.owner.root.id) else os.path.relpath(self._folder)
        is_below = not folder.startswith("..") and self._folder != os.sep
        return (
            text.replace(self._folder + os.sep, "" if folder == "." else folder + os.sep)
            if is_below
            else text
        )

    def _failure(self, outcomes: list[Run], not_passed: Collection[str], reason: str) -> RunsFailed:
        unfinished = [run for run in outcomes if run.item["task"] in not_passed]
        failed = [run for run in unfinished if run.error]
        number = count(len(failed or unfinished), "task")
        lines = [f"{reason + '. ' if reason else ''}{number} of {self._name} did not succeed."]
        lines += [f"{run.item['task']}: {run.error}" for run in failed]
        if skipped := [run.item["task"] for run in unfinished if not run.error]:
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
