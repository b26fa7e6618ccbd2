"""The options of a `python` task, checked against the function's source without running it."""

import ast
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from slotwise.common.digest import digest
from slotwise.engine.units import Work
from slotwise.kinds.python.source import Function, bound_names, code_of, functions_in, with_imports
from slotwise.pipelines.language import values as v
from slotwise.pipelines.language.document import Map, Place, at
from slotwise.pipelines.language.entries import Entry
from slotwise.pipelines.language.files import beside, is_bundled, located
from slotwise.pipelines.language.filling import Filling
from slotwise.pipelines.language.kinds import Kind
from slotwise.pipelines.language.problems import Problem, suggest
from slotwise.service import Adapter
from slotwise.services.containers.policy import check_env
from slotwise.services.containers.values import Secret, Variable
from slotwise.values.references import picks


class Python(Kind):
    """Call a Python function, in a process of its own."""

    function: Annotated[
        str, v.matching(r"[^$]+\.py:[^\W\d]\w*", "a function", "Write FILE.py:NAME, such as steps.py:report.")
    ] = Field(description="FILE.py:NAME, where the file lies beside the YAML file.")
    param: v.Param | None = Field(default=None, description="Its keyword arguments.")
    env: dict[Variable, v.Text] | None = Field(default=None, description="Environment variables.")
    secrets: dict[Variable, Secret] | None = Field(
        default=None, description="Variables that hold secrets, each as SECRET/KEY."
    )

    @classmethod
    def takes_item(cls, place: Place) -> bool:
        return tuple(place[:1]) == ("param",)

    @classmethod
    def check(cls, task: Entry, kind: str, platform: object) -> Iterator[Problem]:
        yield from check_env(task, kind)
        name, _, function = (task.literal(kind, "function") or "").rpartition(":")
        if not (name.endswith(".py") and is_bundled(name)):
            return
        place = [kind, "function"]
        if not (file := task.bundled_file(name)):
            yield task.problem(
                place, f"there is no file {name!r}", "A relative path starts at the YAML file's folder."
            )
            return
        try:
            module = ast.parse(file.read_bytes(), name)
        except (SyntaxError, ValueError, RecursionError) as error:
            what = f"{name}:{getattr(error, 'lineno', None) or 1}: {getattr(error, 'msg', error)}"
            yield task.problem(place, what, "Correct that file.")
            return
        defined = functions_in(module)
        if function in defined:
            yield from _check_arguments(task, defined[function])
        elif not {function, "*"} & bound_names(module):
            yield task.problem(
                place, f"{name} has no function {function!r}", suggest(function, defined, "Define it.")
            )

    def files_to_bundle(self, platform: object, folder: Path) -> list[Path]:
        name = self.function.rpartition(":")[0]
        return with_imports(beside(folder, name)) if is_bundled(name) else []

    @classmethod
    def definition(cls, options: Mapping[str, Any], folder: Path) -> object:
        return options, code_of(*_function(options, folder))

    @classmethod
    def work(cls, filling: Filling) -> Work:
        shared, own = filling.parameters()
        options = filling.task.options
        takes_bare_item = filling.has_bare_items and not picks(options.get("param"))
        env = filling.scope.fill(options.get("env", {}))
        target = (*_function(options, filling.call.folder), takes_bare_item, env, options.get("secrets", {}))

        def adapter() -> Adapter:
            from slotwise.kinds.python.adapter import FunctionAdapter

            return FunctionAdapter(filling.target, *target)

        return filling.work(
            [shared, env] if env else shared,
            [item.values for item in own],
            adapter=adapter,
            # With variables that may differ for each item, a fork server would be kept for each.
            adapter_key=digest(*target) if env == options.get("env", {}) else None,
            shared=shared,
            parameters=own,
            concurrency=4,
            poll=0.05,
        )


def _function(options: Mapping[str, Any], folder: Path) -> tuple[Path, str]:
    name, _, function = options["function"].rpartition(":")
    return Path(located(folder, name)).expanduser(), function


def _check_arguments(task: Entry, function: Function) -> Iterator[Problem]:
    param, takes = at(task.node, "python", "param"), function.args
    if function.decorator_list or (task.has("python", "param") and not isinstance(param, Map)):
        return
    names = [each.arg for each in [*takes.args, *takes.kwonlyargs]]
    unknown = [name for name in param or () if name not in names and not takes.kwarg]
    for name in unknown:
        what = f"{function.name} takes no argument {name!r}"
        yield task.problem(["python", "param", name], what, suggest(name, names))
    required = [each.arg for each in takes.args[: len(takes.args) - len(takes.defaults)]]
    required += [
        each.arg for each, default in zip(takes.kwonlyargs, takes.kw_defaults, strict=True) if not default
    ]
    if not unknown and (task.items()[1] is None or picks(param)):
        for name in (name for name in required if name not in (param or ())):
            what = f"{task.title} gives {function.name} no value for {name!r}"
            yield task.problem(["python", "function"], what, f"Add `param: {{{name}: VALUE}}`.")
