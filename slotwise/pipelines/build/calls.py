"""Each task as a call of one of slotwise's flows, with the platform's defaults filled in."""

from dataclasses import dataclass
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

from slotwise import registry
from slotwise.pipelines.language.files import File, beside, is_bundled
from slotwise.pipelines.language.kinds import TASK_KEYS, Kind, given
from slotwise.pipelines.language.platform import Platform
from slotwise.pipelines.language.sources import PipelineFile
from slotwise.pipelines.language.spec import Task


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
    order = TopologicalSorter({name: task.depends_on for name, task in tasks.items()})
    order.prepare()
    found: list[Call] = []
    ready: list[str] = []
    while ready := sorted([*ready, *order.get_ready()], key=position.__getitem__):
        found.append(_call(tasks[name := ready.pop(0)], source.platform, source.path.parent))
        order.done(name)
    return found


def files(source: PipelineFile) -> set[Path]:
    values = (value for call in calls(source) for value in call.options.values())
    return {path for value in values if isinstance(value, File) for path in value.paths}


def _call(task: Task, platform: Platform, folder: Path) -> Call:
    body: Kind = getattr(task, task.kind)
    shared = {"items": task.for_each, **{key: getattr(task, key) for key in TASK_KEYS}, "poll": None}
    shared |= body.shared()
    for key in ("retries", "timeout", "poll", *(["concurrency"] if shared["items"] is not None else [])):
        shared[key] = getattr(platform.defaults, key) if shared[key] is None else shared[key]
    shared["retries"] = shared["retries"] or None
    method, flow, options = body.call(registry.find(task.kind), shared, platform, folder)
    options = given({"depends_on": list(dict.fromkeys(task.depends_on)) or None, **options})
    for key in {"items", *body.file_keys}:
        if isinstance(name := options.get(key), str) and is_bundled(name):
            options[key] = File(name, (beside(folder, name),))
    module, _, function = flow.partition(":")
    return Call(task.name, method, module, function, options)
