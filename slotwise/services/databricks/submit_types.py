"""Giving each value of a one-off run's spec the type that the Jobs API has for its field.

YAML reads `010` as 10 and `1.10` as 1.1, wherever they stand. Here the field decides, as the SDK declares it.
"""

import dataclasses
import json
import math
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from functools import cache
from typing import Any, Self, Union, get_args, get_origin, get_type_hints

from databricks.sdk.service import jobs

from slotwise.services.databricks.parameters import REFERENCE

MOST_VALUES = 250_000
MOST_CHARACTERS = 8 * 2**20
FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
NAMES = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}

Location = tuple[str | int, ...]


class Unquoted(str):
    """Text from a file that could also mean a number, a flag or null. `guess` is for a field of unknown type."""

    guess: Any

    @classmethod
    def of(cls, text: str, guess: Any) -> Self:
        value = cls(text)
        value.guess = guess
        return value


class WrongType(Exception):
    def __init__(self, location: Location, wanted: str, value: Any) -> None:
        found = (
            "a mapping"
            if isinstance(value, Mapping)
            else "a list"
            if isinstance(value, list)
            else repr(value)
        )
        super().__init__(f"{'.'.join(map(str, location))} must be {wanted}, not {found[:100]}")
        self.location = location


class TooLarge(Exception):
    """YAML's aliases can make a small file huge, or endless."""


def typed(spec: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of the spec that holds only JSON's types. Raises WrongType or TooLarge."""
    try:
        return _Converter().mapping(spec, jobs.JobsAPI.submit, ())
    except RecursionError:
        raise TooLarge from None


class _Converter:
    def __init__(self) -> None:
        self._values = self._characters = 0

    def mapping(self, value: Mapping[Any, Any], kind: Any, location: Location) -> dict[str, Any]:
        result = {}
        for key, each in value.items():
            name = self._count(_text(key))
            if get_origin(kind) is dict:
                result[name] = self._convert(each, get_args(kind)[1], (*location, name))
            elif each is None or (isinstance(each, Unquoted) and each.guess is None):
                result[name] = None
            else:
                result[name] = self._convert(each, _fields(kind).get(name), (*location, name))
        return result

    def _convert(self, value: Any, kind: Any, location: Location) -> Any:
        """`kind` is the SDK's annotation for the field, or None for a field that is newer than the SDK."""
        self._count(value if isinstance(value, str) else "")
        kind = str if isinstance(kind, type) and issubclass(kind, Enum) else kind
        is_mapping = dataclasses.is_dataclass(kind) or get_origin(kind) is dict
        wanted = "a mapping" if is_mapping else "a list" if get_origin(kind) is list else NAMES.get(kind)
        if isinstance(value, Mapping):
            if wanted in (None, "a mapping"):
                return self.mapping(value, kind if wanted else None, location)
        elif isinstance(value, list | tuple):
            if wanted in (None, "a list"):
                inner = get_args(kind)[0] if wanted else None
                return [self._convert(each, inner, (*location, index)) for index, each in enumerate(value)]
        elif wanted is None:
            value = value.guess if isinstance(value, Unquoted) else value
            return value if isinstance(value, int | float | None) else _text(value)
        elif kind in NAMES:
            with suppress(ValueError, KeyError):
                return None if value is None else _scalar(_text(value), kind)
        raise WrongType(location, str(wanted), value)

    def _count(self, text: str) -> str:
        self._values, self._characters = self._values + 1, self._characters + len(text)
        if self._values > MOST_VALUES or self._characters > MOST_CHARACTERS:
            raise TooLarge
        return text


def _text(value: Any) -> str:
    return json.dumps(value) if isinstance(value, bool | None) else str(value)


def _scalar(text: str, kind: type) -> Any:
    # A reference is converted once it has been replaced by its value.
    if kind is str or REFERENCE.search(text):
        return text
    if kind is bool:
        return FLAGS[text.lower()]
    if kind is int:
        return int(text.removesuffix(".0"))
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number


@cache
def _fields(kind: Any) -> dict[str, Any]:
    """The type of each field of one of the SDK's classes, or of each argument of its `submit`."""
    hints = get_type_hints(kind) if kind else {}
    return {name: get_args(hint)[0] if get_origin(hint) is Union else hint for name, hint in hints.items()}
