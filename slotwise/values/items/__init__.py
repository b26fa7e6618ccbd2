"""The items of a fan-out, from a list or from a file: JSON, CSV, a workbook, or a table that a SQL client printed."""

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from slotwise.common.errors import SlotwiseError
from slotwise.common.files import UTF_8, decode, file_error, reading
from slotwise.common.workbook import is_workbook
from slotwise.values.items.csv_file import csv_table
from slotwise.values.items.item import Item
from slotwise.values.items.json_file import json_items
from slotwise.values.items.printed import printed_table
from slotwise.values.items.table import table_items
from slotwise.values.items.workbook import workbook_table

__all__ = ["Item", "load_items"]

MOST_BYTES = 64 * 2**20
MOST_ITEMS = 100_000


def load_items(items: Sequence[Mapping[str, Any]] | str | Path, encoding: str = UTF_8) -> list[Item]:
    if isinstance(items, str | Path):
        found: Iterable[Item] = _read(Path(items).expanduser(), encoding)
    else:
        found = (Item(values, f"item {number}") for number, values in enumerate(items, 1))
    loaded = list(islice(found, MOST_ITEMS + 1))
    if len(loaded) > MOST_ITEMS:
        raise SlotwiseError(
            f"{loaded[-1].place}: there are more than {MOST_ITEMS:,} items.", "Split the work."
        )
    return loaded


def _read(path: Path, encoding: str) -> Iterator[Item]:
    with reading(path, MOST_BYTES) as data:
        if is_workbook(data):
            return table_items(workbook_table(data, path, MOST_BYTES), path)
        text = io.StringIO(decode(data, encoding), newline=None).read()
    if not text.strip():
        raise file_error(
            path, 1, "the file is empty", "Export it again. If there really are no items, write []."
        )
    if text.lstrip()[0] in "[{" or path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        return json_items(text, path)
    return table_items(printed_table(text, path) or csv_table(text, path), path)
