"""The options of a `pipeline` task."""

import json
import os
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import Field

from slotwise.common.digest import digest
from slotwise.common.errors import SlotwiseError
from slotwise.engine.parameters import laid_over
from slotwise.engine.units import Call, Work
from slotwise.pipelines.build.plan import files, plan_of
from slotwise.pipelines.language import values as v
from slotwise.pipelines.language.document import Map, Place, at
from slotwise.pipelines.language.entries import Entry
from slotwise.pipelines.language.files import beside, is_bundled
from slotwise.pipelines.language.filling import Filling
from slotwise.pipelines.language.kinds import Kind, given
from slotwise.pipelines.language.parameters import values_for
from slotwise.pipelines.language.platform import Platform
from slotwise.pipelines.language.problems import BadFiles, Invalid, Problem, suggest
from slotwise.pipelines.language.sources import PipelineFile, load
from slotwise.pipelines.runtime.plan_format import PlanFile
from slotwise.pipelines.schedule.run_names import OVERRIDES, overrides_of, run_name
from slotwise.values.references import expressions, picks

MOST_DEPTH = 8

# The files whose `pipeline` tasks are being checked, outermost first.
_callers: ContextVar[tuple[Path, ...]] = ContextVar("slotwise_calling_files", default=())


class OtherPipeline(Kind):
    """Run another pipeline for the same date, with this pipeline's platform."""

    file: v.Word = Field(description="Its YAML file.")
    param: v.Param | None = Field(default=None, description="Values for its parameters.")

    @classmethod
    def takes_item(cls, place: Place) -> bool:
        return tuple(place[:1]) == ("param",)

    @classmethod
    def check(cls, task: Entry, kind: str, platform: Platform) -> Iterator[Problem]:
        name, place = task.literal(kind, "file"), [kind, "file"]
        if not (name and is_bundled(name)):
            return
        callers = (*_callers.get(), task.document.path.resolve())
        if not (file := task.bundled_file(name)):
            yield task.problem(
                place, f"there is no file {name!r}", "A relative path starts at the YAML file's folder."
            )
        elif file.resolve() in callers:
            yield task.problem(place, f"{name} would run itself", "Remove one of the calls.")
        elif len(callers) >= MOST_DEPTH:
            yield task.problem(
                place, f"pipelines are nested deeper than {MOST_DEPTH} levels", "Flatten them."
            )
        else:
            token = _callers.set(callers)
            try:
                problems = list(_check_parameters(task, _loaded(file, platform)))
            except BadFiles as error:
                problems = error.problems
            finally:
                _callers.reset(token)
            yield from problems

    def options(self, platform: Platform, folder: Path, poll: float | None) -> dict[str, Any]:
        return given(
            {
                **dict(self),
                "platform": os.path.relpath(platform._files[0], folder) if platform._files else None,
            }
        )

    def files_to_bundle(self, platform: Platform, folder: Path) -> list[Path]:
        file = beside(folder, self.file)
        return [*platform._files, *([file, *files(_loaded(file, platform))] if is_bundled(self.file) else [])]

    @classmethod
    def definition(cls, options: Mapping[str, Any], folder: Path) -> object:
        """The other pipeline's own tasks each have theirs."""
        return {**options, "platform": None}

    @classmethod
    def work(cls, filling: Filling) -> Work:
        options, caller, task = filling.options(["file", "platform"]), filling.call, filling.task
        if filling.has_bare_items and not picks(task.options.get("param")):
            raise SlotwiseError(
                "The item has no fields to name parameters.", "Pass it under `param`, as ${{ item }}."
            )
        if (key := (options["file"], options.get("platform"))) not in caller.loaded:
            [source] = load([Path(key[0]).expanduser()], key[1] and Path(key[1]))
            caller.loaded[key] = source.pipeline.parameters, PlanFile(plan_of(source), source.path.parent)
        declared, graph = caller.loaded[key]
        defaults = {name: each.typed_default for name, each in declared.items()}
        shared, own = filling.parameters(takes_null=False)
        work = filling.work(None, (), shared=shared, parameters=own, concurrency=4, takes_a_slot=False)
        values = laid_over(work, task.policy, graph.plan.name, list(declared), partial(values_for, declared))
        other = replace(
            caller,
            plan=graph.plan,
            folder=graph.folder,
            settings=graph.settings,
            defaults=defaults,
            may_follow_a_gap=True,
            item=None,
            item_scope=None,
            seconds={},
        )

        def call(given: dict[str, Any]) -> Call:
            tick = replace(caller.tick, overrides=overrides_of(given, defaults))
            labels = {**caller.environment.labels, OVERRIDES: json.dumps(tick.overrides)}
            title = run_name(graph.plan.name, given, defaults, caller.timetable, caller.time)
            return replace(other, parameters=defaults | given, title=title, tick=tick, labels=labels)

        calls = list(map(call, values))
        return replace(work, inputs=list(map(digest, values)), calls=calls)


def _loaded(file: Path, platform: Platform) -> PipelineFile:
    return load([file], platform._files[0] if platform._files else None)[0]


def _check_parameters(task: Entry, other: PipelineFile) -> Iterator[Problem]:
    param, declared = at(task.node, "pipeline", "param") or Map(), other.pipeline.parameters
    if not isinstance(param, Map):
        return
    for name, value in param.items():
        place = ["pipeline", "param", name]
        if name not in declared:
            yield task.problem(place, f"{other.path.name} has no parameter {name!r}", suggest(name, declared))
        elif not any(expressions(value)):
            try:
                declared[name].parse(v.typed(value))
            except Invalid as error:
                yield task.problem(place, error.what, error.remedy)
    if param.keys() <= declared.keys() and (task.items()[1] is None or picks(param)):
        for name in (name for name, each in declared.items() if each.default is None and name not in param):
            what = f"{task.title} gives no value for the parameter {name!r} of {other.path.name}"
            yield task.problem(["pipeline", "file"], what, f"Add `param: {{{name}: VALUE}}`.")
