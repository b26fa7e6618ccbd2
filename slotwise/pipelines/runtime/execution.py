"""One attempt at a pipeline's tasks: which of them run, what they can read, and how each ends."""

import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import wait
from dataclasses import dataclass
from typing import Any

from prefect import State, allow_failure
from prefect.states import Completed, Failed
from prefect.task_runners import ThreadPoolTaskRunner

from slotwise.common.errors import SlotwiseError
from slotwise.common.logs import logger
from slotwise.compat.flow_runs import leave_transaction
from slotwise.engine.caller import Caller, Outputs, called_by, caller
from slotwise.engine.identity import in_task
from slotwise.engine.results import Run, RunsFailed
from slotwise.engine.task_runs import named_task
from slotwise.pipelines.runtime.alerts import Alerts
from slotwise.pipelines.runtime.context import PipelineRun, Result, as_stored
from slotwise.pipelines.runtime.past import PreviousRuns
from slotwise.pipelines.runtime.plain_work import RETRY_SECONDS, not_stored
from slotwise.pipelines.runtime.settings import Rules
from slotwise.pipelines.runtime.work import DATA, Options, result_of
from slotwise.values.codec import Absent, as_text
from slotwise.values.references import Scope, references, sole_expression, uses

SUCCEEDED, FAILED, SKIPPED = "Succeeded", "Failed", "Skipped"


@dataclass(frozen=True)
class GraphTask:
    name: str
    flow: Any
    options: Options
    rules: Rules
    work: Callable[[str, Any, Options, Scope], Result]

    @property
    def texts(self) -> list[Any]:
        """All its values that may hold expressions."""
        return [self.options, self.rules.when, self.rules.expect, self.rules.alerts]


@dataclass
class End:
    """How a task ended. The default stands for one that a failure before it kept from running."""

    state: str = SKIPPED
    # Whether the tasks that depend on it may run.
    passed: bool = False
    seconds: float | None = None
    error: str | None = None
    result: Result | None = None

    @property
    def is_failure(self) -> bool:
        return self.state == FAILED or not self.passed


