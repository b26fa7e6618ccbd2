"""One run of a YAML pipeline as the engine sees it: its plan, its parameters and its time."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from slotwise.common.errors import SlotwiseError
from slotwise.engine.parameters import laid_over
from slotwise.engine.plan import Task
from slotwise.engine.results import label_of
from slotwise.engine.units import Call, Work
from slotwise.pipelines.language.filling import Filling, items_of
from slotwise.pipelines.language.kinds import TASK_KEYS, kind_named
from slotwise.pipelines.schedule.environment import Environment
from slotwise.pipelines.schedule.settings import Settings
from slotwise.pipelines.schedule.timetable import Timetable
from slotwise.state.tick import Tick
from slotwise.values.items import Item
from slotwise.values.references import Scope, expressions, paths, picks


@dataclass(eq=False, kw_only=True)
class PipelineCall(Call):
    # The YAML file's folder, and whether that is a worker's copy, which the user has never seen.
    folder: Path
    is_deployed: bool
    settings: Settings
    environment: Environment
    defaults: Mapping[str, Any]
    time: datetime
    # The run as the ticks know it.
    tick: Tick
    run_id: str
    # The files that it was started for.
    files: Sequence[str] = ()
    # Whether `depends_on_past` lets it follow ticks that never ran, as after a pause of the schedule.
    may_follow_a_gap: bool = True
    # The item whose steps these are.
    item: Item | None = None
    # The pipelines that this one and its callers have read, which they read only once.
    loaded: dict[object, Any] = field(default_factory=dict)

    @property
    def timetable(self) -> Timetable:
        return self.settings.timetable

    def work(self, task: Task, scope: Scope) -> Work:
        if self.item:
            filling = Filling(task, self, scope, [self.item])
        else:
            filling = Filling(task, self, *items_of(task.for_each, scope, self.folder, task.encoding))
        return _through_steps(filling) if task.steps else kind_named(str(task.kind)).work(filling)

    def run_fields(self) -> Mapping[str, Any]:
        return self._run_fields

    def wait_for_past(self, task: Task) -> None:
        # `slotwise pipeline test` never gets here, and so need not wait for Prefect's imports.
        from prefect.client.orchestration import get_client

        from slotwise.pipelines.schedule.past import PreviousRuns
        from slotwise.pipelines.schedule.ticks import Ticks

        with get_client(sync_client=True) as client:
            ticks = Ticks(client, self.environment, self.plan.name, self.defaults)
            past = PreviousRuns(ticks, self.tick, self.settings)
            past.wait_for(task.name)
            if not self.may_follow_a_gap:
                past.refuse_a_gap()

    def explain(self, task: Task, error: str) -> str:
        """A service's errors speak of its command's flags, which in YAML are keys of the task."""
        folder = "." if self.is_deployed else os.path.relpath(self.folder)
        if not folder.startswith("..") and self.folder != Path(os.sep):
            error = error.replace(f"{self.folder}{os.sep}", "" if folder == "." else folder + os.sep)
        keys = (
            {*TASK_KEYS, *kind_named(task.kind).model_fields} if task.options and task.definition else set()
        )
        for flag in re.findall(r"(?<![\w-])--([a-z][a-z-]*)", error):
            if (key := flag.replace("-", "_")) in keys:
                return f"{error}\n  In YAML, slotwise's --{flag} is the task's key `{key}`."
        return error

    @cached_property
    def _run_fields(self) -> dict[str, Any]:
        timetable, found = self.timetable, {"time": self.time, "date": self.time.date(), "id": self.run_id}
        found["files"] = list(self.files)
        if timetable.cron:
            ticks = {"previous": timetable.before(self.time), "next": timetable.after(self.time)}
            found |= {name: tick.astimezone(timetable.zone) for name, tick in ticks.items()}
        return found


def _through_steps(filling: Filling) -> Work:
    """Each item goes through the steps as through a pipeline of its own."""
    task, plan = filling.task, filling.call.plan.of_steps(filling.task)
    calls = [
        replace(
            filling.call,
            plan=plan,
            title=label_of(item.values),
            item=item,
            item_scope=replace(filling.scope, item=item.values),
            seconds={},
        )
        for item in filling.items
    ]
    read = _fields_read(task)
    inputs = [
        {k: v for k, v in item.values.items() if not read or k.casefold() in read} for item in filling.items
    ]
    work = filling.work(None, inputs, parameters=filling.items, calls=calls, takes_a_slot=False)
    # This finds an item that lacks its `key` or its `weight`.
    laid_over(work, task.policy, plan.name, None, lambda _: None)
    return work


def _fields_read(task: Task) -> set[str] | None:
    """The fields of an item that the steps read, so that a change in another is no change. None stands for all."""
    if not all(picks(step.options.get("param")) for step in task.steps):
        return None
    try:
        found = [path for each in expressions([step.texts for step in task.steps]) for path in paths(each)]
    except SlotwiseError:
        return None
    return None if ("item",) in found else {path[1].casefold() for path in found if path[0] == "item"}
