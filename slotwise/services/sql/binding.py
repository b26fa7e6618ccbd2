"""Finding a statement's `:name` markers, and spelling them as a driver wants. Values never enter the text."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from slotwise.services.sql.splitting import QUOTED, Word

# After a name or a bracket, a colon is a JSON path, a slice, a label or half of a cast.
_MARKER = re.compile(r"(?<![\w)\]}'\"`:]):([^\W\d]\w*)")
_NUMBER = re.compile(r"-?\d{1,18}(\.\d{1,18})?")
_ARITHMETIC = {"+", "-", "*", "/", "%"}
# PEP 249's styles, and DuckDB's.
_SPELLINGS = {
    "qmark": "?",
    "format": "%s",
    "numeric": ":{place}",
    "numeric_dollar": "${place}",
    "named": ":{name}",
    "pyformat": "%({name})s",
}


@dataclass(frozen=True)
class Marker:
    # In lower case.
    name: str
    start: int
    end: int
    # It may also be a block's own variable or a slice, so it is left alone unless a value is given.
    optional: bool
    # It stands where only a number can: after LIMIT, or in arithmetic.
    numeric: bool


def markers(script: str, words: Sequence[Word]) -> Iterator[Marker]:
    """Their positions count from the statement's start."""
    keys = ["", *(word.key for word in words), "", ""]
    in_block, origin = ";" in keys, words[0].start
    for place, word in enumerate(words, 1):
        if word.key != QUOTED and (found := _MARKER.match(script, word.end - 1)):
            before, after = keys[place - 1], keys[place + 2]
            numeric = after != "::" and bool({before, after} & _ARITHMETIC or before in ("LIMIT", "OFFSET"))
            optional = in_block or before == "["
            yield Marker(found[1].lower(), found.start() - origin, found.end() - origin, optional, numeric)


def bind(
    text: str, found: Sequence[Marker], values: Mapping[str, Any], style: str, numbers: bool = False
) -> tuple[str, Any]:
    """The text for a driver of that `paramstyle`, and a dict or tuple of values, which is None if empty.

    With `numbers`, text in a number's place is bound as a number, for engines that do not convert it there.
    """
    given = [marker for marker in found if marker.name in values]
    if not given:
        return text, None
    percent = "%%" if style.endswith("format") else "%"
    pieces, bound, position = [], [], 0
    for place, marker in enumerate(given, 1):
        name, value = marker.name, values[marker.name]
        if isinstance(value, dict | list):
            value = json.dumps(value, default=str)
        elif numbers and marker.numeric and isinstance(value, str) and _NUMBER.fullmatch(value):
            name, value = f"{name}__number", Decimal(value) if "." in value else int(value)
        pieces += [
            text[position : marker.start].replace("%", percent),
            _SPELLINGS[style].format(name=name, place=place),
        ]
        bound.append((name, value))
        position = marker.end
    pieces.append(text[position:].replace("%", percent))
    by_name = "{name}" in _SPELLINGS[style]
    return "".join(pieces), dict(bound) if by_name else tuple(value for _, value in bound)
