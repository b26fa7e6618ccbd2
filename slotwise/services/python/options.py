"""The options of a `python` task, checked against the function's source without running it."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from slotwise.pipelines.language import values as v
from slotwise.pipelines.language.document import Map, Place, at
from slotwise.pipelines.language.entries import Entry
from slotwise.pipelines.language.files import File, beside, is_bundled
from slotwise.pipelines.language.kinds import FlowCall, PlainKind
from slotwise.pipelines.language.problems import Problem, suggest
from slotwise.service import Service
from slotwise.values.references import uses


class Python(PlainKind):
    """Call a Python function, in a process of its own."""

    function: Annotated[
        str, v.matching(r"[^$]+\.py:[^\W\d]\w*", "a function", "Write FILE.py:NAME, such as steps.py:report.")
    ] = Field(description="FILE.py:NAME, where the file lies beside the YAML file.")
    param: v.Param | None = Field(default=None, description="Its keyword arguments.")

    @classmethod
    def takes_item(cls, place: Place) -> bool:
        return tuple(place[:1]) == ("param",)

    @classmethod
    def check(cls, task: Entry, kind: str, platform: object) -> Iterator[Problem]:
        yield from super().check(task, kind, platform)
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
        defined = {
            each.name: each
            for each in module.body
            if isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef)
        }
        if function in defined:
            yield from _check_arguments(task, defined[function])
        elif not {function, "*"} & _bound_names(module):
            yield task.problem(
                place, f"{name} has no function {function!r}", suggest(function, defined, "Define it.")
            )

    def call(self, service: Service, shared: dict[str, Any], platform: object, folder: Path) -> FlowCall:
        name, _, function = self.function.rpartition(":")
        file = File(name, tuple(_with_imports(beside(folder, name)))) if is_bundled(name) else name
        # As for any service, an item's fields are the arguments unless `param` picks from them.
        item = "${{ item }}" if shared["items"] is not None and not uses(self.param, "item") else None
        options = {"file": file, "function": function, "param": self.param, "item": item}
        return self.plain_call("call", "slotwise.services.python.task:call_function", options, shared)


def _check_arguments(task: Entry, function: ast.FunctionDef | ast.AsyncFunctionDef) -> Iterator[Problem]:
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
    if not unknown and (task.items()[1] is None or uses(param, "item")):
        for name in (name for name in required if name not in (param or ())):
            what = f"{task.title} gives {function.name} no value for {name!r}"
            yield task.problem(["python", "function"], what, f"Add `param: {{{name}: VALUE}}`.")


def _bound_names(module: ast.Module) -> set[str]:
    """The names that the module may get in other ways than by a plain `def`."""
    found = set()
    for node in ast.walk(module):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            found.add(node.id)
        elif isinstance(node, ast.alias | ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            found.add(getattr(node, "asname", None) or node.name)
    return found


def _with_imports(file: Path) -> list[Path]:
    """The file, and the modules and packages beside it that it imports, directly or through one another."""
    found = [file]
    for each in found:
        with suppress(SyntaxError, ValueError, OSError):
            for node in ast.walk(ast.parse(each.read_bytes())):
                names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
                names += (
                    [node.module]
                    if isinstance(node, ast.ImportFrom) and node.module and not node.level
                    else []
                )
                for top in (file.with_name(name.partition(".")[0]) for name in names):
                    modules = [top.with_suffix(".py"), *sorted(top.rglob("*.py"))]
                    found += [module for module in modules if module.is_file() and module not in found]
    return found
