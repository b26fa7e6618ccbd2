"""What a generated module calls. Users commit and deploy those, so TaskGraph may grow but never change."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import httpx
from prefect import Flow, State
from prefect.client.orchestration import get_client
from prefect.client.schemas import FlowRun
from prefect.context import FlowRunContext
from prefect.flows import load_flow_from_entrypoint

from slotwise.common.digest import digest
from slotwise.common.errors import SlotwiseError
from slotwise.common.stop import stopping
from slotwise.compat.flow_runs import has_generated_name, is_started_by_a_worker
from slotwise.compat.log_messages import hide_tracebacks_of_user_errors
from slotwise.compat.parameters import allow_any_parameter_name
from slotwise.engine.executor import Executor
from slotwise.engine.expected_end import ExpectedEnd
from slotwise.engine.fan_out import FanOutRun
from slotwise.engine.forecast import seconds_of
from slotwise.engine.identity import Names
from slotwise.engine.managed import ManagedRun, managing
from slotwise.engine.preview import preview
from slotwise.engine.results import Run, RunsFailed, pipeline_failure
from slotwise.engine.units import PipelineRun
from slotwise.engine.views import Views
from slotwise.pipelines.runtime.call import PipelineCall
from slotwise.pipelines.runtime.deadline import Deadline
from slotwise.pipelines.runtime.pinning import pinned_entrypoint
from slotwise.pipelines.runtime.plan_format import PlanData, PlanFile
from slotwise.pipelines.runtime.sending import SentAlerts
from slotwise.pipelines.schedule import admission
from slotwise.pipelines.schedule.after import Successes, start_followers
from slotwise.pipelines.schedule.dated_runs import ANYWAY, defaults_of, files_of, is_tick_of_the_schedule
from slotwise.pipelines.schedule.environment import Environment
from slotwise.pipelines.schedule.grid_artifact import update_grid
from slotwise.pipelines.schedule.run_names import overrides_of, run_name
from slotwise.pipelines.schedule.ticks import Ticks
from slotwise.pipelines.schedule.turn import NotItsTurn, Turn
from slotwise.server.lineage import current_lineage
from slotwise.server.requests import patiently
from slotwise.server.run_times import TICK, is_dated, time_of
from slotwise.state.history import History
from slotwise.state.ledger import outputs
from slotwise.state.ledger.log import Ledger
from slotwise.state.ledger.records import Contents
from slotwise.state.ledger.task_records import RUNNING, End
from slotwise.state.profiles import read_profile
from slotwise.state.tick import Tick


class TaskGraph(PlanFile):
    def __init__(self, plan: PlanData, folder: Path) -> None:
        super().__init__(plan, folder)
        allow_any_parameter_name()

    @staticmethod
    def of(flow: Flow[..., Any]) -> "TaskGraph":
        """The one in the module of a generated flow."""
        names = inspect.unwrap(flow.fn).__globals__
        if not (graph := next((each for each in names.values() if isinstance(each, TaskGraph)), None)):
            raise SlotwiseError(f"The module of {flow.name} holds no plan.", "Check the platform's template.")
        return graph

    def call_for(
        self, flow: Flow[..., Any], flow_run: FlowRun, parameters: Mapping[str, Any], contents: Contents
    ) -> PipelineCall:
        time, defaults = time_of(flow_run), defaults_of(flow)
        return PipelineCall(
            plan=self.plan,
            folder=self.folder,
            is_deployed=is_started_by_a_worker(flow_run.id),
            settings=self.settings,
            environment=Environment.of(flow_run),
            parameters=parameters,
            defaults=defaults,
            time=time.replace(microsecond=0).astimezone(self.settings.timetable.zone),
            tick=Tick(time, RUNNING, overrides_of(parameters, defaults), is_dated=is_dated(flow_run)),
            may_follow_a_gap=is_tick_of_the_schedule(flow_run) or ANYWAY in flow_run.labels,
            files=list(files_of(flow_run)),
            run_id=(not flow_run.parent_task_run_id and contents.first_run) or str(flow_run.id),
        )

    def run(self, parameters: Mapping[str, Any]) -> list[Run] | State[Any]:
        """Run each task as its rules say, inside the pipeline's flow. Returns the outcomes, or raises them."""
        successes = Successes()
        try:
            return self._take_its_turn(parameters, successes)
        finally:
            start_followers(successes)

    def _take_its_turn(self, parameters: Mapping[str, Any], successes: Successes) -> list[Run] | State[Any]:
        (flow_run, *callers), context, settings = current_lineage(), FlowRunContext.get(), self.settings
        assert context and context.flow
        hide_tracebacks_of_user_errors()
        flow, is_deployed = context.flow, is_started_by_a_worker(flow_run.id)
        self._label(flow, flow_run, parameters)
        if callers:
            with managing() as managed:
                return self._run(flow, managed, parameters, successes)
        with get_client(sync_client=True) as client:
            ticks = Ticks(client, Environment.of(flow_run), flow.name, defaults_of(flow))
            has_ledger = flow_run.run_count > 1 and Ledger(flow_run.id).exists
            is_new = is_deployed and settings.schedule and not has_ledger
            if is_new and (state := admission.admit(ticks, settings, flow_run)):
                return state
            turn = Turn(
                ticks,
                flow_run,
                ticks.of_run(flow_run, parameters),
                settings,
                depends_on_past=any(task.depends_on_past for task in self.plan.tasks),
                is_deployed=is_deployed,
                has_ledger=has_ledger,
            )
            try:
                with turn.managing() as managed:
                    if not (is_deployed and (entrypoint := pinned_entrypoint(client, managed, self.folder))):
                        return self._run(flow, managed, parameters, successes)
                    flow = load_flow_from_entrypoint(entrypoint, use_placeholder_flow=False)
                    values = {**defaults_of(flow), **flow_run.parameters, **parameters}
                    return TaskGraph.of(flow)._run(
                        flow, managed, {name: values[name] for name in defaults_of(flow)}, successes
                    )
            except NotItsTurn as skipped:
                return skipped.state
            finally:
                if turn.has_stored_its_end:
                    update_grid(ticks)
                if settings.catchup and is_deployed:
                    with suppress(httpx.HTTPError):
                        admission.catch_up(ticks, settings, flow_run.id)

    def _run(
        self, flow: Flow[..., Any], managed: ManagedRun, parameters: Mapping[str, Any], successes: Successes
    ) -> list[Run]:
        owner, (flow_run, *callers) = managed.owner, managed.lineage
        call = self.call_for(flow, flow_run, parameters, owner.contents)
        with stopping() as stop, Names(managed.lineage) as names:
            # A pipeline that someone's own flow calls shares that flow's ledger with its other calls.
            path = "@".join(
                [self.plan.name, *(names.number("pipelines", [digest(parameters)]) if callers else [])]
            )
            load = partial(outputs.load, owner.root.id, stop=stop)
            history = History(owner.contents, lambda record: owner.writer.submit([record]), load)
            views, alerts = Views(flow_run), SentAlerts(flow_run, history)
            if history.is_continued and not callers:
                for line in preview(call, path, History(owner.contents, lambda _: None, load)).lines():
                    views.root.info("%s", line)
            profile = read_profile(self.plan.name, call.environment.names)
            call.seconds = seconds_of(self.plan, profile)
            write = (lambda _: None) if callers else lambda record: owner.writer.submit([record])
            expected_end = ExpectedEnd(views.root, profile, call.environment.names, write)
            executor = Executor(managed, history, views, partial(FanOutRun.of_task, owner))
            deadline = Deadline(call, flow_run, alerts, owner.contents.told, write)
            expected_end.listener = deadline.take_forecast if deadline.moment else None
            with alerts.running(stop):
                ended = executor.execute(call, path, stop, alerts, expected_end, deadline, successes)
        outcomes = [
            Run(task.end.state, duration=task.end.seconds, error=task.end.error, item={"task": name})
            for name, task in ended.tasks.items()
        ]
        if ended.has_passed:
            return outcomes
        failure = RunsFailed(_failure(ended, history, stop.reason))
        failure.runs = outcomes
        raise failure

    def _label(self, flow: Flow[..., Any], flow_run: FlowRun, parameters: Mapping[str, Any]) -> None:
        """Give the run its tags, its name unless someone has chosen one, and the tick that its form names."""
        date = "for_date" not in parameters and flow_run.parameters.get("for_date")
        if date and TICK not in flow_run.labels:
            flow_run.labels[TICK] = self.settings.timetable.tick_on(date, "for_date").isoformat()
            with get_client(sync_client=True) as client:
                patiently(lambda: client.update_flow_run_labels(flow_run.id, {TICK: flow_run.labels[TICK]}))
        changes: dict[str, Any] = {}
        if has_generated_name(flow_run):
            when = (self.settings.timetable, time_of(flow_run), is_dated(flow_run))
            flow_run.name = changes["name"] = run_name(flow.name, parameters, defaults_of(flow), *when)
        if not set(self.settings.tags) <= set(flow_run.tags):
            changes["tags"] = sorted({*flow_run.tags, *self.settings.tags})
        if changes:
            with suppress(httpx.HTTPError), get_client(sync_client=True) as client:
                client.update_flow_run(flow_run.id, **changes)


def _failure(ended: PipelineRun, history: History, stop_reason: str) -> str:
    tasks = ended.tasks.values()
    text = pipeline_failure(ended.plan.name, {task.spec.name: task.end for task in tasks}, stop_reason)
    asked = (
        task for task in tasks if task.title in history.request.again and task.end == End() and task.reason
    )
    return "\n".join([text, *(f"{task.title} was asked to run, but {task.reason}." for task in asked)])
