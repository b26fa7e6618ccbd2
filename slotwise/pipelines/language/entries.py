"""A task as it was typed, valid or not, for the rules that check it."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from slotwise.common.errors import SlotwiseError
from slotwise.common.files import UTF_8
from slotwise.pipelines.language.document import Document, Map, Place, Scalar, at, is_null, scalars
from slotwise.pipelines.language.files import beside, is_bundled
from slotwise.pipelines.language.problems import Problem
from slotwise.values.items import load_items
from slotwise.values.references import BARE, expressions, is_simple, references, sole_expression


@dataclass(frozen=True)
class Entry:
    """One entry of the list `tasks`. The places that its methods take and return start at the task."""

    document: Document
    position: int
    node: Map
    # Those of its keys that are kinds of task. A valid task has one.
    kinds: list[str]
    # The keys that its unknown keys were probably meant to be.
    misspelt: set[str | None]
    # For a step, its task, and for a task, its steps.
    parent: "Entry | None" = None
    steps: "list[Entry]" = field(default_factory=list, compare=False, repr=False)

    @property
    def place(self) -> Place:
        return (*self.parent.place, "steps", self.position) if self.parent else ("tasks", self.position)

    @property
    def name(self) -> str | None:
        return name if isinstance(name := self.node.get("name"), str) else None

    @property
    def title(self) -> str:
        noun = "step" if self.parent else "task"
        return f"{noun} {self.name!r}" if self.name else f"{noun} {self.position + 1}"

    def problem(self, place: Place, what: str, remedy: str) -> Problem:
        return self.document.problem([*self.place, *place], what, remedy)

    def has(self, *place: str) -> bool:
        return not is_null(at(self.node, *place))

    def literal(self, *place: str) -> str | None:
        """The text at that place, unless a part of it is filled in only when the task runs."""
        value = at(self.node, *place)
        return value if isinstance(value, str) and self.has(*place) and not any(expressions(value)) else None

    def bundled_file(self, name: str | None) -> Path | None:
        """The file of that name beside the YAML file, if there is one."""
        with suppress(OSError):
            if name and is_bundled(name) and (file := beside(self.document.path.parent, name)).is_file():
                return file
        return None

    @property
    def encoding(self) -> str:
        """That of the files that the task reads. Under `stocks`, the key is only for the prices."""
        inner = (self.literal(kind, "encoding") for kind in self.kinds if kind != "stocks")
        return self.literal("encoding") or next(inner, None) or UTF_8

    def items(self) -> tuple[Place, Any]:
        """Where the task's items stand, and their list or the name of their file."""
        if self.parent:
            return self.parent.items()
        inner = [(kind, "items") for kind in self.kinds if self.has(kind, "items")]
        place = ("for_each",) if self.has("for_each") or not inner else inner[0]
        return place, at(self.node, *place) if self.has(*place) else None

    @property
    def has_computed_items(self) -> bool:
        """Whether an expression gives the items themselves, and not the name of their file."""
        if (expression := sole_expression(self.items()[1])) is None:
            return False
        declared = at(self.document.root, "parameters", expression.removeprefix("parameters."), "type")
        return not is_simple(expression) or declared in ("list", "array")

    def texts(self) -> list[tuple[Place, Scalar]]:
        """Each value that may hold expressions."""
        keys = ["for_each", "when", "expect", "notify", *self.kinds]
        return [each for key in keys for each in scalars(self.node.get(key), key) if "${{" in each[1]]

    def reads(self) -> list[tuple[Place, str]]:
        """The tasks that its expressions refer to, which it therefore depends on."""
        found = ((place, path) for place, text in self.texts() for path in references(text))
        own = [(place, path[1]) for place, path in found if path[0] == "tasks" and path[1:]]
        return [
            *own,
            *((("steps", s.position, *place), name) for s in self.steps for place, name in s.reads()),
        ]

    @cached_property
    def item_fields(self) -> list[str] | SlotwiseError | None:
        """The fields that every item has, the error in the items' file, or None where they cannot be told now."""
        if self.parent:
            return self.parent.item_fields
        _, items = self.items()
        if isinstance(items, str):
            try:
                items = (file := self.bundled_file(items)) and [
                    item.values for item in load_items(file, self.encoding)
                ]
            except SlotwiseError as error:
                return error
        if not items or not isinstance(items, list):
            return None
        each = [item if isinstance(item, dict) else [BARE] for item in items]
        return [name for name in each[0] if all(name in item for item in each)]

    def needs(self) -> list[tuple[Place, Scalar]]:
        needs = self.node.get("depends_on")
        return [] if is_null(needs) or isinstance(needs, Map) else list(scalars(needs, "depends_on"))
