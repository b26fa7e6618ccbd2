"""A command's result, as a table, CSV or JSON. Rows stream; none of the three holds them all."""

import csv
import json
import math
import sys
from collections.abc import Iterable, Sequence
from decimal import Decimal
from itertools import chain, islice
from typing import Literal, TextIO

from slotwise.common.text import cell, printable

Format = Literal["table", "csv", "json"]
Rows = Iterable[Sequence[object]]

_ROWS_THAT_SET_WIDTHS = 1000


def write_rows(columns: Sequence[str], rows: Rows, format: Format, stream: TextIO | None = None) -> None:
    writers = {"table": _write_table, "csv": _write_csv, "json": _write_json}
    writers[format](columns, rows, stream or sys.stdout)


def _write_csv(columns: Sequence[str], rows: Rows, stream: TextIO) -> None:
    safe = (lambda text: printable(cell(text))) if stream.isatty() else cell
    csv.writer(stream, lineterminator="\n").writerows(
        [safe(value) if isinstance(value, str) else value for value in row] for row in chain([columns], rows)
    )


def _write_json(columns: Sequence[str], rows: Rows, stream: TextIO) -> None:
    names = [json.dumps(name) for name in columns]
    separator = "\n"
    stream.write("[")
    for row in rows:
        fields = ", ".join(f"{name}: {_json(value)}" for name, value in zip(names, row, strict=True))
        stream.write(f"{separator}  {{{fields}}}")
        separator = ",\n"
    stream.write("\n]\n")


def _json(value: object) -> str:
    if isinstance(value, Decimal | float):
        # A decimal keeps all its digits, and JSON has no spelling for NaN or infinity.
        return str(value) if math.isfinite(value) else json.dumps(str(value))
    return json.dumps(value, default=str)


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
