"""Each task as a call of one of slotwise's flows, with the platform's defaults filled in."""

from dataclasses import dataclass
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

from slotwise import registry
from slotwise.pipelines.language.files import File, beside, is_bundled
from slotwise.pipelines.language.kinds import TASK_KEYS, Kind, given
from slotwise.pipelines.language.sources import PipelineFile
from slotwise.pipelines.language.spec import Alerts, Task, entries
from slotwise.values.references import expressions, is_simple, references


@dataclass(frozen=True)
class Call:
    """`GRAPH.method(name, flow, **options)`, where `flow` comes from `module`."""

    name: str
    method: str
    module: str
    flow: str
    options: dict[str, Any]


def calls(source: PipelineFile) -> list[Call]:
    """In the file's order, except that a task comes after those that it depends on."""
    tasks = {task.name: task for task in source.pipeline.tasks}
    position = {name: index for index, name in enumerate(tasks)}
    needs = {
        str(entry.name): list(
            dict.fromkeys([*tasks[str(entry.name)].depends_on, *(n for _, n in entry.reads())])
        )
        for entry in entries(source.document)
    }
    order = TopologicalSorter(needs)
    order.prepare()
    found: list[Call] = []
    ready: list[str] = []
    while ready := sorted([*ready, *order.get_ready()], key=position.__getitem__):
        found.append(_call(tasks[name := ready.pop(0)], needs[name], source))
        order.done(name)
    return found


def files(source: PipelineFile) -> set[Path]:
    values = (value for call in calls(source) for value in call.options.values())
    return {path for value in values if isinstance(value, File) for path in value.paths}


def settings(source: PipelineFile) -> dict[str, Any]:
    """The arguments of `GRAPH.configure`. A pipeline that uses none of what they serve has no such call."""
    pipeline, tasks = source.pipeline, entries(source.document)
    lines = {
        str(task.name): {
            expression: source.document.line(["tasks", task.position, *place])
            for place, text in reversed(task.texts())
            for expression in expressions(text)
            if task.has_computed_items or not is_simple(expression)
        }
        for task in tasks
    }
    alerts = _alerts(pipeline.notify) if isinstance(pipeline.notify, Alerts) else None
    texts = [alerts, *(text for task in tasks for _, text in task.texts())]
    variables = {path[1:2] for path in references(texts) if path[0] == "vars"}
    found = {
        "max_active_runs": pipeline.max_active_runs,
        "max_active_tasks": pipeline.max_active_tasks,
        "catchup": pipeline.catchup,
        "tags": tags(source) or None,
        "alerts": alerts,
        "variables": {n: v for n, v in source.platform.vars.items() if variables & {(), (n,)}} or None,
        "source": source.path.name if any(lines.values()) else None,
        "lines": {task: each for task, each in lines.items() if each} or None,
    }
    needs_dates = any(call.method == "call" or "depends_on_past" in call.options for call in calls(source))
    schedule = timetable(source)
    return given({"schedule": schedule, **found}) if needs_dates or given(found) or len(schedule) > 2 else {}


def timetable(source: PipelineFile) -> dict[str, str]:
    schedule = source.pipeline.schedule
    own = given({**dict(schedule), "paused": None}) if schedule else {}
    return {**own, "timezone": own.get("timezone") or source.platform.defaults.timezone}


def tags(source: PipelineFile) -> list[str]:
    return [*source.pipeline.tags, *([f"owner:{source.pipeline.owner}"] if source.pipeline.owner else [])]


def _alerts(notify: Alerts | str | None) -> dict[str, Any] | None:
    if isinstance(notify, str):
        return {"block": notify, "on": ["failure"]}
    return given(dict(notify)) if notify else None


def _call(task: Task, needs: list[str], source: PipelineFile) -> Call:
    def default(key: str) -> Any:
        own = getattr(source.pipeline.defaults, key)
        return getattr(source.platform.defaults, key) if own is None else own

    past = source.pipeline.depends_on_past if task.depends_on_past is None else task.depends_on_past
    rules = {
        "depends_on": needs or None,
        "run_on": None if task.run_on == "success" else task.run_on,
        "when": task.when,
        "depends_on_past": past or None,
    }
    outcome = {
        "expect": task.expect,
        "allow_failure": task.allow_failure or None,
        "alerts": _alerts(task.notify),
    }
    if task.kind is None:
        return Call(task.name, "call", "slotwise.pipelines.graph", "join", given(rules | outcome))

    body: Kind = getattr(task, task.kind)
    shared = {"items": task.for_each, **{key: getattr(task, key) for key in TASK_KEYS}, "poll": None}
    shared |= body.shared()
    for key in ("retries", "timeout", "poll", *(["concurrency"] if shared["items"] is not None else [])):
        shared[key] = default(key) if shared[key] is None else shared[key]
    shared |= {"retries": shared["retries"] or None, **({"concurrency": 1} if task.sequential else {})}
    attempts = {
        "sequential": task.sequential or None,
        "retry_delay": shared["retries"] and (task.retry_delay or default("retry_delay")),
        "try_timeout": task.try_timeout or default("try_timeout"),
    }
    folder = source.path.parent
    method, flow, options = body.call(registry.find(task.kind), shared, source.platform, folder)
    options = given({**rules, **options, **attempts, **outcome})
    for key in {"items", *body.file_keys}:
        if isinstance(name := options.get(key), str) and is_bundled(name):
            options[key] = File(name, (beside(folder, name),))
    module, _, function = flow.partition(":")
    return Call(task.name, method, module, function, options)
