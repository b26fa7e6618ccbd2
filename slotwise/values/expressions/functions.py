"""Every filter, test, method and function of the language. Those that jinja2 has too take the same arguments."""

import inspect
import json
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import date, time, timedelta
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context, Decimal, InvalidOperation
from difflib import get_close_matches
from functools import cache, partial, reduce
from typing import Any
from urllib.parse import quote, urlencode

from jinja2.filters import do_title

from slotwise.common.errors import SlotwiseError
from slotwise.values import dates
from slotwise.values.codec import Absent, from_json, is_null, plain
from slotwise.values.expressions.limits import (
    MOST_DIGITS,
    MOST_IN_A_RANGE,
    STEP,
    budget,
    make_room,
    paid_for,
    too_large,
    too_many_digits,
)
from slotwise.values.expressions.operands import (
    Group,
    complete,
    described,
    entries,
    exact,
    field,
    is_number,
    not_null,
    number,
    present,
    sequence,
    text,
    whole_number,
)
from slotwise.values.expressions.operators import (
    COMPARISONS,
    calculate,
    equal,
    hashable,
    of_one_kind,
    sort_keys,
    spelt_truth,
    truth,
)

Function = Callable[..., Any]

# Only these may be given a missing value.
_FOR_MISSING_VALUES = ("default", "d", "defined", "undefined")
_YES_OR_NO = dict.fromkeys(["yes", "y", "on", "t", "1"], True) | dict.fromkeys(
    ["no", "n", "off", "f", "0"], False
)
_PRINTF = re.compile(r"%(?:\((\w+)\))?([-+ 0#]*+)(\d*+)(\.\d++)?(.?)", re.S)
_TIME = re.compile(r"\d{4}-\d\d-\d\dT")
_ROUNDINGS = {"common": ROUND_HALF_EVEN, "ceil": ROUND_CEILING, "floor": ROUND_FLOOR}


def find(kind: str, name: str, arguments: int, keywords: Iterable[str]) -> Function:
    """The filter, test, method or function of that name, if it takes that many arguments and those keywords."""
    return _found(kind, name, arguments, tuple(keywords))


@cache
def _found(kind: str, name: str, arguments: int, keywords: tuple[str, ...]) -> Function:
    known = BY_KIND[kind]
    if name not in known:
        close = get_close_matches(name[:100], known, n=1, cutoff=0.7)
        names = ", ".join(sorted(filter(str.isidentifier, known)))
        remedy = f"Did you mean {close[0]!r}?" if close else f"Use one of: {names}."
        raise SlotwiseError(f"there is no {kind} named {name[:80]!r}.", remedy)
    try:
        inspect.signature(known[name]).bind(*range(arguments), **dict.fromkeys(keywords))
    except TypeError as error:
        raise SlotwiseError(f"the {kind} {name} has the wrong arguments: {error}.") from None
    return known[name]


