"""The expression that a trigger gives a parameter, as slotwise's. It reads the trigger's times or its blob's path."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from slotwise.importers.adf.definition import Obstacle
from slotwise.importers.adf.literals import literal
from slotwise.importers.adf.references import TEXT, as_expression, unquoted

_TOKEN = re.compile(rf"{TEXT}|-?\d+|trigger(?:Outputs|Body)?\(\)[\w.?]+|\w+|\S", re.I)
_PLAIN, _ROUND_TRIP = "%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%dT%H:%M:%S.0000000Z"
_STANDARD = {"o": _ROUND_TRIP, "O": _ROUND_TRIP, "s": "%Y-%m-%dT%H:%M:%S"}
_CUSTOM = {"yyyy": "%Y", "yy": "%y", "MM": "%m", "dd": "%d", "HH": "%H", "hh": "%I", "mm": "%M", "ss": "%S"}
_CUSTOM |= {"K": "Z", **{"f" * digits: "0" * digits for digits in range(1, 8)}}
_UNITS = ("days", "hours", "minutes", "seconds")


class _Time(NamedTuple):
    """An expression for a time in UTC, and the pattern by which the factory writes it as text."""

    expression: str
    pattern: str


class _Text(NamedTuple):
    expression: str


_Value = _Time | _Text | str | int


def time_expression(value: object, times: Mapping[str, str]) -> str | None:
    """None for a constant. `times` has an expression for each value of the trigger."""
    value = value.get("value") if isinstance(value, dict) and value.get("type") == "Expression" else value
    if not (isinstance(value, str) and re.search("^@[^@]|@\\{", value)):
        return None
    tokens = _TOKEN.findall(as_expression(value))
    try:
        text = _text(_read(tokens, times))
        if not tokens:
            return text
    except (LookupError, ValueError):
        pass
    raise Obstacle(f"it gives a parameter the expression {value[:80]}")


def _read(tokens: list[str], times: Mapping[str, str]) -> _Value:
    token = tokens.pop(0)
    if token.startswith("'"):
        return unquoted(token)
    if token.lstrip("-").isdecimal():
        return int(token)
    if "()" in token:
        path = token.lower().replace("?", "").replace("triggeroutputs()", "trigger().outputs")
        path = path.replace("triggerbody()", "trigger().outputs.body").removeprefix("trigger().")
        return _Text(times[path]) if path.startswith("outputs.body.") else _Time(times[path], _PLAIN)
    arguments = []
    while tokens.pop(0) != ")":
        arguments.append(_read(tokens, times))
    return _call(token.lower(), arguments)


def _call(name: str, arguments: list[_Value]) -> _Value:
    match name, arguments:
        case "concat" | "string", [only]:
            return _Text(_text(only))
        case "concat", _:
            return _Text(" ~ ".join(f"({_text(each)})" for each in arguments))
        case "formatdatetime", [_Time(time, _), *form]:
            return _formatted(time, form)
        case _, [_Time(time, _), int(amount), *form] if name.removeprefix("add") in _UNITS:
            return _formatted(f"{time} | shift({name.removeprefix('add')}={amount})", form)
        case "startofday" | "startofhour" | "startofmonth", [_Time(time, _), *form]:
            return _formatted(f"{time} | start_of('{name.removeprefix('startof')}')", form)
    raise ValueError(name)


def _formatted(time: str, form: list[_Value]) -> _Value:
    match form:
        case []:
            return _Time(time, _ROUND_TRIP)
        case [str(standard)] if len(standard) == 1:
            return _Text(_text(_Time(time, _STANDARD[standard])))
        case [str(custom)]:
            runs = (found[0] for found in re.finditer(r"(.)\1*", custom))
            pattern = "".join(run if run[0] in "-/:_ .TZ0123456789" else _CUSTOM[run] for run in runs)
            return _Text(_text(_Time(time, pattern)))
    raise ValueError(form)


def _text(value: _Value) -> str:
    if isinstance(value, _Time):
        return f"{value.expression} | format({literal(value.pattern)})"
    return value.expression if isinstance(value, _Text) else literal(str(value))
