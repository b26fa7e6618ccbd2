"""Truth, comparison and arithmetic. Every operator, test and filter that needs one of them gets it here."""

import math
import operator
import re
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import Context, Decimal, localcontext
from fractions import Fraction
from functools import cmp_to_key
from itertools import pairwise
from typing import Any
from uuid import UUID

from slotwise.common.errors import SlotwiseError
from slotwise.values import dates
from slotwise.values.codec import Absent, is_null
from slotwise.values.expressions.limits import MOST_DIGITS, STEP, budget, too_many_digits
from slotwise.values.expressions.operands import (
    CONVERT,
    described,
    entries,
    exact,
    field,
    is_number,
    not_null,
    number,
    present,
    text,
)

_TRUTHS = {"true": True, "false": False}
# Text that would be ordered one way by its letters, and another way by what it means. An empty cell is among it.
_NUMBER = re.compile(r"\s*+[-+]?[\d.,]*+((?<=[\d.])[eE][-+]?\d++)?\s*")
_DAY_OR_MONTH_FIRST = re.compile(r"\d\d?[-/.]\d\d?[-/.]\d{4}")
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d(:?\d\d)?)?")


def spelt_truth(value: Any) -> Any:
    """True or false for text that spells one of them, and any other value as it is."""
    return _TRUTHS.get(value.strip().lower(), value) if isinstance(value, str) else value


def truth(value: Any) -> bool:
    """Text counts only where it spells true or false, because the text "false" would otherwise be true."""
    if isinstance(value := spelt_truth(present(value)), str):
        raise SlotwiseError(
            f"it needs true or false, and has {described(value)}.",
            "Compare it with a value, as in != '', or convert it with the filter bool. "
            "To replace empty text, write | default('VALUE', true).",
        )
    return not is_null(value) and bool(value)


def equal(left: Any, right: Any) -> bool:
    budget().spend(STEP)
    left, right = present(left), present(right)
    if is_null(left) or is_null(right):
        return is_null(left) and is_null(right)
    left, right = comparable(left, right)
    # Every pair is compared, so that a mistake is refused wherever it lies.
    if isinstance(left, Mapping):
        same = [equal(each, right[name]) for name, each in left.items() if name in right]
        return len(same) == len(left) == len(right) and all(same)
    if isinstance(left, list | tuple):
        return all(list(map(equal, left, right))) and len(left) == len(right)
    if isinstance(left, str) and left.lower() in ("true", "false"):
        # A spreadsheet writes TRUE.
        return left.lower() == str(right).lower()
    return bool(left == right)


def order(left: Any, right: Any) -> int:
    """Below zero, zero or above zero, as `left` comes before, with or after `right`."""
    budget().spend(STEP // 4)
    left, right = comparable(not_null(left), not_null(right))
    if isinstance(left, Mapping):
        raise SlotwiseError("mappings have no order.", "Name one of their fields.")
    if isinstance(left, list | tuple):
        return next(filter(None, map(order, left, right)), len(left) - len(right))
    if isinstance(left, str) and left != right:
        if _TIMESTAMP.fullmatch(left) and _TIMESTAMP.fullmatch(right):
            return order(dates.as_moment(left), dates.as_moment(right))
        is_padded = len(left) == len(right) and (left + right).isdecimal()
        if not is_padded and _NUMBER.fullmatch(left) and _NUMBER.fullmatch(right):
            raise SlotwiseError(
                f"it would order {described(left)} and {described(right)} by letter.", CONVERT
            )
        if _DAY_OR_MONTH_FIRST.match(left) and _DAY_OR_MONTH_FIRST.match(right):
            raise SlotwiseError(
                f"it would order {described(left)} and {described(right)} by letter.",
                "Write dates as 2026-01-31.",
            )
    return int(left > right) - int(left < right)


def sort_keys(values: list[Any]) -> list[Any]:
    """A key for each value, which Python orders as `order` would, and far more quickly."""
    values = of_one_kind(list(map(not_null, values)))
    if any(isinstance(each, list | tuple | Mapping) for each in values[:1]):
        return list(map(cmp_to_key(order), values))
    if not (values and isinstance(values[0], str)):
        return list(map(hashable, values))
    if all(map(_TIMESTAMP.fullmatch, values)):
        return sort_keys(list(map(dates.as_moment, values)))
    for looks_like in (_NUMBER.fullmatch, _DAY_OR_MONTH_FIRST.match):
        for pair in pairwise(filter(looks_like, values)):
            order(*pair)
    return values


def of_one_kind(values: list[Any]) -> list[Any]:
    """The values as they are compared with each other, with None for each null."""
    # Text takes the kind of what it is compared with, so any other value is the better model.
    model = next((each for each in values if not (isinstance(each, str) or is_null(each))), "")
    # Of one type, only times can differ in kind, by having a zone or none.
    alike = None if isinstance(model, datetime | time) else type(model)
    return [None if is_null(v) else v if type(v) is alike else comparable(v, model)[0] for v in values]


def comparable(left: Any, right: Any) -> tuple[Any, Any]:
    """Both values as one kind. Python finds "5" unequal to 5, and a date unequal to its own text, without a word."""
    first, second = _like(left, right), _like(right, left)
    kinds = {_kind(first), _kind(second)}
    if len(kinds) == 1:
        return _in_utc(first), _in_utc(second)
    start = f"it compares {described(left)} with {described(right)}"
    if all(isinstance(each, date) for each in (first, second)):
        raise SlotwiseError(
            f"{start}, and only one of them has a time or a zone.",
            "Compare their dates, with the filter to_date.",
        )
    raise SlotwiseError(f"{start}, which is another kind of value.", CONVERT if str in kinds else "")


def _like(value: Any, other: Any) -> Any:
    """The value as the other's kind, where it can mean only one value of that kind."""
    if isinstance(other, bool):
        return bool(value) if is_number(value) and value in (0, 1) else spelt_truth(value)
    if isinstance(value, str) and isinstance(other, date):
        return dates.as_moment(value)
    if isinstance(value, str) and isinstance(other, time):
        return time.fromisoformat(value)
    if isinstance(value, str) and isinstance(other, UUID):
        return UUID(value)
    return exact(value) if isinstance(value, float) and isinstance(other, Decimal) else value


def _kind(value: Any) -> object:
    if is_null(value):
        return None
    if isinstance(value, datetime | time):
        return isinstance(value, datetime), bool(value.tzinfo)
    if is_number(value):
        return Decimal
    if isinstance(value, list | tuple):
        return list
    return next((kind for kind in (str, Mapping, timedelta) if isinstance(value, kind)), type(value))


def _in_utc(value: Any) -> Any:
    """Python compares and subtracts two times of one zone by the wall clock, even across a change of clocks."""
    return value.astimezone(UTC) if isinstance(value, datetime) and value.tzinfo else value


def is_in(value: Any, among: Any) -> bool:
    if isinstance(among, str):
        if not isinstance(not_null(value), str):
            raise SlotwiseError(f"it looks for {described(value)} in {described(among)}.", "Use a list.")
        return value in among
    if isinstance(among, Mapping):
        return not isinstance(field(among, value), Absent)
    searched = budget().searched
    if id(among) not in searched:
        searched[id(among)] = among, _by_kind(entries(among))
    present(value)
    matches = []
    for kind, values in searched[id(among)][1].items():
        if isinstance(values, set) and kind == _kind(value):
            matches.append(hashable(value) in values)
        else:
            matches += [equal(value, each) for each in values]
    return any(matches)


def _by_kind(values: list[Any]) -> dict[object, Any]:
    """Sets, where they can be, so that one long list can be searched for each entry of another."""
    found: dict[object, list[Any]] = {}
    for each in values:
        found.setdefault(_kind(each), []).append(each)
    return {
        kind: some if kind in (list, Mapping) else set(map(hashable, some)) for kind, some in found.items()
    }


def hashable(value: Any) -> Any:
    """A single value in the form in which Python finds it equal to the same values of its kind as `equal` does."""
    if is_null(value):
        return None
    return exact(value) if isinstance(value, float) else _in_utc(value)


COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "==": equal,
    "!=": lambda left, right: not equal(left, right),
    "<": lambda left, right: order(left, right) < 0,
    "<=": lambda left, right: order(left, right) <= 0,
    ">": lambda left, right: order(left, right) > 0,
    ">=": lambda left, right: order(left, right) >= 0,
    "in": is_in,
    "not in": lambda value, among: not is_in(value, among),
}

ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
}


