"""`slotwise pipeline run --plan`: how long a run would take, and what holds it up."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from slotwise.common.errors import SlotwiseError
from slotwise.common.output import Format, write_rows
from slotwise.common.text import duration
from slotwise.engine.forecast import Binding, binding_limit, forecast
from slotwise.engine.plan import Task
from slotwise.pipelines.build.plan import plan_of
from slotwise.pipelines.language.filling import items_of
from slotwise.pipelines.language.sources import PipelineFile
from slotwise.pipelines.runtime.plan_format import plan_in
from slotwise.pipelines.schedule.environment import Environment
from slotwise.state.profiles import TaskProfile, read_profile
from slotwise.values.references import Scope


def print_forecast(source: PipelineFile, given: Mapping[str, Any], format: Format) -> None:
    plan = plan_in(plan_of(source), source.path.parent)
    profile = read_profile(plan.name, Environment.of_platform(source.platform).names)
    defaults = {name: each.typed_default for name, each in source.pipeline.parameters.items()}
    scope = Scope({"parameters": {**defaults, **given}, "vars": plan.variables})
    items = {task.name: _items(task, profile.get(task.name), scope, source) for task in plan.tasks}
    load = {name: each.rows_for(items[name] or 0) for name, each in profile.items() if name in items}
    found = forecast(plan, profile, load)
    unknown = [task.name for task in plan.tasks if task.kind and task.name not in profile]

    def row(task: Task) -> list[object]:
        start, end = (round(each, 1) for each in found.spans[task.name])
        times = [None] * 3 if task.name in unknown else [start, end, task.name in found.critical_path]
        return [task.name, items[task.name] if task.for_each is not None else None, *times]

    def lines() -> Iterator[str]:
        if not load:
            yield "There is no predicted time, because no run of this pipeline is remembered in this environment."
            return
        yield f"Predicted time: {'at least ' if unknown else ''}{duration(found.seconds)}."
        if unknown:
            yield f"No duration is remembered for {', '.join(unknown)}."
        yield f"Critical path: {' -> '.join(found.critical_path)}."
        yield _advice(binding_limit(plan, profile, load, found))

    write_rows(["task", "items", "start", "end", "critical"], map(row, plan.tasks), format)
    print(*lines(), sep="\n", file=sys.stderr)


def _items(task: Task, last: TaskProfile | None, scope: Scope, source: PipelineFile) -> int | None:
    """Items that only the run can list are taken to be as many as last time, and so is a skip taken to recur."""
    if last and not last.rows:
        return 0
    with suppress(SlotwiseError):
        listed = items_of(task.for_each, scope, source.path.parent, task.encoding)[1]
        return 1 if listed is None else len(listed)
    return last.items if last else None


def _advice(limit: Binding | None) -> str:
    if not limit:
        return "No limit binds: raising one alone would save next to nothing."
    name = f"the concurrency of {limit.task}" if limit.task else "max_active_tasks"
    return f"The limit that binds is {name}: with {2 * limit.size} in place of {limit.size}, {duration(limit.seconds)}."
