"""A checked pipeline as a plan, with the platform's defaults filled in."""

from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

from slotwise.pipelines.language.files import beside, is_bundled
from slotwise.pipelines.language.kinds import TASK_KEYS, Kind, given
from slotwise.pipelines.language.sources import PipelineFile
from slotwise.pipelines.language.spec import Alerts, Task, entries
from slotwise.values.references import expressions, is_simple, references

# Versions 1 and 2 had calls in place of a plan, and slotwise.pipelines.graph makes a plan of those.
VERSION = 3


def plan_of(source: PipelineFile) -> dict[str, Any]:
    """It holds only text, numbers, lists and mappings, and leaves out what has its default."""
    pipeline, tasks = source.pipeline, tasks_of(source)
    alerts = _alerts(pipeline.notify)
    variables = {path[1:2] for path in references([alerts, tasks]) if path[0] == "vars"}
    return given(
        {
            "version": VERSION,
            "name": pipeline.name,
            "source": source.path.name,
            "schedule": timetable(source),
            "catchup": pipeline.catchup,
            "max_active_runs": pipeline.max_active_runs,
            "max_active_tasks": pipeline.max_active_tasks,
            "timeout": pipeline.timeout,
            "tags": tags(source) or None,
            "alerts": alerts or None,
            "variables": {n: v for n, v in source.platform.vars.items() if variables & {(), (n,)}} or None,
            "tasks": tasks,
        }
    )


def tasks_of(source: PipelineFile) -> list[dict[str, Any]]:
    """In the file's order, except that a task comes after those that it depends on."""
    tasks = {task.name: task for task in source.pipeline.tasks}
    position = {name: index for index, name in enumerate(tasks)}
    typed = {str(entry.name): entry for entry in entries(source.document)}
    needs = {
        name: list(dict.fromkeys([*tasks[name].depends_on, *(need for _, need in entry.reads())]))
        for name, entry in typed.items()
    }
    order = TopologicalSorter(needs)
    order.prepare()
    found: list[dict[str, Any]] = []
    ready: list[str] = []
    while ready := sorted([*ready, *order.get_ready()], key=position.__getitem__):
        entry = typed[name := ready.pop(0)]
        lines = {
            expression: source.document.line(["tasks", entry.position, *place])
            for place, text in reversed(entry.texts())
            for expression in expressions(text)
            if entry.has_computed_items or not is_simple(expression)
        }
        found.append(given({**_task(tasks[name], needs[name], source), "lines": lines or None}))
        order.done(name)
    return found


def files(source: PipelineFile) -> set[Path]:
    """The files that the tasks read, and that a deployment therefore carries."""
    folder, found = source.path.parent, set()
    for task in (task for task in source.pipeline.tasks if task.kind):
        body: Kind = getattr(task, str(task.kind))
        found |= set(body.files(source.platform, folder))
        if isinstance(task.for_each, str) and is_bundled(task.for_each):
            found.add(beside(folder, task.for_each))
    return found


def timetable(source: PipelineFile) -> dict[str, str]:
    schedule = source.pipeline.schedule
    own = given({**dict(schedule), "paused": None}) if schedule else {}
    return {**own, "timezone": own.get("timezone") or source.platform.defaults.timezone}


def tags(source: PipelineFile) -> list[str]:
    return [*source.pipeline.tags, *([f"owner:{source.pipeline.owner}"] if source.pipeline.owner else [])]


def _alerts(*notify: Alerts | str | None) -> list[dict[str, Any]]:
    return [{"block": n, "on": ["failure"]} if isinstance(n, str) else given(dict(n)) for n in notify if n]


def _task(task: Task, needs: list[str], source: PipelineFile) -> dict[str, Any]:
    body: Kind | None = getattr(task, task.kind) if task.kind else None
    shared = {
        "items": task.for_each,
        **{key: getattr(task, key) for key in TASK_KEYS},
        **(body.shared() if body else {}),
    }
    past = source.pipeline.depends_on_past if task.depends_on_past is None else task.depends_on_past
    options = body and body.options(source.platform, source.path.parent, _default(source, "poll"))
    return {
        "name": task.name,
        "kind": task.kind,
        "depends_on": needs or None,
        "run_on": None if task.run_on == "success" else task.run_on,
        "when": task.when,
        "depends_on_past": past or None,
        "for_each": shared["items"] if body else None,
        "encoding": shared["encoding"],
        "options": options or None,
        "policy": _policy(task, body, shared, source) or None if body else None,
        "expect": task.expect,
        "allow_failure": task.allow_failure or None,
        "alerts": _alerts(task.notify, shared.get("notify")) or None,
    }


def _policy(task: Task, body: Kind, shared: dict[str, Any], source: PipelineFile) -> dict[str, Any]:
    policy = {key: shared.get(key) for key in (*TASK_KEYS, "poll") if key != "encoding"}
    policy |= {"retry_delay": task.retry_delay, "try_timeout": task.try_timeout}
    defaults = {"retries", "retry_delay", "timeout", "try_timeout", *(["poll"] if body.is_polled else [])}
    for key in defaults | ({"concurrency"} if shared["items"] is not None else set()):
        policy[key] = _default(source, key) if policy[key] is None else policy[key]
    if not policy["retries"]:
        policy |= {"retries": None, "retry_delay": None}
    return given(
        {
            **policy,
            "timeout": policy["timeout"] or body.default_timeout,
            "sequential": task.sequential or None,
        }
    )


def _default(source: PipelineFile, key: str) -> Any:
    own = getattr(source.pipeline.defaults, key)
    return getattr(source.platform.defaults, key) if own is None else own