def calculate(sign: str, left: Any, right: Any) -> Any:
    for each in (left, right):
        if isinstance(not_null(each), str):
            raise text_in_arithmetic(sign, described(each))
    if sign == "+" and all(isinstance(each, list | tuple) for each in (left, right)):
        return [*left, *right]
    if any(isinstance(each, date | timedelta) for each in (left, right)):
        return _with_times(sign, left, right)
    left, right = number(left), number(right)
    if (sign in ("/", "//", "%") and not right) or (sign == "**" and not left and right < 0):
        raise SlotwiseError("it divides by zero.")
    if sign == "**":
        if left < 0 and right != int(right):
            raise SlotwiseError("a number below zero has no root.")
        if left and abs(exact(right) * abs(exact(left)).log10(Context(prec=9))) > MOST_DIGITS:
            raise too_many_digits()
    if isinstance(left, Decimal) or isinstance(right, Decimal):
        return number(_with_decimals(sign, exact(left), exact(right)))
    return number(ARITHMETIC[sign](left, right))


def text_in_arithmetic(sign: str, what: str) -> SlotwiseError:
    other = {"+": " To join texts, write ~.", "%": " To fill in a pattern, use the filter format."}
    return SlotwiseError(f"{sign} needs numbers, and has {what}.", CONVERT + other.get(sign, ""))


def _with_decimals(sign: str, left: Decimal, right: Decimal) -> Decimal:
    """No digit is lost where the result has an end, and `//` and `%` round down as they do for other numbers."""
    may_be_endless = sign == "/" or (sign == "**" and (right < 0 or right != int(right)))
    digits = max(28, len(left.as_tuple().digits)) if may_be_endless else 4 * MOST_DIGITS
    with localcontext(Context(prec=digits)):
        if sign in ("//", "%"):
            times = Decimal(math.floor(Fraction(left) / Fraction(right)))
            return times if sign == "//" else left - times * right
        return Decimal(1) if sign == "**" and not right else Decimal(ARITHMETIC[sign](left, right))


def _with_times(sign: str, left: Any, right: Any) -> Any:
    if sign == "-" and isinstance(left, date) and isinstance(right, date):
        return operator.sub(*comparable(left, right))
    if sign == "+" and isinstance(right, date):
        left, right = right, left
    if sign in ("+", "-") and isinstance(left, date) and isinstance(right, timedelta):
        return dates.later(left, right if sign == "+" else -right)
    try:
        return ARITHMETIC[sign](left, right)
    except TypeError:
        raise SlotwiseError(
            f"{text(left):.80} {sign} {text(right):.80} has no meaning.",
            "To move a date, use the filter shift.",
        ) from None
