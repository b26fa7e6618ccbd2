"""Items from a workbook, whose one sheet is read as the CSV file saved from it would be."""

from collections.abc import Iterator
from decimal import Decimal
from itertools import islice
from pathlib import Path

from python_calamine import CalamineSheet

from slotwise.common.files import file_error
from slotwise.common.workbook import cell_with_no_value, visible_sheets
from slotwise.values.items.csv_file import find_header
from slotwise.values.items.table import TOP_ROWS, Row, Table


def workbook_table(data: bytes, path: Path, most_bytes: int) -> Table:
    sheets = [sheet for sheet in visible_sheets(data, most_bytes) if any(_rows(sheet))]
    if not sheets:
        raise file_error(path, None, "the workbook has no visible sheet with anything in it")
    if len(sheets) > 1:
        cause = f"several sheets could hold the items: {', '.join(repr(sheet.name) for sheet in sheets)}"
        raise file_error(path, None, cause, "Put all the items on one sheet, and hide the others.")
    if cell := cell_with_no_value(data):
        cause = f"the cell {cell} holds an error, or a formula that was saved without its result"
        raise file_error(path, None, cause, "Open the workbook, give that cell its value, and save it.")
    _, above, header = find_header({",": list(islice(_rows(sheets[0]), TOP_ROWS))}, path)
    # The table may stand to the right of its title.
    margin = next(place for place, name in enumerate(header.cells) if name)

    def without_margin(row: Row) -> Row:
        if any(row.cells[:margin]):
            raise file_error(
                path, row.line, f"a value has no name above it in the header on row {header.line}"
            )
        return Row(row.line, row.text, row.cells[margin:])

    below = (without_margin(row) for row in _rows(sheets[0]) if row.line > header.line)
    return Table(above, without_margin(header), below)


def _rows(sheet: CalamineSheet) -> Iterator[Row]:
    """The rows that are not blank. A cell that is merged over several rows gives its value to each."""
    if sheet.start is None:
        return
    last_rows = {start: end[0] for start, end in sheet.merged_cell_ranges or ()}
    # For each column, the last row of its latest merged cell, and that cell's text.
    merged: dict[int, tuple[int, str]] = {}
    for row, values in enumerate(sheet.iter_rows()):
        cells = list(map(_text, values))
        is_blank = not any(cells)
        for place, text in enumerate(cells if last_rows else ()):
            if last := last_rows.get((row, sheet.start[1] + place)):
                merged[place] = last, text
            elif place in merged and row <= merged[place][0]:
                cells[place] = merged[place][1]
        if not is_blank:
            yield Row(row + 1, ",".join(cells).strip(","), cells)


def _text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        # A spreadsheet shows 15 digits, so that 0.1 + 0.2 is 0.3.
        return str(int(value)) if value.is_integer() else f"{Decimal(f'{value:.15g}'):f}"
    return str(value).strip()
