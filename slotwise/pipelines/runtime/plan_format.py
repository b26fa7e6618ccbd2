"""Reading a plan as generated modules and deployments hold it. docs/reference.md describes that format."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import Any

from slotwise.common.digest import digest
from slotwise.common.errors import SlotwiseError
from slotwise.engine.plan import STEPS, Plan, Policy, Task
from slotwise.pipelines.build.plan import VERSION
from slotwise.pipelines.language.kinds import kind_named
from slotwise.pipelines.schedule.settings import Settings

PlanData = Mapping[str, Any]


class PlanFile:
    """A pipeline's plan, and the folder of the YAML file that it was made from."""

    def __init__(self, plan: PlanData, folder: Path) -> None:
        self.data, self.folder = plan, Path(os.path.normpath(folder.absolute()))

    @cached_property
    def plan(self) -> Plan:
        return plan_in(upgraded(self.data), self.folder)

    @cached_property
    def settings(self) -> Settings:
        return settings_in(upgraded(self.data))


def upgraded(data: PlanData) -> PlanData:
    """The plan in the newest version. Each later version adds its step here."""
    if data["version"] > VERSION:
        raise SlotwiseError(
            f"The pipeline {data['name']} was built by a newer slotwise: its plan has version {data['version']}, "
            f"and the slotwise here reads up to version {VERSION}.",
            "Upgrade slotwise on this worker.",
        )
    return data


def settings_in(data: PlanData) -> Settings:
    return Settings(**{each.name: data[each.name] for each in fields(Settings) if each.name in data})


def plan_in(data: PlanData, folder: Path) -> Plan:
    """`folder` is that of the YAML file. The files that say what each task does are read from there."""
    own = {
        name: data[name]
        for name in ("name", "max_active_tasks", "timeout", "alerts", "variables")
        if name in data
    }
    tasks = [_task(task, folder) for task in data["tasks"]]
    return Plan(**own, tasks=tasks, source=str(folder / data.get("source", "")))


def _task(data: PlanData, folder: Path) -> Task:
    definition = None
    # A file or a plug-in that is missing fails its task when that runs, and no other.
    with suppress(OSError, SlotwiseError):
        what = (
            kind_named(data["kind"]).definition(data.get("options", {}), folder)
            if data.get("kind", STEPS) != STEPS
            else None
        )
        definition = digest(data.get("kind"), what, data.get("expect"))
    policy, steps = Policy(**data.get("policy", {})), [_task(each, folder) for each in data.get("steps", ())]
    return Task(**{**data, "policy": policy, "steps": steps, "definition": definition})
