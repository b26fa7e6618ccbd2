"""Finding the header, under any titles, and the columns of each ticker in it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from slotwise.common.files import BadFile
from slotwise.stocks.prices.cells import Grid, Row, quote_cell
from slotwise.stocks.prices.columns import matching_columns, roles, words
from slotwise.stocks.prices.dates import is_date
from slotwise.stocks.prices.numbers import is_number
from slotwise.stocks.prices.options import ROLES
from slotwise.stocks.prices.words import CURRENCIES

MAX_TITLE_ROWS = 1000

_ROWS_AHEAD = 2
_INDEX_NAMES = {"", "index", "unnamed0", "price", "attributes"}
_TICKER_ROW_NAMES = {"ticker", "tickers", "symbol", "symbols"}


@dataclass(frozen=True)
class TickerColumns:
    """The positions of an open and its volume. `ticker` is set where the header names it."""

    open: int
    volume: int | None
    ticker: str | None = None


@dataclass(frozen=True)
class Header:
    names: list[str]
    """The column names, without the empty ones that trailing separators make."""
    rows: list[Row]
    """The titles and the header's own rows."""
    last_line: int
    """Where the header's last row starts."""
    date: int
    ticker: int | None
    series: list[TickerColumns]

    @property
    def positions(self) -> list[int]:
        pairs = (position for series in self.series for position in (series.open, series.volume))
        return sorted({position for position in (self.date, self.ticker, *pairs) if position is not None})


class HeaderNotFound(BadFile):
    """No row names both a date and an open. `score` says how much the best row looks like a header."""

    def __init__(self, refusal: BadFile, score: tuple[int, int]) -> None:
        super().__init__(refusal.cause, refusal.remedy, refusal.line)
        self.score = score


def find_header(grid: Grid, given: Mapping[str, str]) -> Header:
    rows = _filled_rows(grid)
    head = list(islice(rows, _ROWS_AHEAD))
    at = 0
    while at < len(head):
        head += islice(rows, 1)
        if matching_columns("open", head[at][1], given) and (header := _header_at(head, at, given)):
            _check_titles(header, head[:at])
            return header
        at += 1
    raise _no_header(head, given)


def _filled_rows(grid: Grid) -> Iterator[Row]:
    # A quote that never closes is reported when the rows are read, if this is the right separator at all.
    with suppress(BadFile):
        for line, cells in islice(grid.rows(), MAX_TITLE_ROWS + 1 + _ROWS_AHEAD):
            if any(stripped := [cell.strip() for cell in cells]):
                yield line, stripped


def _header_at(head: list[Row], at: int, given: Mapping[str, str]) -> Header | None:
    line, names = head[at]
    above = _fill_merged_cells(head[at - 1][1] if at else [], len(names))
    below = [cells for _, cells in head[at + 1 : at + 1 + _ROWS_AHEAD]]
    last = at
    tickers: list[str] = []
    if below and _names_tickers(below[0], spread := _fill_merged_cells(names, len(below[0])), given):
        names, tickers = spread, below.pop(0)
        last += 1
    elif _names_tickers(above, names, given) and (
        len(matching_columns("open", names, given)) > 1 or not matching_columns("date", names, given)
    ):
        tickers = above

    dates = matching_columns("date", names, given)
    if below and not dates and _names_dates(below[0], names, given):
        dates = matching_columns("date", below[0], given)
        last += 1
    dates = dates or matching_columns("date", tickers[:2], given)
    if not dates and "date" not in given and below:
        dates = _unnamed_dates(names, below[0])
    if not dates or max(dates) >= len(names):
        return None

    names = names[: max(position for position, name in enumerate(names) if name or position in dates) + 1]

    def only(role: str, positions: Iterable[int]) -> int | None:
        return _single_column(role, sorted(positions), names, given, line)

    only("date", dates)
    groups: dict[str | None, set[int]] = defaultdict(set)
    for position in range(len(names)):
        groups[tickers[position] if tickers else None].add(position)
    opens, volumes = ({*matching_columns(role, names, given)} for role in ("open", "volume"))
    series = [
        TickerColumns(price, only("volume", volumes & group), ticker)
        for ticker, group in groups.items()
        if (price := only("open", opens & group) if opens & group else None) is not None
    ]
    ticker = None if tickers else only("ticker", matching_columns("ticker", names, given))
    return Header(names, head[: last + 1], head[last][0], dates[0], ticker, series)


