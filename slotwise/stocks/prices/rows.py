"""Going through a file row by row, to tell data from blank rows, repeated headers and notes.

A row with a date is data. Any other row is passed over only where it cannot be a damaged row of data.
"""

import re
from array import array
from collections.abc import Iterator, Sequence
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from slotwise.common.files import BadFile
from slotwise.common.text import count
from slotwise.stocks.prices.cells import DataRows, Grid, Row, quote_cell
from slotwise.stocks.prices.columns import roles, scale, words
from slotwise.stocks.prices.dates import NOT_A_DATE, is_date, starts_like_date
from slotwise.stocks.prices.delimited import DOWNLOAD_AGAIN, SEPARATORS, error_page
from slotwise.stocks.prices.layout import Header
from slotwise.stocks.prices.numbers import is_number
from slotwise.stocks.prices.words import CURRENCIES, NO_VALUE, SUMMARIES

_ROWS_PER_CHUNK = 512  # Small chunks are freed early, which keeps garbage collection cheap.
_ANY_SEPARATOR = re.compile(f"[{SEPARATORS} ]")
_SPLIT_NUMBER = re.compile(r"(?:^|,)[^\d,]{0,3}\d+,\d")


def read_row_by_row(grid: Grid, header: Header, positions: Sequence[int]) -> DataRows:
    rows = _data_rows(grid, header)
    lines = array("q")
    chunks: dict[int, list[pa.Array]] = {position: [] for position in positions}
    while chunk := list(islice(rows, _ROWS_PER_CHUNK)):
        lines.extend([line for line, _ in chunk])
        for position, arrays in chunks.items():
            arrays.append(pa.array([cells[position] or None for _, cells in chunk], pa.string()))
    if not lines:
        raise BadFile("there is no row of prices below the header", line=header.last_line)
    return DataRows({position: pa.concat_arrays(arrays) for position, arrays in chunks.items()}, lines)


def check_last_cell(text: bytes, header: Header, body: DataRows) -> None:
    """A file with no final line end may be complete, or cut within its last field. Look for signs of a cut."""
    position = len(header.names) - 1
    if position not in body.columns or len(body.lines) < 3:
        return
    cells = body.columns[position]
    before, last = (cell or "" for cell in cells[-2:].to_pylist())
    lengths = pc.binary_length(cells[:-1])
    if not text.endswith(last.encode()) or lengths.null_count or len(last) >= pc.min(lengths).as_py():
        return
    cause = f"the file ends in {quote_cell(last)} with no line end, so it may have been cut short"
    is_year_cut = position == header.date and len(before) - len(last) > 1 and before[-4:].isdigit()
    is_number_cut = position not in (header.ticker, header.date)
    if is_number_cut or is_year_cut or (position == header.ticker and before.startswith(last)):
        raise BadFile(cause, "Download it again, or end the line if it is whole.", body.lines[-1])


def _data_rows(grid: Grid, header: Header) -> Iterator[Row]:
    date, width = header.date, len(header.names)
    repeats = {_normalized(cells) for _, cells in header.rows}
    lengths = _RowLengths(grid.separator, header)
    dates: set[str] = set()
    note: Row | None = None
    previous: Row | None = None
    expected = 0
    for row in grid.rows():
        line, cells = row
        if line <= header.last_line:
            continue
        if line != expected and previous:
            _check_quotes(previous, grid.separator, width)
        expected = line + 1
        cell = cells[date] if date < len(cells) else ""
        if cell in dates or is_date(cell):
            if len(dates) < 100_000:
                dates.add(cell)
            if len(cells) != width and not lengths.fits(row):
                if not cells[0].rstrip().endswith(":"):
                    raise lengths.refusal(row)
                note = note or row
                continue
            if note:
                raise _not_data(note, header, "stands between rows of prices")
            lengths.exact |= len(cells) == width
            yield (previous := row)
        elif (
            (normalized := _normalized(cells))
            and normalized not in repeats
            and (previous or not _is_units(cells, header))
        ):
            if page := error_page(cells[0].encode()):
                raise BadFile(f"the prices break off into {page}", DOWNLOAD_AGAIN, line)
            if _may_be_data(cells, header, previous[1] if previous else []):
                if len(cells) != width and not lengths.fits(row):
                    raise lengths.refusal(row)
                raise _not_data(row, header, "looks like a row of prices")
            note = note or row
    if previous:
        _check_quotes(previous, grid.separator, width)
    lengths.check_padding()


