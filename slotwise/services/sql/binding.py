"""Finding a statement's `:name` markers, and spelling them as a driver wants. Only a quoted name enters the text."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from sqlglot import Dialect, exp

from slotwise.common.errors import SlotwiseError
from slotwise.services.sql.splitting import QUOTED, Word
from slotwise.values.codec import as_text, plain

# After a name or a bracket, a colon is a JSON path, a slice, a label or half of a cast.
_MARKER = re.compile(r"(?<![\w)\]}'\"`:]):([^\W\d]\w*)")
_NUMBER = re.compile(r"-?\d{1,18}(\.\d{1,18})?")
_ARITHMETIC = {"+", "-", "*", "/", "%"}
# These engines bind a value inside IDENTIFIER() themselves.
_WITH_IDENTIFIER = ("databricks", "snowflake")
_PART_OF_A_NAME = r""""(?:[^"]|"")+"|`(?:[^`]|``)+`|[^."`]+"""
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
    # For a marker that spans a whole `IDENTIFIER(:name)`, the dialect in which its value is quoted as a name.
    quoted_as: str | None = None


def markers(script: str, words: Sequence[Word], dialect: str) -> Iterator[Marker]:
    """Their positions count from the statement's start."""
    keys = ["", *(word.key for word in words), "", ""]
    in_block, origin = ";" in keys, words[0].start
    for place, word in enumerate(words, 1):
        if word.key != QUOTED and (found := _MARKER.match(script, word.end - 1)):
            before, after = keys[place - 1], keys[place + 2]
            is_name = keys[max(place - 2, 0) : place] == ["IDENTIFIER", "("] and after == ")"
            if is_name and dialect not in _WITH_IDENTIFIER:
                start, end = words[place - 3].start - origin, words[place + 1].end - origin
                yield Marker(found[1].lower(), start, end, False, False, dialect)
                continue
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
    # A driver reads %% as % only where it is given values.
    percent = "%%" if style.endswith("format") and any(each.quoted_as is None for each in given) else "%"
    pieces, bound, position = [], [], 0
    for marker in given:
        name, value = marker.name, values[marker.name]
        pieces.append(text[position : marker.start].replace("%", percent))
        position = marker.end
        if marker.quoted_as is not None:
            pieces.append(quoted_name(name, value, marker.quoted_as).replace("%", percent))
            continue
        if isinstance(value, dict | list):
            value = json.dumps(plain(value))
        elif numbers and marker.numeric and isinstance(value, str) and _NUMBER.fullmatch(value):
            name, value = f"{name}__number", Decimal(value) if "." in value else int(value)
        bound.append((name, value))
        pieces.append(_SPELLINGS[style].format(name=name, place=len(bound)))
    pieces.append(text[position:].replace("%", percent))
    by_name = "{name}" in _SPELLINGS[style]
    return "".join(pieces), (dict(bound) if by_name else tuple(value for _, value in bound)) or None


def quoted_name(parameter: str, value: object, dialect: str) -> str:
    """A name such as `sales.Orders` with each part quoted. A part without quotes has the engine's usual letter case."""
    text = "" if value is None else as_text(value)
    if "\0" in text or not re.fullmatch(rf"(?:{_PART_OF_A_NAME})(?:\.(?:{_PART_OF_A_NAME})){{0,3}}", text):
        raise SlotwiseError(
            f"IDENTIFIER(:{parameter}) is given {value!r:.100}, which is not a name.",
            'Write TABLE or SCHEMA.TABLE, with "double quotes" around a part that holds a dot or a quote.',
        )

    def quoted(part: str) -> str:
        if part[0] in '"`':
            part = part[1:-1].replace(part[0] * 2, part[0])
        elif dialect not in ("duckdb", "sqlite", "tsql", "") and part.isidentifier():
            part = Dialect.get_or_raise(dialect).normalize_identifier(exp.Identifier(this=part)).name
        return exp.Identifier(this=part, quoted=True).sql(dialect)

    return ".".join(map(quoted, re.findall(_PART_OF_A_NAME, text)))
