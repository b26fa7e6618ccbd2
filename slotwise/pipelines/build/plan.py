"""A checked pipeline as a plan, with the platform's defaults filled in."""

from dataclasses import fields
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

from slotwise.engine.plan import STEPS, Policy
from slotwise.pipelines.language.entries import Entry
from slotwise.pipelines.language.files import beside, is_bundled
from slotwise.pipelines.language.kinds import TASK_KEYS, Kind, given
from slotwise.pipelines.language.sources import PipelineFile
from slotwise.pipelines.language.spec import Alerts, Step, Task, entries
from slotwise.values.references import expressions, is_simple, references

# Versions 1 and 2 had calls in place of a plan, and slotwise.pipelines.graph makes a plan of those.
VERSION = 3
_OF_ATTEMPTS = ("retries", "retry_delay", "try_timeout", "limit")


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
            "deadline": pipeline.deadline,
            "deadline_block": told_of_the_deadline(source),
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
        name = ready.pop(0)
        found.append(_task(tasks[name], typed[name], needs[name], source))
        order.done(name)
    return found


def files(source: PipelineFile) -> set[Path]:
    """The files that the tasks read, and that a deployment therefore carries."""
    folder, found = source.path.parent, set()
    for task in source.pipeline.tasks:
        for each in (each for each in (task, *task.steps) if each.kind):
            found |= set(getattr(each, str(each.kind)).files_to_bundle(source.platform, folder))
        if isinstance(task.for_each, str) and is_bundled(task.for_each):
            found.add(beside(folder, task.for_each))
    return found


def timetable(source: PipelineFile) -> dict[str, str]:
    schedule = source.pipeline.schedule
    own = given({**dict(schedule), "paused": None}) if schedule else {}
    return {**own, "timezone": own.get("timezone") or source.platform.defaults.timezone}


def tags(source: PipelineFile) -> list[str]:
    return [*source.pipeline.tags, *([f"owner:{source.pipeline.owner}"] if source.pipeline.owner else [])]


def told_of_failures(source: PipelineFile) -> str | None:
    notify: Any = source.pipeline.notify
    if isinstance(notify, Alerts):
        notify = notify.block if "failure" in notify.on else None
    return notify or source.platform.defaults.notify  # type: ignore[no-any-return]


def told_of_the_deadline(source: PipelineFile) -> str | None:
    """The pipeline's own block, whatever its `on` says."""
    own = next((each["block"] for each in _alerts(source.pipeline.notify)), None)
    return own or told_of_failures(source) if source.pipeline.deadline else None


def _alerts(*notify: Alerts | str | None) -> list[dict[str, Any]]:
    return [{"block": n, "on": ["failure"]} if isinstance(n, str) else given(dict(n)) for n in notify if n]


def _task(task: Task, entry: Entry, needs: list[str], source: PipelineFile) -> dict[str, Any]:
    past = source.pipeline.depends_on_past if task.depends_on_past is None else task.depends_on_past
    own = {key: getattr(task, key) for key in ("weight", "key")} | {"items": task.for_each}
    found = _work(task, entry, needs, {**own, "sequential": task.sequential or None}, source)
    # An item's attempts are those of its steps, so the keys for attempts are the steps' defaults.
    inherited = {key: getattr(task, key) for key in (*_OF_ATTEMPTS, "weight", "key", "encoding")}
    steps = [
        _work(step, typed, [each.name for each in task.steps[:at]], inherited, source)
        for at, (step, typed) in enumerate(zip(task.steps, entry.steps, strict=True))
    ]
    return given({**found, "depends_on_past": past or None, "steps": steps or None})


def _work(
    task: Step, entry: Entry, needs: list[str], outer: dict[str, Any], source: PipelineFile
) -> dict[str, Any]:
    """What a task and a step have in common. `outer` has the values of the keys that it does not set itself."""
    body: Kind | None = getattr(task, task.kind) if task.kind else None
    own = {key: getattr(task, key, None) for key in (*TASK_KEYS, "retry_delay", "try_timeout")}
    keys = {**outer, **given(own), **(body.shared() if body else {})}
    options = body and body.options(source.platform, source.path.parent, _default(source, "poll"))
    kind, has_items = STEPS if entry.steps else task.kind, keys.get("items") is not None
    lines = {
        expression: source.document.line([*entry.place, *place])
        for place, text in reversed(entry.texts())
        for expression in expressions(text)
        if entry.has_computed_items or not is_simple(expression)
    }
    return given(
        {
            "name": task.name,
            "kind": kind,
            "depends_on": needs or None,
            "run_on": None if task.run_on == "success" else task.run_on,
            "when": task.when,
            "for_each": keys.get("items") if kind else None,
            "encoding": keys.get("encoding"),
            "options": options or None,
            "policy": _policy(entry, body, keys, source) or None if kind else None,
            "expect": task.expect,
            "allow_failure": (task.allow_failure if has_items else bool(task.allow_failure)) or None,
            "alerts": _alerts(task.notify, keys.get("notify")) or None,
            "lines": lines or None,
        }
    )


def _policy(entry: Entry, body: Kind | None, keys: dict[str, Any], source: PipelineFile) -> dict[str, Any]:
    policy = {each.name: keys.get(each.name) for each in fields(Policy)}
    defaults = ["retries", "retry_delay", "try_timeout", *([] if entry.parent else ["timeout"])]
    defaults += ["poll"] if body and body.is_polled else []
    defaults += ["concurrency"] if keys.get("items") is not None else []
    policy |= {key: _default(source, key) for key in defaults if policy[key] is None}
    if not policy["retries"]:
        policy |= {"retries": None, "retry_delay": None}
    if not body:
        return given(policy | dict.fromkeys(_OF_ATTEMPTS))
    return given({**policy, "timeout": policy["timeout"] or body.default_timeout})


def _default(source: PipelineFile, key: str) -> Any:
    own = getattr(source.pipeline.defaults, key)
    return getattr(source.platform.defaults, key) if own is None else own
