"""A pipeline's parameters: their types, choices and defaults."""

from collections.abc import Mapping
from datetime import date
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, FiniteFloat, TypeAdapter, model_validator

from slotwise.common.errors import UsageError
from slotwise.pipelines.language import values as v
from slotwise.pipelines.language.problems import Invalid, suggest
from slotwise.values.codec import as_text, from_json, is_null, plain

# For each type: what checks a value, its annotation in generated code, and how to write one.
TYPES: dict[str, tuple[Any, str, str]] = {
    "string": (str, "str", "text"),
    "integer": (int, "int", "a whole number"),
    "number": (FiniteFloat, "float", "a number, such as 2.5"),
    "boolean": (bool, "bool", "true or false"),
    "date": (
        Annotated[date, BeforeValidator(date.fromisoformat)],
        "datetime.date",
        "a date, such as 2026-01-31",
    ),
    "list": (list, "list", 'a list, such as ["a", "b"]'),
    "object": (dict, "dict", 'a mapping, such as {"a": 1}'),
}
_OTHER_NAMES = {"str": "string", "text": "string", "int": "integer", "float": "number", "bool": "boolean"}
_OTHER_NAMES |= {"array": "list", "dict": "object"}


def type_named(name: object) -> str:
    return _OTHER_NAMES.get(str(name).lower(), str(name).lower())


class Parameter(v.Model):
    default: v.Value = Field(default=None, description="With none, every run must give a value.")
    description: v.Text | None = None
    type: Annotated[
        Literal["string", "integer", "number", "boolean", "date", "list", "object"],
        BeforeValidator(type_named),
    ] = "string"
    choices: Annotated[list[v.Text], Field(min_length=1)] | None = Field(
        default=None, description="The only values that it may have."
    )

    @model_validator(mode="after")
    def _values_fit(self) -> Self:
        if isinstance(self.default, list | dict) and self.type not in ("list", "object"):
            raise Invalid(
                f"its default is not of the type {self.type}", "Add `type: list` or `type: object`."
            )
        if self.choices and self.type not in ("string", "integer", "number"):
            raise Invalid(f"a {self.type} cannot have choices", "Remove them, or make it a string.")
        for value in [*(self.choices or ()), *([] if self.default is None else [self.default])]:
            self.parse(value)
        return self

    def parse(self, given: Any) -> Any:
        """A value as it was typed, in the parameter's type."""
        if is_null(given):
            raise Invalid(
                "it is null", "Give its expression a fallback, as in ${{ item.NAME | default('VALUE') }}."
            )
        value = self._typed(given)
        if self.choices and value not in map(self._typed, self.choices):
            raise Invalid(
                f"{as_text(given)[:80]!r} is not one of its choices",
                f"Use one of: {', '.join(self.choices)}.",
            )
        return value

    @property
    def typed_default(self) -> Any:
        return None if self.default is None else self.parse(self.default)

    @property
    def annotation(self) -> str:
        """Its type in generated code."""
        return f"Literal{list(map(self._typed, self.choices))}" if self.choices else TYPES[self.type][1]

    def _typed(self, given: Any) -> Any:
        kind, _, form = TYPES[self.type]
        try:
            if kind in (list, dict):
                return TypeAdapter(kind).validate_python(
                    plain(from_json(given) if isinstance(given, str) else given)
                )
            return as_text(given) if kind is str else TypeAdapter(kind).validate_python(as_text(given))
        except (ValueError, TypeError, RecursionError):
            raise Invalid(
                f"{as_text(given)[:80]!r} is not of the type {self.type}", f"Write {form}."
            ) from None


def values_for(declared: Mapping[str, Parameter], given: Mapping[str, Any]) -> dict[str, Any]:
    """The given values in their types. Raises for a name or a value that is wrong, or one that is missing."""
    values = {}
    for name, value in given.items():
        if name not in declared:
            raise UsageError(f"The pipeline has no parameter {name!r}.", suggest(name, declared))
        try:
            values[name] = declared[name].parse(value)
        except Invalid as error:
            raise UsageError(f"The parameter {name}: {error.what}.", error.remedy) from None
    if lacking := [name for name, each in declared.items() if each.default is None and name not in given]:
        raise UsageError(f"There is no value for {', '.join(lacking)}.", f"Add --param {lacking[0]}=VALUE.")
    return values
