"""From a file's bytes to its prices."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import pyarrow as pa

from slotwise.common.errors import SlotwiseError
from slotwise.common.files import BadFile
from slotwise.common.workbook import is_workbook
from slotwise.stocks.prices.cells import Column, DataRows, Grid, scalar
from slotwise.stocks.prices.columns import roles, scale, words
from slotwise.stocks.prices.containers import decompress
from slotwise.stocks.prices.dates import read_dates
from slotwise.stocks.prices.delimited import Delimited, candidate_grids
from slotwise.stocks.prices.layout import Header, HeaderNotFound, find_header
from slotwise.stocks.prices.numbers import read_numbers
from slotwise.stocks.prices.options import ReadOptions
from slotwise.stocks.prices.rows import check_last_cell, read_row_by_row
from slotwise.stocks.prices.tickers import read_tickers
from slotwise.stocks.prices.workbook import sheets

_CLOCK_WORDS = {"time", "zeit", "uhrzeit", "heure", "hora", "ora", "tijd", "tid", "aika"}


@dataclass(frozen=True)
class Prices:
    """`table` has ticker, date, open and volume, in the file's order. A skipped row's open is NULL."""

    table: pa.Table
    warnings: tuple[str, ...] = ()


def read_prices(data: bytes, name: str, label: str, options: ReadOptions) -> Prices:
    """Read a file, shown in errors as `name`. `label` is the ticker where the file names none."""
    with _with_location(name):
        grids = _grids(decompress(data), options.encoding)
    parts = []
    for grid, header in _grids_with_header(grids, name, options):
        with _with_location(name, grid):
            parts.append(_read(grid, header, label, options))
    table = pa.concat_tables([part.table for part in parts])
    if table["open"].null_count == len(table):
        raise SlotwiseError(f"{name}: there is no usable row, as every open is missing or 0")
    warnings = dict.fromkeys(f"{name}: {warning}" for part in parts for warning in part.warnings)
    return Prices(table, tuple(warnings))


@contextmanager
def _with_location(name: str, grid: Grid | None = None) -> Iterator[None]:
    try:
        yield
    except BadFile as refusal:
        location = f"{name}, {grid.title if grid else 'line'} {refusal.line}" if refusal.line else name
        raise SlotwiseError(f"{location}: {refusal.cause}", refusal.remedy) from None


def _grids(data: bytes, encoding: str) -> Sequence[Grid]:
    if is_workbook(data):
        return sheets(data)
    if data.startswith(b"PAR1"):
        from slotwise.stocks.prices.parquet import read_parquet

        return [read_parquet(data)]
    return candidate_grids(data, encoding)


def _grids_with_header(grids: Sequence[Grid], name: str, options: ReadOptions) -> list[tuple[Grid, Header]]:
    """For a text file, the first separator that gives a header. For a workbook, every sheet that has one."""
    found, misses = [], []
    for grid in grids:
        with _with_location(name, grid):
            try:
                found.append((grid, find_header(grid, options.columns)))
            except HeaderNotFound as miss:
                misses.append((grid, miss))
        if found and grid.separator:
            break
    if not grids:
        raise SlotwiseError(f"{name}: the workbook has no visible sheet")
    if not found:
        grid, nearest = max(misses, key=lambda miss: miss[1].score)
        with _with_location(name, grid):
            raise nearest
    for grid, header in found:
        if len(found) > 1 and header.ticker is None and not header.series[0].ticker:
            raise SlotwiseError(
                f"{name}, {grid.title} {header.last_line}: several sheets hold prices, "
                "and this one names no ticker",
                "Add a Ticker column, or save each sheet as a file named after its ticker.",
            )
    return found


def _read(grid: Grid, header: Header, label: str, options: ReadOptions) -> Prices:
    """Read whole columns at once. If that fails, read row by row, which skips notes and finds a fault's line."""

    def columns(positions: Sequence[int]) -> DataRows:
        if body := grid.read_columns(header.last_line, len(header.names), positions):
            return body
        raise BadFile("the rows differ")

    with suppress(BadFile):
        return _convert(grid, header, columns, label, options)
    return _convert(grid, header, lambda positions: read_row_by_row(grid, header, positions), label, options)


def _convert(
    grid: Grid, header: Header, fetch: Callable[[Sequence[int]], DataRows], label: str, options: ReadOptions
) -> Prices:
    warnings: list[str] = []
    body = fetch(header.positions)
    rows, series = len(body.lines), header.series
    text = grid.data if isinstance(grid, Delimited) else None
    if text and text[-1:] not in b'\r\n"':
        check_last_cell(text, header, body)

    def other_columns() -> Column | None:
        positions = [
            position
            for position, name in enumerate(header.names)
            if position not in header.positions and name and not roles(name).keys() & {"date", "ticker"}
            if _CLOCK_WORDS.isdisjoint(words(name))
        ]
        return fetch(positions).column(*positions) if positions else None

    dates = read_dates(body.column(header.date), options.date_order, options.timezone, not text)
    empty = pa.nulls(rows, pa.string())
    volume_cells = [empty if one.volume is None else body.columns[one.volume] for one in series]
    volume_names = {header.names[one.volume] for one in series if one.volume is not None}
    opens, volumes = read_numbers(
        body.column(*(one.open for one in series)),
        Column(pa.concat_arrays(volume_cells), body.lines),
        max(map(scale, volume_names), default=1),
        options.decimal,
        other_columns,
        plain_csv=grid.separator == "," and text is not None and b'"' not in text,
    )
    if any(one.volume is None for one in series):
        warnings.append(
            "there is no volume column, so volumes are NULL; name one with --column volume=HEADER"
        )

    if header.ticker is not None:
        tickers = read_tickers(body.column(header.ticker), label, warnings.append)
    else:
        tickers = pa.concat_arrays([pa.repeat(scalar(one.ticker or label), rows) for one in series])
    dates = pa.concat_arrays([dates] * len(series))
    return Prices(
        pa.table([tickers, dates, opens, volumes], ["ticker", "date", "open", "volume"]), tuple(warnings)
    )