def call(kind: str, name: str, /, *arguments: Any, **keywords: Any) -> Any:
    function = find(kind, name, len(arguments), keywords)
    given = [*arguments, *keywords.values()]
    if name not in _FOR_MISSING_VALUES:
        given = list(map(present, given))
    budget().spend(STEP + sum(len(each) for each in given if isinstance(each, str)) // 8)
    return paid_for(function(*arguments, **keywords))


# Converting


def _decimal(value: Any) -> Any:
    if not isinstance(value, str):
        return exact(int(value) if isinstance(value, bool) else number(value))
    try:
        if (found := Decimal(value.strip())).is_finite():
            return number(found)
    except InvalidOperation:
        pass
    raise SlotwiseError(f"{described(value)} is not a number.")


def _bool(value: Any) -> bool:
    return truth(_YES_OR_NO.get(value.strip().lower(), value) if isinstance(value, str) else value)


def _default(value: Any, default_value: Any = "", boolean: Any = False) -> Any:
    # Empty text is how a blank cell arrives.
    is_lacking = isinstance(value, Absent) or is_null(value) or value == ""
    return default_value if (truth(boolean) and not spelt_truth(value)) or is_lacking else value


def _from_json(value: Any) -> Any:
    try:
        return from_json(_only(str, value))
    except ValueError as error:
        raise SlotwiseError(f"{described(value)} cannot be read as JSON: {error}.") from None


def _pick(value: Any, /, *paths: Any) -> Any:
    """The mapping with only the fields on these paths, such as `firstRow.day`, as far as it has them."""
    if not isinstance(value, Mapping) or "" in paths:
        return complete(value)
    below: dict[str, list[str]] = {}
    for first, _, rest in (text(path).partition(".") for path in paths):
        below.setdefault(first.casefold(), []).append(rest)
    return {
        key: _pick(each, *below[name])
        for key, each in value.items()
        if (name := str(key).casefold()) in below
    }


def _only(kind: Any, value: Any) -> Any:
    if not isinstance(not_null(value), kind):
        names = {str: "text", Mapping: "a mapping", timedelta: "a length of time"}
        raise SlotwiseError(f"it needs {names.get(kind, 'a date or a time')}, and has {described(value)}.")
    return value


# Numbers


def _round(value: Any, precision: Any = 0, method: Any = "common") -> Any:
    if abs(places := whole_number(precision)) > MOST_DIGITS:
        raise too_many_digits()
    if text(method) not in _ROUNDINGS:
        raise SlotwiseError(f"round takes {', '.join(_ROUNDINGS)}; not {described(method)}.")
    unit, context = Decimal(1).scaleb(-places), Context(prec=4 * MOST_DIGITS)
    return number(type(value)(exact(number(value)).quantize(unit, _ROUNDINGS[method], context)))


def _sum(value: Any, attribute: Any = None, start: Any = 0) -> Any:
    numbers = (number(_at(each, attribute)) for each in entries(value))
    return reduce(partial(calculate, "+"), numbers, number(start))


def _range(first: Any, stop: Any = ..., step: Any = 1, /) -> list[int]:
    found = range(*map(whole_number, [first] if stop is ... else [first, stop, step]))
    if found[MOST_IN_A_RANGE:]:
        raise SlotwiseError(f"the range would be too large: the limit is {MOST_IN_A_RANGE:,} numbers.")
    return list(found)


# Text


def _word(value: Any) -> str:
    """The text of one value. A list or a mapping is written out only by `string` and `tojson`."""
    return text(_only(str, value) if isinstance(value, list | tuple | Mapping) else value)


def _format(value: Any, /, *arguments: Any, **named: Any) -> str:
    """A date takes a pattern of strftime. Text is itself a pattern of printf, as in jinja2."""
    if not (isinstance(value, str) and "%" in value):
        if len(arguments) != 1 or named:
            raise SlotwiseError("format takes one pattern for a date, such as '%Y-%m'.")
        return _strftime(value, *arguments)
    waiting = list(arguments)

    def written(found: re.Match[str]) -> str:
        name, flags, width, precision, letter = found.groups("")
        if found[0] == "%%":
            return "%"
        if not (name in named if name else waiting):
            raise SlotwiseError(f"format has no value for {found[0][:80]}.")
        each = named[name] if name else waiting.pop(0)
        make_room(int(width or 0) + int(precision[1:] or 0) + len(text(each)))
        pattern = f"%{flags}{width}{precision}{letter}"
        if letter == "f" and not isinstance(number(each), float):
            # Python's % would make a float of it, and lose digits.
            align, zeros = ("<", "") if "-" in flags else ("", "0" * ("0" in flags))
            sign = "+" if "+" in flags else " " * (" " in flags)
            return format(exact(each), f"{align}{sign}{zeros}{width}{precision or '.6'}f")
        for letters, convert in (("s", text), ("dioxX", whole_number), ("feEgG", number)):
            if letter and letter in letters:
                return pattern % convert(each)
        raise SlotwiseError(f"format does not know {found[0][:80]}.", "Use %s, %d, %f or %%.")

    result = _PRINTF.sub(written, value)
    if waiting:
        raise SlotwiseError(f"format has no place for {described(waiting[0])}.")
    return result


def _join(value: Any, d: Any = "", attribute: Any = None) -> str:
    parts = [text(_at(each, attribute)) for each in entries(value)]
    make_room(len(parts) * len(between := _word(d)))
    return between.join(parts)


def _replace(value: Any, old: Any, new: Any, count: Any = None) -> str:
    value, old, new = _word(value), _word(old), _word(new)
    times = (
        value.count(old) if count is None or whole_number(count) < 0 else min(int(count), value.count(old))
    )
    make_room(times * len(new))
    return str(value.replace(old, new, times))


def _stripper(strip: Function) -> Function:
    def stripped(value: Any, chars: Any = None) -> Any:
        return strip(_word(value), None if chars is None else "".join(set(_word(chars))))

    return stripped


def _splitter(split: Function) -> Function:
    def parts(value: Any, sep: Any = None, maxsplit: Any = -1) -> Any:
        separator = None if sep is None else _word(sep)
        budget().spend(STEP * _only(str, value).count(separator or " "))
        return split(value, separator, whole_number(maxsplit))

    return parts


def _zfill(value: Any, width: Any) -> str:
    make_room(max(whole_number(width), 0))
    return _word(value).zfill(int(width))


def _texts(value: Any) -> tuple[str, ...]:
    return tuple(map(text, value if isinstance(value, list | tuple) else [value]))


def _urlencode(value: Any) -> str:
    if isinstance(value, Mapping):
        return urlencode({text(name): text(each) for name, each in value.items()})
    return quote(_word(value))


# Lists


def _at(value: Any, attribute: Any) -> Any:
    """The field on a path such as `rows.0.name`, or with no path the value itself."""
    if not isinstance(attribute, str):
        return value if attribute is None else field(value, attribute)
    budget().spend(len(attribute))
    for step in attribute.split("."):
        value = field(value, int(step) if step.isdecimal() else step)
    return value


def _end(value: Any, position: int) -> Any:
    found = entries(value)
    return found[position] if found else Absent("the list is empty")


def _length(value: Any) -> int:
    return len(value if isinstance(value, str | bytes) else entries(value))


def _map(value: Any, /, *arguments: Any, **keywords: Any) -> list[Any]:
    if arguments:
        find("filter", name := text(arguments[0]), len(arguments), keywords)
        return [call("filter", name, each, *arguments[1:], **keywords) for each in sequence(value)]
    if keywords.keys() - {"default"} != {"attribute"}:
        raise SlotwiseError("map takes a filter's name, or attribute='FIELD'.")
    found = [_at(each, not_null(keywords["attribute"])) for each in entries(value)]
    return [_default(each, keywords["default"]) for each in found] if "default" in keywords else found


def _selected(wanted: bool, value: Any, attribute: Any, test: tuple[Any, ...]) -> list[Any]:
    passes: Function = truth
    if test:
        find("test", name := text(test[0]), len(test), ())
        passes = partial(call, "test", name)
    return [each for each in sequence(value) if passes(_at(each, attribute), *test[1:]) == wanted]


def _keys(found: list[Any], case_sensitive: Any, attribute: Any) -> list[Any]:
    """What entries are ordered or matched by. As in jinja2, that ignores the case of letters unless told not to."""
    keys = [present(_at(each, attribute)) for each in found]
    if truth(case_sensitive):
        return keys
    # The T and the Z of a timestamp must stay capitals.
    return [key.lower() if isinstance(key, str) and not _TIME.match(key) else key for key in keys]


def _sort(value: Any, reverse: Any = False, case_sensitive: Any = False, attribute: Any = None) -> list[Any]:
    found, attributes = entries(value), attribute.split(",") if isinstance(attribute, str) else [attribute]
    budget().spend(len(found) * len(attributes) * STEP)
    keys = list(zip(*(sort_keys(_keys(found, case_sensitive, each)) for each in attributes), strict=True))
    return [found[i] for i in sorted(range(len(found)), key=keys.__getitem__, reverse=truth(reverse))]


def _extreme(choose: Function) -> Function:
    def extreme(value: Any, case_sensitive: Any = False, attribute: Any = None) -> Any:
        keys = sort_keys(_keys(found := entries(value), case_sensitive, attribute))
        return (
            found[choose(range(len(found)), key=keys.__getitem__)] if found else Absent("the list is empty")
        )

    return extreme


def _alike(value: Any, case_sensitive: Any, attribute: Any) -> list[list[Any]]:
    """The entries in groups whose keys are equal, in the order of each group's first entry."""
    found = entries(value)
    groups: dict[Any, list[Any]] = {}
    nested: list[Any] = []
    for key, each in zip(of_one_kind(_keys(found, case_sensitive, attribute)), found, strict=True):
        if isinstance(key, list | tuple | Mapping):
            # These cannot be hashed, so each is known by its position among those seen so far.
            position = next((i for i, seen in enumerate(nested) if equal(seen, key)), len(nested))
            nested[position : position + 1] = [key]
            key = position
        groups.setdefault(hashable(key), []).append(each)
    return list(groups.values())


def _unique(value: Any, case_sensitive: Any = False, attribute: Any = None) -> list[Any]:
    return [group[0] for group in _alike(value, case_sensitive, attribute)]


def _groupby(value: Any, attribute: Any, *, case_sensitive: Any = False) -> list[Any]:
    groups = [
        Group(_at(some[0], attribute), some) for some in _alike(value, case_sensitive, not_null(attribute))
    ]
    return _sort(groups, case_sensitive=case_sensitive, attribute="grouper")


def _batch(value: Any, linecount: Any) -> list[Any]:
    if (size := whole_number(linecount)) < 1:
        raise SlotwiseError("a batch needs at least one entry.")
    found = entries(value)
    return [found[start : start + size] for start in range(0, len(found), size)]


# Dates


def _moment(value: Any) -> Any:
    return dates.as_moment(not_null(value))


def _strftime(value: Any, pattern: Any) -> str:
    if len(pattern := _only(str, pattern)) > 1000:
        raise too_large()
    return dates.written(_moment(value), pattern)


def _shift(value: Any, /, by: Any = "", **units: Any) -> Any:
    return dates.shift(_moment(value), _only(str, by), **{name: whole_number(n) for name, n in units.items()})


def _replace_in(value: Any, /, *arguments: Any, **parts: Any) -> Any:
    """The method `replace`, which text and dates both have."""
    if not isinstance(value, date):
        return call("filter", "replace", _only(str, value), *arguments, **parts)
    if arguments or any(isinstance(field(value, name), Absent) for name in parts):
        raise SlotwiseError("replace takes the parts of a date by name, as in replace(day=1).")
    return value.replace(**{name: whole_number(each) for name, each in parts.items()})


FILTERS: dict[str, Function] = {
    "int": lambda value: int(_decimal(value)),
    "float": lambda value: number(float(_decimal(value))),
    "decimal": _decimal,
    "bool": _bool,
    "string": text,
    "default": _default,
    "d": _default,
    "tojson": lambda value: json.dumps(plain(complete(value)), ensure_ascii=False),
    "from_json": _from_json,
    "pick": _pick,
    "abs": lambda value: value.copy_abs() if isinstance(number(value), Decimal) else abs(value),
    "round": _round,
    "sum": _sum,
    "lower": lambda value: _word(value).lower(),
    "upper": lambda value: _word(value).upper(),
    "capitalize": lambda value: _word(value).capitalize(),
    "title": lambda value: do_title(_word(value)),
    "trim": _stripper(str.strip),
    "replace": _replace,
    "format": _format,
    "join": _join,
    "urlencode": _urlencode,
    "length": _length,
    "count": _length,
    "first": lambda value: _end(value, 0),
    "last": lambda value: _end(value, -1),
    "list": entries,
    "items": lambda value: [list(pair) for pair in complete(_only(Mapping, value)).items()],
    "reverse": lambda value: value[::-1] if isinstance(value, str) else entries(value)[::-1],
    "map": _map,
    "select": lambda value, *test: _selected(True, value, None, test),
    "reject": lambda value, *test: _selected(False, value, None, test),
    "selectattr": lambda value, attribute, *test: _selected(True, value, not_null(attribute), test),
    "rejectattr": lambda value, attribute, *test: _selected(False, value, not_null(attribute), test),
    "sort": _sort,
    "min": _extreme(min),
    "max": _extreme(max),
    "unique": _unique,
    "groupby": _groupby,
    "batch": _batch,
    "strftime": _strftime,
    "shift": _shift,
    "start_of": lambda value, unit: dates.start_of(_moment(value), _only(str, unit)),
    "to_date": lambda value: dates.to_date(_moment(value)),
    "in_zone": lambda value, zone: dates.in_zone(_moment(value), _only(str, zone)),
    "epoch": lambda value, zone="": dates.epoch(_moment(value), _only(str, zone)),
}

_OTHER_NAMES = {"eq": "==", "equalto": "==", "ne": "!=", "lt": "<", "lessthan": "<", "le": "<="}
_OTHER_NAMES |= {"gt": ">", "greaterthan": ">", "ge": ">="}

TESTS: dict[str, Function] = {
    "defined": lambda value: not isinstance(value, Absent),
    "undefined": lambda value: isinstance(value, Absent),
    "none": is_null,
    "true": lambda value: equal(value, True),
    "false": lambda value: equal(value, False),
    "boolean": lambda value: isinstance(value, bool),
    "string": lambda value: isinstance(value, str),
    "number": is_number,
    "integer": lambda value: type(value) is int,
    "float": lambda value: isinstance(value, float),
    "mapping": lambda value: isinstance(value, Mapping),
    "sequence": lambda value: isinstance(value, str | list | tuple | Mapping),
    "odd": lambda value: whole_number(value) % 2 == 1,
    "even": lambda value: whole_number(value) % 2 == 0,
    "divisibleby": lambda value, num: calculate("%", number(value), number(num)) == 0,
}
TESTS |= COMPARISONS | {name: COMPARISONS[sign] for name, sign in _OTHER_NAMES.items()}

METHODS: dict[str, Function] = {
    "startswith": lambda value, start: _only(str, value).startswith(_texts(start)),
    "endswith": lambda value, end: _only(str, value).endswith(_texts(end)),
    "removeprefix": lambda value, start: _only(str, value).removeprefix(_word(start)),
    "removesuffix": lambda value, end: _only(str, value).removesuffix(_word(end)),
    "title": lambda value: _only(str, value).title(),
    "join": lambda value, parts: _join(parts, _only(str, value)),
    "replace": _replace_in,
    "zfill": _zfill,
    "strip": _stripper(str.strip),
    "lstrip": _stripper(str.lstrip),
    "rstrip": _stripper(str.rstrip),
    "split": _splitter(str.split),
    "rsplit": _splitter(str.rsplit),
    "date": FILTERS["to_date"],
    "isoformat": lambda value: _only((date, time), value).isoformat(),
    "weekday": lambda value: _moment(value).weekday(),
    "isoweekday": lambda value: _moment(value).isoweekday(),
    "timestamp": lambda value: dates.epoch(_moment(value)) + _moment(value).microsecond / 1e6,
    "total_seconds": lambda value: _only(timedelta, value).total_seconds(),
}
METHODS |= {name: FILTERS[name] for name in ("lower", "upper", "capitalize", "strftime")}

FUNCTIONS: dict[str, Function] = {
    "dict": lambda start=..., /, **fields: {**({} if start is ... else _only(Mapping, start)), **fields},
    "range": _range,
}

BY_KIND = {"filter": FILTERS, "test": TESTS, "method": METHODS, "function": FUNCTIONS}