class _RowLengths:
    """Rows may end in spare separators, unless those may stand for a number that a comma has split."""

    def __init__(self, separator: str, header: Header) -> None:
        self.separator, self.width, self.used = separator, len(header.names), header.positions[-1] + 1
        self.exact = False
        self.seen: set[int] = set()
        self.ambiguous: dict[int, Row] = {}

    def fits(self, row: Row) -> bool:
        cells = row[1]
        if len(cells) < self.width or (self.separator and "".join(cells[self.width :]).strip()):
            return False
        self.seen.add(len(cells))
        if self.separator == "," and len(cells) not in self.ambiguous:
            unquoted = (cell.replace(",", ".") for cell in cells[: self.used + 1])
            if _SPLIT_NUMBER.search(",".join(unquoted)):
                self.ambiguous[len(cells)] = row
        return True

    def check_padding(self) -> None:
        shortest = self.width if self.exact else min(self.seen, default=0)
        for length, row in self.ambiguous.items():
            if length > shortest:
                raise self.refusal(row)

    def refusal(self, row: Row) -> BadFile:
        line, cells = row
        cause = f"the row has {count(len(cells), 'field')} and the header has {self.width}"
        if len(cells) < self.width:
            return BadFile(
                f"{cause}, so it may have been cut short",
                "Download the file again, or correct the row.",
                line,
            )
        return BadFile(
            f"{cause}: more fields than names",
            "Put quotes around values that hold the separator, such as numbers with a decimal comma.",
            line,
        )


def _normalized(cells: list[str]) -> tuple[str, ...]:
    """A row's cells in lower case and without padding. A blank row or a ruled line gives an empty tuple."""
    if not any(map(str.isalnum, "".join(cells))):
        return ()
    normalized = [cell.strip().casefold() for cell in cells]
    while not normalized[-1]:
        normalized.pop()
    return tuple(normalized)


def _is_units(cells: list[str], header: Header) -> bool:
    opens = header.series[0].open
    text = " ".join(cells)
    is_currency = opens < len(cells) and cells[opens].strip("()[] ") in {*CURRENCIES, *"$€£"}
    return is_currency and not any(map(str.isdigit, text)) and scale(text) == 1


def _is_labelled(cells: list[str], date: str) -> bool:
    """Whether the row starts like `Source:`, or like `Total` with nothing else where the date belongs."""
    label = next(filter(None, cells))
    return label.endswith(":") or (date in ("", label) and not SUMMARIES.isdisjoint(words(label)[:1]))


def _may_be_data(cells: list[str], header: Header, previous: list[str]) -> bool:
    cells = [cell.strip() for cell in cells]
    if all(cell.lower() in NO_VALUE for cell in cells):
        return False
    date = cells[header.date] if header.date < len(cells) else ""
    if starts_like_date(date):
        return True
    ticker = cells[header.ticker] if header.ticker is not None and header.ticker < len(cells) else ""
    if ticker and previous and previous[header.ticker or 0].strip().startswith(ticker):
        return True
    if _is_labelled(cells, date) and not ticker.isupper():  # MAX and SUM are tickers too.
        return False
    if any(series.open < len(cells) and is_number(cells[series.open]) for series in header.series):
        return True
    if header.date > 0 and not any(cells[1:]):
        # All that is left of a row may be the start of its first field.
        is_ticker = header.ticker == 0 and re.fullmatch(r"[^a-z\s]+", cells[0])
        if is_ticker or is_number(cells[0]) or (previous and previous[0].startswith(cells[0])):
            return True
    if not any(cells[1:]):
        pieces = _ANY_SEPARATOR.split(cells[0])
        return sum(map(is_number, pieces)) >= 2 and any(map(is_date, pieces[:3]))
    return sum(map(is_number, cells)) >= (1 if len(cells) < len(header.names) else 2)


def _check_quotes(row: Row, separator: str, width: int) -> None:
    """Two stray quotes make one field of all the rows between them."""
    line, cells = row
    if separator and any("\n" in cell and cell.count(separator) >= width - 1 for cell in cells):
        raise BadFile("a quote opens here and takes in the rows below", "Close or remove the quote.", line)


def _not_data(row: Row, header: Header, what: str) -> BadFile:
    line, cells = row
    if sum(bool(roles(cell.strip())) for cell in cells) >= 2 or words(cells[0]) == ["ticker"]:
        return BadFile(
            "another header starts here, unlike the first", "Keep each table in its own file.", line
        )
    date = cells[header.date].strip() if header.date < len(cells) else ""
    problem = f"{quote_cell(date)} is not a date" if date else "the date is missing"
    return BadFile(
        f"{problem}, yet the line {what}",
        f"Correct it, or remove it if it holds no price. {NOT_A_DATE}",
        line,
    )
