"""Turning the rows of a CSV file or a printed table into items, and telling them from lines that are no items."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from slotwise.common.files import FileError, file_error
from slotwise.common.text import count
from slotwise.values.items import client_lines
from slotwise.values.items.item import Item

# The header must be among this many lines that are not blank.
TOP_ROWS = 20
EXPORT = "Export the rows as CSV or JSON, as `slotwise sql` does with --format csv."
QUOTE = "Remove the line. If it is an item, put it in double quotes, or write the items as JSON."
_NAME = re.compile(r"[^\W\d][\w.-]*")
_TOTAL = re.compile(r"(Grand |Sub ?)?(Total|TOTAL|Sum|SUM):?")
_FIGURE = re.compile(r"[-\d.,\s]*")


@dataclass(frozen=True)
class Row:
    line: int
    # The line as it was written, with its quotes, less the space and the borders around it.
    text: str
    cells: list[str]


@dataclass(frozen=True)
class Table:
    above: Sequence[Row]
    header: Row
    below: Iterator[Row]
    # A SQL client printed it for people to read, so it has no quotes.
    printed: bool = False


def are_names(cells: Sequence[str]) -> bool:
    """Whether the cells could be a header. A lone phrase is a title; among several names, one may have a space."""
    several = filled(cells) > 1
    return any(cells) and all(_NAME.fullmatch(c.replace(" ", "") if several else c) for c in cells if c)


def filled(cells: Sequence[str]) -> int:
    return sum(map(bool, cells))


def table_items(table: Table, path: Path) -> Iterator[Item]:
    for row in table.above:
        if fault := client_lines.fault(row.text):
            raise file_error(path, row.line, fault, EXPORT)
    body = _Body(table, path)
    for row in table.below:
        if body.is_item(row):
            values = dict(zip(body.names, row.cells, strict=False))
            yield Item(values, f"{path}:{row.line}", frozenset(name for name in values if not values[name]))


class _Body:
    """The lines below the header. They may hold several results, each with the same header and its own footer."""

    def __init__(self, table: Table, path: Path) -> None:
        self._header, self._printed, self._path = table.header, table.printed, path
        self.names = list(table.header.cells)
        while not self.names[-1]:
            self.names.pop()
        self._folded = {name.casefold() for name in self.names}
        if "" in self.names or len(self._folded) < len(self.names):
            cause = f"every column needs a name of its own, but the header is {self.names}"
            raise file_error(path, table.header.line, cause)
        # The items since the latest header or footer, and the line of the footer if one has come.
        self._items, self._footer = 0, 0

    def is_item(self, row: Row) -> bool:
        """False for a line to skip. Raises for one that is no item, or that may or may not be one."""
        fits = len(row.cells) >= len(self.names) and not any(row.cells[len(self.names) :])
        if self._repeats_header(row) or self._is_client_line(row, fits):
            return False
        if self._footer:
            cause = f"the rows ended with the footer on line {self._footer}, but more text follows"
            raise self._error(row, cause, "Keep one result in the file, or several with the same header.")
        if not fits:
            fields, width = count(len(row.cells), "field"), len(self.names)
            raise self._error(
                row,
                f"the row has {fields}, but the header on line {self._header.line} has {width}",
                "Put a value that holds the separator in double quotes, and leave no note below the items.",
            )
        first, *others = row.cells
        if _TOTAL.fullmatch(first) and any(others) and all(map(_FIGURE.fullmatch, others)):
            cause = "this looks like a spreadsheet's total, which would start a run of its own"
            raise self._error(row, cause, "Remove the row. If it is an item, write the items as JSON.")
        self._items += 1
        return True

    def _repeats_header(self, row: Row) -> bool:
        # Each of several files that were joined may have begun with a byte order mark.
        cells = [cell.lstrip("\ufeff") for cell in row.cells if cell]
        if len(cells) != len(self.names) or {cell.casefold() for cell in cells} != self._folded:
            return False
        if not self._printed and '"' in row.text and '"' not in self._header.text:
            return False
        if len(cells) == 1 and not self._footer:
            if cells != self.names:
                return False
            if not self._printed:
                raise self._error(row, "this may be an item, or the header again")
        if cells != self.names:
            cause = f"this header has the names of line {self._header.line} in another order or letter case"
            raise self._error(row, cause, "Give every part of the file the same header.")
        if self._footer:
            self._items = self._footer = 0
        return True

    def _is_client_line(self, row: Row, fits: bool) -> bool:
        # A short run of dashes often stands for a missing value.
        is_rule = client_lines.is_rule(row.text) and (len(row.text) > 2 or len(self.names) > 1)
        if fault := client_lines.fault(row.text):
            raise self._error(row, fault, EXPORT)
        stated = None if fits and filled(row.cells) > 1 else client_lines.row_count(row.text)
        if stated is not None:
            if stated != self._items:
                raise self._error(
                    row,
                    f"this footer counts {count(stated, 'row')}, but the lines above it give {self._items:,}",
                    f"A row may be missing, empty or spread over several lines. {EXPORT}",
                )
            self._footer = row.line
            return True
        if not is_rule and not client_lines.is_message(row.text):
            return False
        if fits and not self._footer and not (is_rule and len(self.names) > 1):
            raise self._error(row, f"{row.text[:100]!r} may be an item, or a line that a tool has added")
        return True

    def _error(self, row: Row, cause: str, remedy: str = "") -> FileError:
        return file_error(self._path, row.line, cause, remedy or (EXPORT if self._printed else QUOTE))
