"""Reading the modules that versions 1 and 2 generated, which made a call for each task, into plans.

Users have stored those modules in their repositories and deployments, so the names that they import never change.
"""

import sys
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

from slotwise import registry
from slotwise.engine.plan import Policy, Task
from slotwise.pipelines.runtime.plan_format import PlanData
from slotwise.pipelines.runtime.task_graph import TaskGraph

# These stood for the work of a task, and now only name its kind.
join, needs_kubernetes = None, "custom"
call_function, wait_until, run_pipeline = "python", "wait", "pipeline"
# The last three had modules of their own, which a generated module imports after this one.
sys.modules.update(
    {f"slotwise.services.{kind}.task": sys.modules[__name__] for kind in ("python", "wait", "pipeline")}
)


class Graph(TaskGraph):
    def __init__(self, name: str, folder: Path) -> None:
        self._plan: dict[str, Any] = {"version": 3, "name": name, "tasks": []}
        super().__init__(self._plan, folder)

    def file(self, name: str) -> str:
        return name

    def configure(self, lines: Any = None, alerts: Any = None, **settings: Any) -> None:
        self._plan |= {**settings, "alerts": [alerts] if alerts else []}
        for task in self._plan["tasks"]:
            task.setdefault("lines", (lines or {}).get(task["name"], {}))

    def remote(self, name: str, work: Any, /, **options: Any) -> None:
        """A remote task's own `notify` was a parameter of its flow."""
        block = options.pop("notify", None)
        self._add(name, work, options, "concurrency", ["poll"])
        self._plan["tasks"][-1]["alerts"] += [{"block": block, "on": ["failure"]}] if block else []

    def stocks(self, name: str, work: Any, /, **options: Any) -> None:
        """The work may have a `concurrency` and a `poll` of its own, so the task's concurrency was called `slots`."""
        self._add(name, work, options, "slots", [])
        if block := options.get("notify"):
            self._plan["tasks"][-1]["alerts"].append({"block": block, "on": ["failure"]})

    container, call = remote, stocks

    def task(self, name: str, kind: str | None, /, **task: Any) -> None:
        self._plan["tasks"].append({"name": name, **({"kind": kind} if kind else {}), **task})

    def _add(self, name: str, work: Any, options: dict[str, Any], slots: str, also: list[str]) -> None:
        def taken(names: Any) -> dict[str, Any]:
            return {key: options.pop(key) for key in names if key in options}

        policy = taken([*({each.name for each in fields(Policy)} - {"concurrency", "poll"}), *also])
        policy["concurrency"] = options.pop(slots, None)
        task = taken({each.name for each in fields(Task)} - {"name", "kind", "options"})
        task |= {
            "for_each": options.pop("items", None),
            "alerts": [task["alerts"]] if "alerts" in task else [],
        }
        if work in (call_function, wait_until, run_pipeline):
            options.pop("item", None)
        kind = _kind(work, options)
        self.task(name, kind, **task, policy=policy, options=options)


def _kind(work: Any, options: dict[str, Any]) -> str | None:
    """The kind that a flow stood for. The options are changed to that kind's."""
    if work == "python":
        options["function"] = f"{options.pop('file')}:{options['function']}"
    elif work == "custom":
        options["runner"] = "local"
    if work is None or isinstance(work, str):
        return work
    if work.name == "service-job":
        kind = options.pop("service")
        options |= options.pop("options")
        return str(kind)
    if work.name in ("local-job", "kubernetes-job"):
        options["runner"] = work.name.removesuffix("-job")
        return "base" if "checkout" in options else "custom"
    return next(
        name
        for name, each in registry.services().items()
        if each.flow and each.flow.endswith(f":{work.__name__}")
    )


class _Call(NamedTuple):
    name: str
    method: str
    flow: str
    options: dict[str, Any]


def calls_of(plan: PlanData) -> Iterator[_Call]:
    """The tasks, for a platform's template that still writes `GRAPH.method(name, flow, **options)` for each."""
    for task in plan["tasks"]:
        options = {key: value for key, value in task.items() if key not in ("name", "kind")}
        yield _Call(task["name"], "task", repr(task.get("kind")), options)


def settings_of(plan: PlanData) -> dict[str, Any]:
    """The arguments of `configure`, for such a template."""
    settings = {key: value for key, value in plan.items() if key not in ("version", "name", "tasks")}
    return settings | {"alerts": next(iter(plan.get("alerts", [])), None)}
