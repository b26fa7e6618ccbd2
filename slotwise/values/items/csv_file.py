"""Finding the separator and the header of a CSV file, and splitting its rows."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

from slotwise.common.files import file_error
from slotwise.common.text import from_cell
from slotwise.values.items import client_lines
from slotwise.values.items.table import EXPORT, TOP_ROWS, Row, Table, are_names, filled

SEPARATORS = ",;\t|"
# psql prints these after the statements of the same name, and each could also name a column.
COMMAND_TAGS = ("SET", "BEGIN")
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')


def csv_table(text: str, path: Path) -> Table:
    tops = {mark: list(islice(_rows(text, mark, path, strict=False), TOP_ROWS)) for mark in SEPARATORS}
    mark, above, header = find_header(tops, path)
    return Table(above, header, (row for row in _rows(text, mark, path) if row.line > header.line))


def find_header(tops: Mapping[str, Sequence[Row]], path: Path) -> tuple[str, list[Row], Row]:
    """The separator, the titles and the header, from the first rows as each separator splits them.

    The header is the first row that reads as parameter names.
    """
    for row in tops[","][:1]:
        if fault := client_lines.fault(row.text):
            raise file_error(path, row.line, fault, EXPORT)
    named = [(mark, row) for mark, rows in tops.items() for row in rows if _could_be_header(row)]
    if not named:
        raise file_error(path, 1, "no header names the parameters", "Begin with a row such as: schema,table")
    # One word above several columns is a title. If it was the header after all, some row will not fit.
    mark, header = min(named, key=lambda each: _rank(each[1]))
    above = [row for row in tops[mark] if row.line < header.line]
    titles = [row.cells for row in above if not _is_added_by_a_tool(row)]
    if titles and (tops[mark][-1] is header or max(map(filled, titles)) >= filled(header.cells)):
        raise file_error(
            path,
            header.line,
            "either this line or one above it could be the header",
            "Remove any title, and use only letters, digits, '_', '-' and '.' in the parameters' names.",
        )
    if header.text in COMMAND_TAGS:
        cause = f"{header.text} may be the header, or psql's answer to a statement"
        raise file_error(path, header.line, cause, "Run psql with --quiet, or put the name in double quotes.")
    return mark, above, header


def _could_be_header(row: Row) -> bool:
    return are_names(row.cells) and not _is_added_by_a_tool(row)


def _rank(row: Row) -> tuple[bool, int, int]:
    return filled(row.cells) == 1, row.line, -len(row.cells)


def _is_added_by_a_tool(row: Row) -> bool:
    return row.text.startswith("sep=") or client_lines.is_message(row.text)


def _rows(text: str, separator: str, path: Path, strict: bool = True) -> Iterator[Row]:
    """The rows that are not blank."""
    lines: list[str] = []

    def remembered() -> Iterator[str]:
        for line in io.StringIO(text):
            lines.append(line)
            yield line

    reader = csv.reader(remembered(), delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                written = "".join(lines).strip().rstrip(separator)
                yield Row(line, written, _values(cells, written))
            lines.clear()
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise file_error(path, line, f"this is not valid CSV: {error}", "Check the quotes.") from None


def _values(cells: list[str], written: str) -> list[str]:
    """Spaces around a value are dropped, unless they are inside its quotes."""
    quoted = set(_QUOTED.findall(written))
    return [from_cell(cell if cell.replace('"', '""') in quoted else cell.strip()) for cell in cells]
