"""From a file's bytes to its prices."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import pyarrow as pa

from slotwise.common.errors import SlotwiseError
from slotwise.services.stocks.prices.cells import Body, Column, Grid, Refusal, scalar
from slotwise.services.stocks.prices.columns import roles, scale, words
from slotwise.services.stocks.prices.containers import unpacked
from slotwise.services.stocks.prices.dates import read_dates
from slotwise.services.stocks.prices.delimited import Delimited, readings
from slotwise.services.stocks.prices.layout import Header, NoHeader, find_header
from slotwise.services.stocks.prices.numbers import read_numbers
from slotwise.services.stocks.prices.options import ReadOptions
from slotwise.services.stocks.prices.rows import check_last_cell, sift
from slotwise.services.stocks.prices.tickers import read_tickers

_CLOCK_WORDS = {"time", "zeit", "uhrzeit", "heure", "hora", "ora", "tijd", "tid", "aika"}


@dataclass(frozen=True)
class Prices:
    """`table` has ticker, date, open and volume, in the file's order. A skipped row's open is NULL."""

    table: pa.Table
    warnings: tuple[str, ...] = ()


def read_prices(data: bytes, name: str, label: str, options: ReadOptions) -> Prices:
    """Read a file, shown in errors as `name`. `label` is the ticker where the file names none."""
    with _placed(name):
        grids = _grids(unpacked(data), options.encoding)
    parts = []
    for grid, header in _headed(grids, name, options):
        with _placed(name, grid):
            parts.append(_read(grid, header, label, options))
    table = pa.concat_tables([part.table for part in parts])
    if table["open"].null_count == len(table):
        raise SlotwiseError(f"{name}: there is no usable row, as every open is missing or 0")
    warnings = dict.fromkeys(f"{name}: {warning}" for part in parts for warning in part.warnings)
    return Prices(table, tuple(warnings))


@contextmanager
def _placed(name: str, grid: Grid | None = None) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        place = f"{name}, {grid.title if grid else 'line'} {refusal.line}" if refusal.line else name
        raise SlotwiseError(f"{place}: {refusal.cause}", refusal.remedy) from None


def _grids(data: bytes, encoding: str) -> Sequence[Grid]:
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        from slotwise.services.stocks.prices.workbook import sheets

        return sheets(data)
    if data.startswith(b"PAR1"):
        from slotwise.services.stocks.prices.parquet import read_parquet

        return [read_parquet(data)]
    return readings(data, encoding)


def _headed(grids: Sequence[Grid], name: str, options: ReadOptions) -> list[tuple[Grid, Header]]:
    """The one reading of a text that has a header, or all the sheets that have one."""
    found, misses = [], []
    for grid in grids:
        with _placed(name, grid):
            try:
                found.append((grid, find_header(grid, options.columns)))
            except NoHeader as miss:
                misses.append((grid, miss))
        if found and grid.separator:
            break
    if not grids:
        raise SlotwiseError(f"{name}: the workbook has no visible sheet")
    if not found:
        grid, nearest = max(misses, key=lambda miss: miss[1].likeness)
        with _placed(name, grid):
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
    """Take whole columns at once. Where that meets anything odd, going by rows passes or places it."""

    def columns(places: Sequence[int]) -> Body:
        if body := grid.rectangle(header.last_line, len(header.names), places):
            return body
        raise Refusal("the rows differ")

    with suppress(Refusal):
        return _convert(grid, header, columns, label, options)
    return _convert(grid, header, lambda places: sift(grid, header, places), label, options)


def _convert(
    grid: Grid, header: Header, fetch: Callable[[Sequence[int]], Body], label: str, options: ReadOptions
) -> Prices:
    warnings: list[str] = []
    body = fetch(header.places)
    rows, series = len(body.lines), header.series
    text = grid.data if isinstance(grid, Delimited) else None
    if text and text[-1:] not in b'\r\n"':
        check_last_cell(text, header, body, warnings.append)

    def elsewhere() -> Column | None:
        places = [
            place
            for place, name in enumerate(header.names)
            if place not in header.places and name and not roles(name).keys() & {"date", "ticker"}
            if _CLOCK_WORDS.isdisjoint(words(name))
        ]
        return fetch(places).column(*places) if places else None

    dates = read_dates(body.column(header.date), options.date_order, not text, warnings.append)
    empty = pa.nulls(rows, pa.string())
    volume_cells = [empty if one.volume is None else body.columns[one.volume] for one in series]
    volume_names = {header.names[one.volume] for one in series if one.volume is not None}
    opens, volumes = read_numbers(
        body.column(*(one.open for one in series)),
        Column(pa.concat_arrays(volume_cells), body.lines),
        max(map(scale, volume_names), default=1),
        options.decimal,
        elsewhere,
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
        if rows >= 10 and rows >= 1.5 * len(dates.unique()):
            warnings.append(
                "many rows share a date; if they belong to several tickers, say --column ticker=HEADER"
            )
    dates = pa.concat_arrays([dates] * len(series))
    return Prices(
        pa.table([tickers, dates, opens, volumes], ["ticker", "date", "open", "volume"]), tuple(warnings)
    )
