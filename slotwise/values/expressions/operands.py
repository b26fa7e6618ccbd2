"""Each function here gives a value as the kind that an operation needs, or refuses it."""

import math
from collections.abc import Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

from slotwise.common.errors import SlotwiseError
from slotwise.values.codec import Absent, Withheld, as_text, is_null
from slotwise.values.expressions.limits import MOST_DIGITS, STEP, budget, paid_for, too_many_digits
from slotwise.values.nulls import null_error

Number = int | float | Decimal

CONVERT = "Convert the text with the filter int, decimal or bool, or give the parameter a type."

_TOO_LARGE = 10**MOST_DIGITS
_CLOCK = ("hour", "minute", "second", "microsecond")


class Group(NamedTuple):
    """One entry of what the filter groupby gives."""

    grouper: Any
    list: Any


# The fields of values that are not mappings.
_ATTRIBUTES: dict[type, tuple[str, ...]] = {
    datetime: _CLOCK,
    date: ("year", "month", "day"),
    time: _CLOCK,
    timedelta: ("days", "seconds", "microseconds"),
    Group: Group._fields,
}


def described(value: Any) -> str:
    """The value as an error names it."""
    if isinstance(value, str):
        return f"the text {value[:80]!r}"
    if isinstance(value, list | tuple | Mapping):
        return "a mapping" if isinstance(value, Mapping) else "a list"
    return "null" if is_null(value) else f"{as_text(value):.80}"


def present(value: Any) -> Any:
    if isinstance(value, Absent):
        raise SlotwiseError(f"{value.why}.")
    return value


def not_null(value: Any) -> Any:
    if is_null(present(value)):
        raise null_error()
    return value


def complete(value: Any) -> Any:
    """A copy in plain lists and mappings. A missing value is an error, however deep it lies."""
    if isinstance(value, Mapping):
        return {key: complete(each) for key, each in value.items()}
    return list(map(complete, value)) if isinstance(value, list | tuple) else present(value)


def text(value: Any) -> str:
    """Any value but null, written as it is inside a longer text."""
    return value if isinstance(value, str) else str(paid_for(as_text(complete(not_null(value)))))


def is_number(value: Any) -> bool:
    return isinstance(value, Number) and not isinstance(value, bool)


def number(value: Any) -> Any:
    if not is_number(not_null(value)):
        remedy = CONVERT if isinstance(value, str) else ""
        raise SlotwiseError(f"it needs a number, and has {described(value)}.", remedy)
    if isinstance(value, Decimal):
        fits = (
            value.is_finite() and max(abs(value.adjusted()) + 1, len(value.as_tuple().digits)) <= MOST_DIGITS
        )
    else:
        fits = math.isfinite(value) if isinstance(value, float) else abs(value) < _TOO_LARGE
    if not fits:
        raise too_many_digits()
    return value


def whole_number(value: Any) -> int:
    if number(value) != int(value):
        raise SlotwiseError(f"it needs a whole number, and has {described(value)}.")
    return int(value)


def exact(value: Number) -> Decimal:
    """A float counts as the digits that it shows."""
    return Decimal(str(value) if isinstance(value, float) else value)


def sequence(value: Any) -> Sequence[Any]:
    """A list, in which values may be missing, or a mapping's names. Text is never a list of its letters."""
    if not isinstance(not_null(value), list | tuple | Mapping):
        remedy = "Make one with the filter from_json, or with .split(',')." if isinstance(value, str) else ""
        raise SlotwiseError(f"it needs a list, and has {described(value)}.", remedy)
    return list(value) if isinstance(value, Mapping) else value


def entries(value: Any) -> list[Any]:
    found = sequence(value)
    return list(map(present, found) if {Absent, Withheld} & set(map(type, found)) else found)


def field(value: Any, name: Any) -> Any:
    """A mapping's field, a list's entry or a part of a date, or else an `Absent` that says why there is none."""
    found = _field(value, name)
    return present(found) if isinstance(found, Withheld) else found


def _field(value: Any, name: Any) -> Any:
    if isinstance(not_null(name), list | tuple | Mapping):
        raise SlotwiseError(f"{described(name)} cannot name a field.")
    if isinstance(present(value), Mapping):
        return _of_mapping(value, name)
    if isinstance(value, list | tuple | str) and is_number(name):
        if -len(value) <= (position := whole_number(name)) < len(value):
            return value[position]
        what = described(value) if isinstance(value, str) else "the list"
        return Absent(f"{what} has {len(value):,} entries, so it has no [{described(position)}]")
    if any(isinstance(value, kind) and name in names for kind, names in _ATTRIBUTES.items()):
        return getattr(value, name)
    if isinstance(value, list | tuple) and isinstance(name, str) and name.lstrip("-").isdecimal():
        raise SlotwiseError(f"it needs a position in a list, and has {described(name)}.", CONVERT)
    return Absent(f"{described(value)} has no field {text(name)[:80]!r}")


def _of_mapping(mapping: Mapping[Any, Any], name: Any) -> Any:
    """Snowflake spells a row's fields in capitals, and JSON writes every name as text."""
    if name in mapping:
        return mapping[name]
    budget().spend(len(mapping) * STEP // 8)
    folded = text(name).casefold()
    alike = [key for key in mapping if as_text(key).casefold() == folded]
    if len(alike) == 1:
        return mapping[alike[0]]
    there = ", ".join(f"{as_text(key):.80}" for key in list(mapping)[:30]) or "none"
    return Absent(f"there is no field {text(name)[:80]!r}. The fields are: {there}")
