"""Filling in a task's expressions as it is about to run: its items, its options and each item's parameters."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from slotwise.common.digest import digest, numbered
from slotwise.common.errors import SlotwiseError
from slotwise.common.files import UTF_8
from slotwise.engine.plan import Task
from slotwise.engine.units import Work
from slotwise.pipelines.language.files import located
from slotwise.service import Parameters
from slotwise.values.items import Item, load_items
from slotwise.values.references import BARE, Scope, picks, sole_expression, uses

if TYPE_CHECKING:
    from slotwise.pipelines.runtime.call import PipelineCall


@dataclass(frozen=True)
class Filling:
    """A task with its items, and the scope in which its expressions are read. One without `for_each` has no items."""

    task: Task
    call: "PipelineCall"
    scope: Scope
    listed: list[Item] | None

    @property
    def items(self) -> list[Item]:
        return [Item({}, "")] if self.listed is None else self.listed

    @property
    def target(self) -> str:
        """The name under which durations are kept, for work that has no target on a service."""
        return f"{self.call.plan.name}/{self.task.name}"

    @property
    def has_bare_items(self) -> bool:
        """Whether the items are plain values, each under the field BARE."""
        if self.scope.has_typed_items:
            return self.scope.has_bare_items
        return bool(self.listed) and all(item.values.keys() == {BARE} for item in self.items)

    def options(self, file_keys: Collection[str] = ()) -> dict[str, Any]:
        """The options but `param`. Those under `file_keys` lead to their files from wherever the flow runs."""
        found = {key: value for key, value in self.task.options.items() if key != "param"}
        found |= {key: located(self.call.folder, found[key]) for key in file_keys if key in found}
        return dict(self.scope.fill(found))

    def fill(self, value: Any, item: Item, keep_types: bool = False) -> Any:
        if self.listed is None:
            return self.scope.fill(value, None, keep_types)
        with _naming(item):
            return self.scope.fill(value, item.values, keep_types)

    def parameters(self, also: str | None = None, takes_null: bool = True) -> tuple[Parameters, list[Item]]:
        """`param`, and what each item lays over it: its fields, unless `param` picks from them.

        The field `also` goes with those that are picked.
        """
        param = self.task.options.get("param") or {}
        fill = partial(self.scope.fill, keep_types=True) if takes_null else self.scope.fill_parameters
        if self.listed is None or not picks(param):
            return fill(param), self.items

        def picked(item: Item) -> Item:
            with _naming(item):
                extra = {
                    name: value for name, value in item.values.items() if name == also and not self.call.item
                }
                return Item(extra | fill(param, item.values), item.place)

        return {}, list(map(picked, self.listed))

    def options_of(self, item: Item) -> Item:
        """All options for one item. `param` keeps its types, a list may be one expression, and all else is text."""

        def filled(key: str, value: Any) -> Any:
            if isinstance(value, list) and len(value) == 1 and sole_expression(value[0]):
                return (
                    whole
                    if isinstance(whole := self.fill(value[0], item, True), list)
                    else self.fill(value, item)
                )
            return self.fill(value, item, key == "param")

        return Item({key: filled(key, value) for key, value in self.task.options.items()}, item.place)

    def work(self, common: object, own: Sequence[object], **fields: Any) -> Work:
        """An item's inputs are what is `common` to all, and its `own`."""
        # A step has one unit, whose item is part of the step's own path.
        keys = numbered(digest({} if self.call.item else item.values) for item in self.items)
        shared = digest(common)
        fields |= {"environments": self.call.environment.names, "has_bare_items": self.has_bare_items}
        return Work(items=self.items, keys=keys, inputs=[digest(shared, each) for each in own], **fields)

    def shown(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """The parameters of the subflow that the UI shows for the task."""
        return {**options, "items": self.listed and [item.values for item in self.listed]}


@contextmanager
def _naming(item: Item) -> Iterator[None]:
    try:
        yield
    except SlotwiseError as error:
        raise SlotwiseError(f"{error.message.removesuffix('.')} ({item.place}).", error.remedy) from None


def items_of(
    for_each: Any, scope: Scope, folder: Path, encoding: str = UTF_8
) -> tuple[Scope, list[Item] | None]:
    """The scope in which a task's items are read, and those items."""
    if for_each is None:
        return scope, None
    expression = sole_expression(for_each)
    found = scope.fill(located(folder, for_each) if isinstance(for_each, str) else for_each, keep_types=True)
    if expression is None or (isinstance(found, str) and not uses(for_each, "tasks")):
        return scope, load_items(found, encoding)
    if not isinstance(found, list):
        fields = (
            f"Name the field that holds it: {', '.join(map(str, found))}."
            if isinstance(found, Mapping)
            else ""
        )
        remedy = "If it is JSON, add the filter from_json." if isinstance(found, str) else fields
        raise scope.failure(expression, f"for_each needs a list, and this gives {found!r:.100}.", remedy)
    is_bare = not all(isinstance(each, Mapping) for each in found)
    items = load_items([{BARE: each} for each in found] if is_bare else found)
    return replace(scope, has_typed_items=True, has_bare_items=is_bare), items