class Execution:
    """`only` names the tasks that may do work, where that is not all. `explain` gives an error in the user's terms."""

    def __init__(
        self,
        run: PipelineRun,
        tasks: Sequence[GraphTask],
        file: str,
        explain: Callable[[Exception, GraphTask], str],
        only: Collection[str] | None,
    ) -> None:
        self._run, self._file, self._explain, self._only = run, file, explain, only
        self._tasks = {task.name: task for task in tasks}
        self._ends = {task.name: End() for task in tasks}
        self._alerts, self._past, self._outer = Alerts(run, run.settings.alerts), PreviousRuns(run), caller()
        most = run.settings.max_active_tasks
        self._slots = threading.Semaphore(most) if most else self._outer.shared_slots
        # The fields of each task that some expression reads. Only these are stored.
        self._read: dict[str, set[str]] = {task.name: set() for task in tasks}
        for path in references([run.settings.alerts, *(task.texts for task in tasks)]):
            if path[0] == "tasks" and path[2] in DATA:
                self._read[path[1]].add(path[2])
        for fields in self._read.values() if self._outer.outputs == Outputs.REQUIRED else ():
            fields.add("output")

    def run(self, runner: ThreadPoolTaskRunner[Any]) -> None:
        """Prefect starts each task once its dependencies have ended, and keeps it back after their failure."""
        self._alerts.started()
        futures: dict[str, Any] = {}
        for name, task in self._tasks.items():
            needs: list[Any] = [
                allow_failure(futures[need])
                if task.rules.run_on != "success" or self._tasks[need].rules.allow_failure
                else futures[need]
                for need in task.rules.depends_on
            ]
            futures[name] = runner.submit(named_task(name, self._body(task)), {}, wait_for=needs)
        # The waits are short, because a flow's timeout cannot interrupt a long one.
        while wait([future.wrapped_future for future in futures.values()], timeout=0.5).not_done:
            pass
        for name in (name for name, end in self._ends.items() if end == End()):
            self._run.report(name, SKIPPED)
        if not self.not_passed():
            self._alerts.succeeded(self._scope(None, self._run.settings.alerts))

    def not_passed(self) -> list[str]:
        return [name for name, end in self._ends.items() if not end.passed]

    def outcomes(self) -> list[Run]:
        def outcome(name: str, end: End) -> Run:
            result = {} if self._outer.outputs == Outputs.UNUSED else self._result(name) or {}
            if end.state == SUCCEEDED and self._outer.outputs == Outputs.REQUIRED and "output" not in result:
                raise not_stored(name)
            return Run(end.state, duration=end.seconds, error=end.error, item={"task": name}, **result)

        return [outcome(name, end) for name, end in self._ends.items()]

    def _body(self, task: GraphTask) -> Callable[[], State[Any] | None]:
        def body() -> State[Any] | None:
            leave_transaction()
            began, alerts = time.monotonic(), Alerts(self._run, task.rules.alerts, task.name)
            try:
                end = self._kept(task) or self._held_back(task) or self._work(task, alerts)
            except Exception as error:
                text, seconds = self._explain(error, task), time.monotonic() - began
                is_stopped = self._run.stop.is_set()
                end = End(
                    "Cancelled" if is_stopped else FAILED,
                    task.rules.allow_failure and not is_stopped,
                    seconds,
                    text,
                )
                end.result = self._activities_of_failed(task, error)
                if end.passed:
                    # Later tasks go by this outcome, so a retry of the run must keep it.
                    self._run.record_done(self._run.current_name(task.name), seconds, end.result, error=text)
                self._end(task, end)
                if not is_stopped:
                    alerts.failed(text)
                raise
            self._end(task, end)
            if end.is_failure:
                return Failed(name=end.state, message=end.error or "It did not run.")
            return Completed(name=SKIPPED) if end.state == SKIPPED else None

        return body

    def _activities_of_failed(self, task: GraphTask, error: Exception) -> Result | None:
        """A task that handles a failure may read what the activities before it gave."""
        fields, runs = self._read[task.name] - {"output"}, error.runs if isinstance(error, RunsFailed) else ()
        if not (fields and runs) or any(run.state not in (SUCCEEDED, FAILED) for run in runs):
            return None
        return as_stored(result_of(runs, fields, has_items="items" in task.options))

    def _end(self, task: GraphTask, end: End) -> None:
        self._ends[task.name] = end
        self._run.report(task.name, end.state, duration=end.seconds, error=end.error, passed=end.passed)

    def _kept(self, task: GraphTask) -> End | None:
        if not (done := self._run.done(self._run.current_name(task.name))):
            return None
        logger().info("Kept: this %s in an earlier attempt.", "failed" if "error" in done else "succeeded")
        return End(FAILED if "error" in done else SUCCEEDED, True, done["seconds"], done.get("error"))

    def _held_back(self, task: GraphTask) -> End | None:
        rules, needs = task.rules, [self._ends[need] for need in task.rules.depends_on]
        if rules.run_on == "success" and not all(need.passed for need in needs):
            return End()
        if rules.run_on == "success" and needs and all(need.state == SKIPPED for need in needs):
            why = "all the tasks that it depends on were skipped"
        elif rules.run_on == "failure" and not any(need.is_failure for need in needs):
            why = "no task that it depends on has failed"
        elif rules.when and not self._scope(task, rules.when).holds(str(sole_expression(rules.when))):
            why = f"{rules.when} is false"
        else:
            return None if self._only is None or task.name in self._only else End("NotStarted")
        logger().info("Skipped: %s.", why)
        return End(SKIPPED, True)

    def _work(self, task: GraphTask, alerts: Alerts) -> End:
        run, rules = self._run, task.rules
        if rules.depends_on_past:
            self._past.wait_for(task.name)
        run.confirm()
        after_a_failure = any(
            not self._ends[n].passed or run.began_after_a_failure(n) for n in rules.depends_on
        )
        if after_a_failure:
            run.set_round(task.name, anew=False, after_a_failure=True)
        run.report(task.name, "Running")
        alerts.started()
        scope, began = self._scope(task, task.texts), time.monotonic()
        own = {name for name in DATA if uses([rules.expect, rules.alerts], name)}
        needed, settings = (
            own | self._read[task.name],
            self._caller(task, alerts, bool(own | self._read[task.name])),
        )
        # The items of a task have been retried one by one, and a wrong output does not say which to run again.
        retries = task.options.get("retries", 0) if task.options.get("items") is None else 0
        for number in range(retries + 1):
            with in_task(run.full_name(run.current_name(task.name))), called_by(settings):
                result = task.work(task.name, task.flow, task.options, scope)
            result |= as_stored({name: result.get(name, {}) for name in needed})
            with_own = Scope({**scope.names, **result}, scope.places)
            if not (wrong := self._unexpected(rules.expect, with_own)):
                break
            run.set_round(task.name, anew=True, after_a_failure=after_a_failure)
            if number < retries:
                settings.announce_retry(number + 1, retries, wrong.message)
            if number == retries or run.stop.wait(rules.retry_delay or RETRY_SECONDS):
                raise wrong
        seconds, stored = time.monotonic() - began, {name: result[name] for name in self._read[task.name]}
        run.record_done(run.current_name(task.name), seconds, stored or None)
        alerts.succeeded(with_own)
        return End(SUCCEEDED, True, seconds, result=result)

    def _caller(self, task: GraphTask, alerts: Alerts, needs_output: bool) -> Caller:
        def on_retry(line: str) -> None:
            for each in (alerts, self._alerts):
                each.retrying(task.name, line)

        return Caller(
            outputs=Outputs.REQUIRED if needs_output else self._outer.outputs,
            retry_delay=task.rules.retry_delay,
            try_timeout=task.rules.try_timeout,
            in_order=task.rules.sequential,
            on_retry=on_retry,
            shared_slots=self._slots,
        )

    @staticmethod
    def _unexpected(expect: str | None, scope: Scope) -> SlotwiseError | None:
        if not expect or scope.holds(expression := str(sole_expression(expect))):
            return None
        from slotwise.values.expressions import compared_values

        shown = compared_values(expression, scope.names)[:10]
        if uses(expect, "output"):
            shown.append(f"The output is {as_text(scope.names['output']):.1000}")
        return scope.failure(expression, "\n  ".join(["this was expected, and is not true.", *shown]))

    def _scope(self, task: GraphTask | None, texts: object) -> Scope:
        tasks: dict[str, dict[str, Any]] = {}
        for path in (path for path in references([texts]) if path[0] == "tasks"):
            tasks.setdefault(path[1], {})[path[2]] = self._field(path[1], path[2])
        settings = self._run.settings
        names = {"parameters": self._run.parameters, "tasks": tasks, "vars": settings.variables}
        lines: Mapping[str, int] = settings.lines.get(task.name, {}) if task else {}
        return Scope(
            names | ({"run": self._run.fields} if uses([texts], "run") else {}),
            {expression: f"{self._file}:{line}" for expression, line in lines.items()},
        )

    def _field(self, name: str, field: str) -> Any:
        end = self._ends[name]
        if field not in DATA:
            # A task that a failure kept from running is told apart from one that was skipped on purpose.
            return end.error if field == "error" else "UpstreamFailed" if end == End() else end.state
        if end.state != SUCCEEDED and field not in (self._result(name) or {}):
            return Absent(f"the task {name} has no {field}, because its state is {end.state}")
        if field not in (result := self._result(name) or {}):
            raise not_stored(name)
        return result[field]

    def _result(self, name: str) -> Result | None:
        if (end := self._ends[name]).result is None and end.state in (SUCCEEDED, FAILED):
            end.result = self._run.stored_result(self._run.current_name(name))
        return end.result
