"""`${{ }}` in users' text: finding the expressions, and putting their values in their places.

jinja2 is imported only for an expression that is more than `parameters.NAME` or `item.FIELD`.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from slotwise.common.errors import SlotwiseError
from slotwise.values.codec import as_text, is_null
from slotwise.values.nulls import null_error

# The field under which a list of plain values holds each, so that `${{ item }}` is `${{ item.item }}`.
BARE = "item"

_EXPRESSION = re.compile(r"\$(\$?)\{\{(?:([^{}]*)\}\})?")
_SIMPLE = re.compile(r"item\.?|(item|parameters)\.\w+")


def expressions(value: object) -> Iterator[str]:
    """The text of each expression anywhere in `value`."""
    if isinstance(value, str):
        yield from (m[2].strip() for m in _EXPRESSION.finditer(value) if not m[1] and m[2] is not None)
    elif isinstance(value, Mapping | list):
        for inner in value.values() if isinstance(value, Mapping) else value:
            yield from expressions(inner)


def sole_expression(value: object) -> str | None:
    """The expression, where the value is one expression and nothing else."""
    found = _EXPRESSION.fullmatch(value) if isinstance(value, str) else None
    return found[2].strip() if found and not found[1] and found[2] is not None else None


def is_simple(expression: str) -> bool:
    return bool(_SIMPLE.fullmatch(expression))


def item_field(expression: str) -> str | None:
    """The field that `item.FIELD` names if FIELD is taken as it stands, as a header such as `size (MB)` must be."""
    root, _, name = expression.partition(".")
    return name or BARE if root == "item" else None


def paths(expression: str) -> list[tuple[str, ...]]:
    """Each name that the expression reads, with the fields that follow it. Raises if it is no expression."""
    if is_simple(expression):
        return [tuple(filter(None, expression.split(".")))]
    from slotwise.values import expressions

    return expressions.paths(expression)


def references(value: object) -> Iterator[tuple[str, ...]]:
    """The paths of all the expressions in `value`. One that cannot be read is for the checks to report."""
    for expression in expressions(value):
        if item_field(expression):
            yield ("item",)
        with suppress(SlotwiseError):
            yield from paths(expression)


def uses(value: object, name: str) -> bool:
    return any(path[0] == name for path in references(value))


def picks(param: object) -> bool:
    """Whether `param` says what an item's run gets. Where it does not, the run gets the item's fields too."""
    return uses(param, "item") or uses(param, "steps")


@dataclass(frozen=True)
class Scope:
    """The names that one task's expressions can read, apart from the item."""

    names: Mapping[str, Any]
    # Each expression's FILE:LINE.
    places: Mapping[str, str] = field(default_factory=dict)
    # For items that are listed or come from a file, `${{ item.FIELD }}` is always text.
    has_typed_items: bool = False
    # Whether such typed items are plain values, each under the field BARE.
    has_bare_items: bool = False
    # The item of a step, which has no other.
    item: Mapping[str, Any] | None = None

    def fill(self, value: Any, item: Mapping[str, Any] | None = None, keep_types: bool = False) -> Any:
        """Put values in the place of expressions, in one pass: what is put in is never evaluated again."""
        if isinstance(value, Mapping):
            return {key: self.fill(inner, item, keep_types) for key, inner in value.items()}
        if isinstance(value, list):
            return [self.fill(inner, item, keep_types) for inner in value]
        if keep_types and (expression := sole_expression(value)) is not None:
            is_text = not self.has_typed_items and item_field(expression) in (item or {})
            found = self.evaluate(expression, item)
            return as_text(found) if is_text and not is_null(found) else found

        def replace(match: re.Match[str]) -> str:
            if match[1] or match[2] is None:
                return match[0][len(match[1]) :]
            return as_text(self._not_null(match[2].strip(), item))

        return _EXPRESSION.sub(replace, value) if isinstance(value, str) else value

    def fill_parameters(self, parameters: Mapping[str, Any], item: Mapping[str, Any] | None = None) -> Any:
        """Fill in the parameters of a service that has no null. Their values keep their types."""
        filled = self.fill(parameters, item, keep_types=True)
        for name, value in parameters.items():
            if is_null(filled[name]) and (expression := sole_expression(value)) is not None:
                self._not_null(expression, item)
        return filled

    def evaluate(self, expression: str, item: Mapping[str, Any] | None = None) -> Any:
        item = self.item if item is None else item
        is_whole_item = self.has_typed_items and expression == "item"
        if item and (name := item_field(expression)) and name in item and not is_whole_item:
            return item[name]
        root, _, name = expression.partition(".")
        if root == "parameters" and name in self.names[root]:
            return self.names[root][name]
        from slotwise.values.expressions import evaluate

        names = dict(self.names)
        if item is not None:
            # A container's item arrives laid over the parameters.
            is_bare = BARE in item and item.keys() <= {BARE, *self.names["parameters"]}
            names["item"] = item[BARE] if (self.has_bare_items if self.has_typed_items else is_bare) else item
        try:
            return evaluate(expression, names)
        except SlotwiseError as error:
            raise self.failure(expression, error.message, error.remedy) from None

    def holds(self, expression: str) -> bool:
        from slotwise.values.expressions import truth

        value = self.evaluate(expression)
        try:
            return truth(value)
        except SlotwiseError as error:
            raise self.failure(expression, error.message, error.remedy) from None

    def _not_null(self, expression: str, item: Mapping[str, Any] | None) -> Any:
        if is_null(value := self.evaluate(expression, item)):
            name = item_field(expression)
            is_odd_header = name in (item or {}) and not is_simple(expression)
            error = null_error(f"item[{name!r}]" if is_odd_header else expression)
            raise self.failure(expression, error.message, error.remedy)
        return value

    def failure(self, expression: str, cause: str, remedy: str = "") -> SlotwiseError:
        place = f"{self.places[expression]}: " if expression in self.places else ""
        return SlotwiseError(f"{place}${{{{ {expression} }}}}: {cause}", remedy)