def _fill_merged_cells(cells: list[str], width: int) -> list[str]:
    """The upper of two header rows may have merged cells, of which only the first holds the text."""
    spread = [*cells, *[""] * (width - len(cells))]
    for position in range(2, len(spread)):
        spread[position] = spread[position] or spread[position - 1]
    return spread


def _names_tickers(cells: list[str], names: list[str], given: Mapping[str, str]) -> bool:
    """Whether a row beside the header gives each column's ticker, as yfinance's does."""
    opens = matching_columns("open", names, given)
    if not opens or len(cells) < len(names) or not all(cells[position] for position in opens):
        return False
    for position, (cell, name) in enumerate(zip(cells, names, strict=False)):
        if cell.lower() in _TICKER_ROW_NAMES:
            is_data = any(is_date(cells[date]) for date in matching_columns("date", names, given))
            return not is_data and position not in opens and "ticker" not in roles(name)
    dates = matching_columns("date", names, given) or matching_columns("date", cells[:1], given) or [0]
    tickers = {cells[position] for position in opens}
    return (
        all(not cells[position] or "date" in roles(cells[position]) for position in dates)
        and tickers == {cell for position, cell in enumerate(cells) if cell and position not in dates}
        and not any(is_number(ticker) or ticker in CURRENCIES for ticker in tickers)
        and all(any(map(str.isalnum, ticker)) for ticker in tickers)
    )


def _names_dates(cells: list[str], names: list[str], given: Mapping[str, str]) -> bool:
    """Whether a row below the header only names the dates, as pandas writes the name of an index."""
    opens = matching_columns("open", names, given)
    return bool(matching_columns("date", cells, given)) and not (
        matching_columns("open", cells, given)
        or any(any(cells[position : position + 1]) for position in opens)
    )


def _unnamed_dates(names: list[str], cells: list[str]) -> list[int]:
    """A data frame's index is saved with no name. Bare digits there are row numbers."""
    return [
        position
        for position, (name, cell) in enumerate(zip(names, cells, strict=False))
        if "".join(words(name)) in _INDEX_NAMES and not is_number(cell) and is_date(cell)
    ]


def _single_column(
    role: str, positions: Sequence[int], names: list[str], given: Mapping[str, str], line: int
) -> int | None:
    if len(positions) > 1:
        candidates = [names[position] for position in positions]
        hint = f", or by position with --column '{role}=#{positions[0] + 1}'"
        raise BadFile(
            f"more than one column could be the {role} ({_listed(candidates)}); the headers are {_listed(names)}",
            f"Choose with --column {role}=HEADER{hint if len(set(candidates)) < len(candidates) else ''}.",
            line,
        )
    if not positions and role in given:
        raise _missing(role, names, given, line)
    return positions[0] if positions else None


def _check_titles(header: Header, titles: list[Row]) -> None:
    opens = header.series[0].open
    for line, cells in titles:
        if len(cells) >= len(header.names) and is_date(cells[header.date]) and is_number(cells[opens]):
            raise BadFile(
                "a row of prices stands above the header",
                "Move the header to the top if it fits those rows too. If not, give them a file of their own.",
                line,
            )


def _no_header(head: list[Row], given: Mapping[str, str]) -> HeaderNotFound:
    if not head:
        return HeaderNotFound(
            BadFile("the file is empty, or its first field never ends", "Download or save it again."), (0, 0)
        )

    def score(row: Row) -> tuple[int, int]:
        return sum(bool(matching_columns(role, row[1], given)) for role in ROLES), len(row[1])

    line, names = best = max(head, key=score)
    role = "date" if matching_columns("open", names, given) else "open"
    refusal = _missing(role, names, given, line)
    if any(map(is_date, names)) and not score(best)[0]:
        refusal.remedy += (
            " If the file has no header, add a line that names its columns in the order that it has them."
        )
    return HeaderNotFound(refusal, score(best))


def _missing(role: str, names: list[str], given: Mapping[str, str], line: int) -> BadFile:
    problem = f"is named {quote_cell(given[role])}" if role in given else f"is known to be the {role}"
    return BadFile(
        f"no column {problem}; the headers are {_listed(names)}",
        f"Name the right one with --column {role}=HEADER.",
        line,
    )


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(quote_cell, names[:40])) + (
        f" and {len(names) - 40:,} more" if len(names) > 40 else ""
    )
