"""Splitting a table that a SQL client printed for people to read. The rule below its header gives it away."""

import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from unicodedata import east_asian_width

from slotwise.common.files import file_error
from slotwise.values.items import client_lines
from slotwise.values.items.csv_file import COMMAND_TAGS, SEPARATORS
from slotwise.values.items.table import EXPORT, TOP_ROWS, Row, Table, are_names

BARS = "|│"
_ANY_SEPARATOR = re.compile(f"[{SEPARATORS}]")
# Spark's show() keeps 20 characters of a value, and DuckDB as many as fit the terminal.
_SHORTENED = re.compile(r".{17}\.\.\.|.*…")

Line = tuple[int, str]


def printed_table(text: str, path: Path) -> Table | None:
    """None if the text is no such table, and so may be CSV."""
    top = list(islice(_lines(text), TOP_ROWS))
    at = next((i for i in range(1, len(top)) if _underlines(top[i][1], top[i - 1][1])), None)
    if at is None:
        return None
    # DuckDB has a line of types between the names and the rule.
    start = at - 2 if at > 1 and top[at - 2][1].startswith("│") else at - 1
    layout = _Layout(top[start][1], top[at][1])
    header, above = layout.row(top[start]), [Row(n, line.strip(), []) for n, line in top[:start]]
    if layout.is_drawn and not are_names(header.cells):
        cause = f"the columns {header.cells} cannot all be the names of parameters"
        raise file_error(path, header.line, cause, "Name each column with AS, in letters, digits and '_'.")
    # A file with a title that is underlined, or with a rule among its rows, is still CSV.
    is_title = layout.is_bare and any(_reads_as_header(line) for _, line in top[at + 1 : at + 2])
    has_header_above = any(_reads_as_header(r.text, 1) and r.text not in COMMAND_TAGS for r in above)
    if not layout.is_drawn and (is_title or has_header_above or not are_names(header.cells)):
        return None
    return Table(above, header, _body(islice(_lines(text), at + 1, None), layout, header, path), printed=True)


class _Layout:
    """How the lines of one table are divided into cells."""

    def __init__(self, header: str, rule: str) -> None:
        self._rule = rule = rule.rstrip()
        self.border = header[0] if header[0] in BARS else ""
        self._separator = self.border or next((mark for mark in "|,;\t" if mark in header), "")
        self._columns = [match.start() for match in re.finditer(r"\S+", rule)]
        self._is_psql = not self.border and header.startswith(" ") and len(self._columns) == 1
        self.is_drawn = bool(self.border) or "-+-" in rule
        self.is_bare = not (self._separator or self._is_psql) and len(self._columns) == 1

    def row(self, numbered: Line) -> Row:
        number, line = numbered
        text = line.strip()
        if self.border and text.startswith(self.border):
            text = text[1:].removesuffix(self.border)
            cells = text.split(self.border)
        elif self._separator:
            cells = line.split(self._separator)
        else:
            cells = self._by_position(line)
        return Row(number, text.strip(), [cell.strip() for cell in cells])

    def is_rule(self, line: str) -> bool:
        """A line that is no rule of this table, such as `| - |`, is a row of values."""
        is_edge = bool(self.border) and not line.startswith(self.border) and client_lines.is_rule(line)
        return is_edge or line.rstrip() == self._rule or ("---" in line and client_lines.is_rule(line))

    def continues(self, line: str) -> bool:
        """Whether psql has marked a value as going on in the next line."""
        return self._is_psql and ("+|" in line or (line.endswith("+") and len(line) == len(self._rule)))

    def _by_position(self, line: str) -> list[str]:
        """The cells under the rule's dashes, or the whole line as one cell if it does not keep to them."""
        starts = self._columns
        if len(starts) == 1:
            return [line]
        # Clients that leave one space between columns pad every line, unless they are told not to align at all.
        too_short = "  " not in self._rule and len(line) <= starts[-1]
        in_gap = any(mark == " " != letter for mark, letter in zip(self._rule, line, strict=False))
        is_wide = not line.isascii() and any(east_asian_width(c) in "WF" for c in line[: starts[-1]])
        if too_short or in_gap or is_wide:
            return [line]
        return [line[start:end] for start, end in zip(starts, [*starts[1:], len(line)], strict=True)]


def _body(lines: Iterator[Line], layout: _Layout, header: Row, path: Path) -> Iterator[Row]:
    """The lines below the header's rule, without the rules."""
    # A rule below a row ends the table. The lines between a header and its rule are DuckDB's types.
    ended_at, in_header = 0, False
    for number, line in lines:
        row = layout.row((number, line))
        if layout.is_rule(line):
            ended_at, in_header = 0 if in_header else number, False
        elif row.cells == header.cells:
            in_header = True
            yield row
        elif len(row.cells) != len(header.cells) and _is_client_line(row.text):
            yield Row(number, row.text, [row.text])
        elif in_header and layout.border == "│":
            continue
        elif cause := _unreadable(line, row, layout, header, ended_at, in_header):
            raise file_error(path, number, cause, EXPORT)
        else:
            yield row


def _unreadable(
    line: str, row: Row, layout: _Layout, header: Row, ended_at: int, in_header: bool
) -> str | None:
    if in_header:
        return "the line above may be an item, or the header again"
    if ended_at or not line.startswith(layout.border):
        return "this line is below the end of the table, so it is another result or part of a long value"
    if layout.continues(line):
        return "a value goes on in the next line"
    if len(row.cells) != len(header.cells):
        return f"this line does not divide into the columns of the header on line {header.line}"
    for cell in row.cells:
        if cell in ("NULL", "null"):
            return f"{cell} in a printed table may be a missing value or that word"
        if layout.border and _SHORTENED.fullmatch(cell):
            return f"the SQL client seems to have shortened the value {cell!r}"
    return None


def _is_client_line(text: str) -> bool:
    return (
        client_lines.row_count(text) is not None
        or bool(client_lines.fault(text))
        or client_lines.is_message(text)
    )


def _lines(text: str) -> Iterator[Line]:
    return ((n, line.rstrip("\n")) for n, line in enumerate(io.StringIO(text), 1) if line.strip())


def _underlines(rule: str, header: str) -> bool:
    """Every client draws the rule at least as long as the names. Markdown's may be shorter."""
    long_enough = len(rule.strip()) >= len(header.strip()) or "|" in rule
    is_top_of_box = rule[0] in "+┌" and header[0] not in BARS
    is_text = not client_lines.is_rule(header) and not client_lines.is_message(header)
    return client_lines.is_rule(rule) and long_enough and is_text and not is_top_of_box


def _reads_as_header(line: str, at_least: int = 2) -> bool:
    cells = [cell.strip(' "') for cell in _ANY_SEPARATOR.split(line)]
    return len(cells) >= at_least and are_names(cells)
