"""The options of a `pipeline` task."""

import os
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from pydantic import Field

from slotwise.pipelines.language import values as v
from slotwise.pipelines.language.document import Map, Place, at
from slotwise.pipelines.language.entries import Entry
from slotwise.pipelines.language.files import File, beside, is_bundled
from slotwise.pipelines.language.kinds import FlowCall, PlainKind
from slotwise.pipelines.language.platform import Platform
from slotwise.pipelines.language.problems import BadFiles, Invalid, Problem, suggest
from slotwise.pipelines.language.sources import PipelineFile, load
from slotwise.service import Service
from slotwise.values.references import expressions, uses

MOST_DEPTH = 8

# The files whose `pipeline` tasks are being checked, outermost first.
_callers: ContextVar[tuple[Path, ...]] = ContextVar("slotwise_calling_files", default=())


class OtherPipeline(PlainKind):
    """Run another pipeline for the same date, with this pipeline's platform."""

    file: v.Word = Field(description="Its YAML file.")
    param: v.Param | None = Field(default=None, description="Values for its parameters.")

    @classmethod
    def takes_item(cls, place: Place) -> bool:
        return tuple(place[:1]) == ("param",)

    @classmethod
    def check(cls, task: Entry, kind: str, platform: Platform) -> Iterator[Problem]:
        yield from super().check(task, kind, platform)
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

    def call(self, service: Service, shared: dict[str, Any], platform: Platform, folder: Path) -> FlowCall:
        from slotwise.pipelines.build.calls import files

        options: dict[str, Any] = {"file": self.file, "param": self.param}
        if is_bundled(self.file):
            file = beside(folder, self.file)
            options["file"] = File(self.file, (file, *files(_loaded(file, platform))))
        if platform._files:
            options["platform"] = File(os.path.relpath(platform._files[0], folder), platform._files)
        if shared["items"] is not None and not uses(self.param, "item"):
            options["item"] = "${{ item }}"
        return self.plain_call("call", "slotwise.services.pipeline.task:run_pipeline", options, shared)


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
    if param.keys() <= declared.keys() and (task.items()[1] is None or uses(param, "item")):
        for name in (name for name, each in declared.items() if each.default is None and name not in param):
            what = f"{task.title} gives no value for the parameter {name!r} of {other.path.name}"
            yield task.problem(["pipeline", "file"], what, f"Add `param: {{{name}: VALUE}}`.")
