"""A command's result, as a table, CSV or JSON. Rows stream; none of the three holds them all."""

import json
import math
import re
import sys
from collections.abc import Iterable, Sequence
from decimal import Decimal
from itertools import chain, islice
from typing import Literal, TextIO

from slotwise.common.text import cell, printable

Format = Literal["table", "csv", "json"]
Rows = Iterable[Sequence[object]]

_ROWS_THAT_SET_WIDTHS = 1000
_NEEDS_QUOTES = re.compile(r'^$|^\s|\s$|[",\r\n]')


def write_rows(columns: Sequence[str], rows: Rows, format: Format, stream: TextIO | None = None) -> None:
    writers = {"table": _write_table, "csv": _write_csv, "json": _write_json}
    writers[format](columns, rows, stream or sys.stdout)


def _write_csv(columns: Sequence[str], rows: Rows, stream: TextIO) -> None:
    """As in PostgreSQL's CSV, NULL is an empty field and empty text is "". Python's writer cannot tell them apart."""
    is_terminal = stream.isatty()

    def field(value: object) -> str:
        if value is None or isinstance(value, int | float):
            return "" if value is None else str(value)
        text = cell(value) if isinstance(value, str) else str(value)
        text = printable(text) if is_terminal else text
        return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text

    # A reader would skip an empty line.
    stream.writelines((",".join(map(field, row)) or '""') + "\n" for row in chain([columns], rows))


def _write_json(columns: Sequence[str], rows: Rows, stream: TextIO) -> None:
    names = [json.dumps(name) for name in columns]
    separator = "\n"
    stream.write("[")
    for row in rows:
        fields = ", ".join(f"{name}: {json_text(value)}" for name, value in zip(names, row, strict=True))
        stream.write(f"{separator}  {{{fields}}}")
        separator = ",\n"
    stream.write("\n]\n")


def json_text(value: object, ensure_ascii: bool = True) -> str:
    """Unlike `json.dumps`, it keeps all the digits of a decimal, and writes NaN and infinity as strings."""
    if isinstance(value, Decimal | float):
        is_finite = value.is_finite() if isinstance(value, Decimal) else math.isfinite(value)
        return str(value) if is_finite else json.dumps(str(value))
    if isinstance(value, list | tuple):
        return f"[{', '.join(json_text(each, ensure_ascii) for each in value)}]"
    if isinstance(value, dict):
        pairs = (f"{json_text(str(k), ensure_ascii)}: {json_text(v, ensure_ascii)}" for k, v in value.items())
        return f"{{{', '.join(pairs)}}}"
    return json.dumps(value, default=str, ensure_ascii=ensure_ascii)


def _write_table(columns: Sequence[str], rows: Rows, stream: TextIO) -> None:
    rows = iter(rows)
    head = list(islice(rows, _ROWS_THAT_SET_WIDTHS))
    places = range(len(columns))
    widths = [max(len(_shown(row[i])) for row in [columns, *head]) for i in places]
    numeric = [any(isinstance(row[i], int | float | Decimal) for row in head) for i in places]
    for row in chain([columns, ["-" * width for width in widths]], head, rows):
        cells = ((str.rjust if numeric[i] else str.ljust)(_shown(row[i]), widths[i]) for i in places)
        stream.write("  ".join(cells).rstrip() + "\n")


def _shown(value: object) -> str:
    return "" if value is None else printable(value).replace("\n", " ")
