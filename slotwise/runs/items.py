"""Reading an items file: a JSON list, JSON Lines or CSV."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from slotwise.common.errors import SlotwiseError
from slotwise.common.files import read_text
from slotwise.common.text import count

MOST_BYTES = 64 * 2**20
MOST_ITEMS = 100_000
TOP_ROWS = 20
SEPARATORS = ",;\t|"
_NAME = re.compile(r"[^\W\d][\w.-]*")
_TOTAL = re.compile(r"(Grand |Sub ?)?(Total|TOTAL|Sum|SUM):?")
_FIGURE = re.compile(r"[-\d.,\s]*")
_SPACE = re.compile(r"\s*")

Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Item:
    values: Mapping[str, Any]
    # FILE:LINE, or the position in a list.
    place: str
    # The names of empty CSV cells, which give way to a shared parameter.
    blank: frozenset[str] = frozenset()


def load_items(items: Sequence[Mapping[str, Any]] | str | Path) -> list[Item]:
    if isinstance(items, str | Path):
        found: Iterable[Item] = _read(Path(items).expanduser())
    else:
        found = (Item(values, f"item {number}") for number, values in enumerate(items, 1))
    loaded = list(islice(found, MOST_ITEMS + 1))
    if len(loaded) > MOST_ITEMS:
        raise SlotwiseError(
            f"{loaded[-1].place}: there are more than {MOST_ITEMS:,} items.", "Split the work."
        )
    return loaded


def _read(path: Path) -> Iterator[Item]:
    text = read_text(path, MOST_BYTES)
    if not text.strip():
        raise SlotwiseError(f"{path}:1: the file is empty.", "Write [] for no items.")
    is_json = text.lstrip()[0] in "[{" or path.suffix.lower() in (".json", ".jsonl", ".ndjson")
    return _json_items(text, path) if is_json else _csv_items(text, path)


def _json_items(text: str, path: Path) -> Iterator[Item]:
    """Objects one after another, or inside one list. They are decoded one by one, to learn their lines."""
    decoder = json.JSONDecoder(object_pairs_hook=_unique, parse_constant=_not_a_number)

    def skip(position: int) -> int:
        return _SPACE.match(text, position).end()  # type: ignore[union-attr]

    at = skip(0)
    line, counted = 1, 0
    in_list = text[at] == "["
    at = skip(at + in_list)
    try:
        while not (text.startswith("]", at) if in_list else at == len(text)):
            line, counted = line + text.count("\n", counted, at), at
            values, at = decoder.raw_decode(text, at)
            if not isinstance(values, dict):
                raise ValueError('an item must be an object, such as {"table": "orders"}')
            yield Item(values, f"{path}:{line}")
            at = skip(at)
            if in_list and not text.startswith("]", at):
                if not text.startswith(",", at):
                    raise json.JSONDecodeError("Expecting ',' or ']'", text, at)
                at = skip(at + 1)
        if in_list and skip(at + 1) < len(text):
            raise json.JSONDecodeError("Text follows the list", text, skip(at + 1))
    except json.JSONDecodeError as error:
        raise SlotwiseError(f"{path}:{error.lineno}: this is not valid JSON: {error.msg}.") from None
    except RecursionError:
        raise SlotwiseError(f"{path}:{line}: the item is nested too deeply.") from None
    except ValueError as error:
        raise SlotwiseError(f"{path}:{line}: {error}.") from None


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(values := dict(pairs)) < len(pairs):
        raise ValueError(
            f"the name {Counter(name for name, _ in pairs).most_common(1)[0][0]!r} is given twice"
        )
    return values


def _not_a_number(word: str) -> None:
    raise ValueError(f"{word} is not a JSON value")


def _csv_items(text: str, path: Path) -> Iterator[Item]:
    separator, start, header = _header(text, path)
    while not header[-1]:
        header.pop()
    if "" in header or len({name.casefold() for name in header}) < len(header):
        raise SlotwiseError(
            f"{path}:{start}: every column needs a name of its own, but the header is {header}."
        )
    for line, cells in _rows(text, separator, path):
        if line <= start:
            continue
        if len(cells) < len(header) or any(cells[len(header) :]):
            raise SlotwiseError(
                f"{path}:{line}: the row has {count(len(cells), 'field')}, "
                f"but the header on line {start} has {len(header)}.",
                f"Put a value that holds {separator!r} in double quotes, and leave no note below the items.",
            )
        if (
            _TOTAL.fullmatch(cells[0])
            and all(_FIGURE.fullmatch(cell) for cell in cells[1:])
            and any(cells[1:])
        ):
            raise SlotwiseError(
                f"{path}:{line}: this looks like a spreadsheet's total, which would start a run of its own.",
                "Remove the row. If it is an item, write the items as JSON.",
            )
        values = dict(zip(header, cells, strict=False))
        yield Item(values, f"{path}:{line}", frozenset(name for name in header if not values[name]))


def _header(text: str, path: Path) -> tuple[str, int, list[str]]:
    """The separator, and the first row that reads as parameter names. Rows above it are titles."""
    tables = {mark: list(islice(_rows(text, mark, path, strict=False), TOP_ROWS)) for mark in SEPARATORS}
    named = [(line, mark, cells) for mark, rows in tables.items() for line, cells in rows if _names(cells)]
    if not named:
        raise SlotwiseError(
            f"{path}:1: no header names the parameters.", "Begin with a row such as: schema,table"
        )
    # One word above several columns is a title. If it was the header after all, some row will not fit.
    line, mark, cells = min(named, key=lambda row: (_width(row[2]) == 1, row[0], -len(row[2])))
    above = [title for number, title in tables[mark] if number < line and not title[0].startswith("sep=")]
    if above and (tables[mark][-1][0] == line or max(map(_width, above)) >= _width(cells)):
        raise SlotwiseError(
            f"{path}:{line}: either this line or one above it could be the header.",
            "Remove any title, and use only letters, digits, '_', '-' and '.' in the parameters' names.",
        )
    return mark, line, cells


def _names(cells: list[str]) -> bool:
    # A lone phrase is a title; among several names, one may have a space in it.
    several = _width(cells) > 1
    return all(_NAME.fullmatch(cell.replace(" ", "") if several else cell) for cell in cells if cell)


def _width(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _rows(text: str, separator: str, path: Path, strict: bool = True) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise SlotwiseError(
                f"{path}:{line}: this is not valid CSV: {error}.", "Check the quotes."
            ) from None
