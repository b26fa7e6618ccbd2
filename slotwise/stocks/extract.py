"""Reading a batch of files down to their monthly highs and those months' days. A bad file fails only itself."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from slotwise.common.errors import SlotwiseError
from slotwise.common.files import BadFile, decode
from slotwise.common.logs import logger
from slotwise.common.stop import Stopped, raise_if_stopped
from slotwise.common.text import count
from slotwise.stocks.days import as_days, combine_days
from slotwise.stocks.highs import as_frame, combine, monthly_highs, newest_months
from slotwise.stocks.prices import ReadOptions, read_prices
from slotwise.stocks.sources import PriceFile, PriceSource

_ROWS_HELD_AT_ONCE = 100_000
_OWN_HEADER = re.compile(r'"?ticker\W+month\W+date\W+open\W+volume(\W+first_date\W+last_date)?"?[\r\n]', re.I)


@dataclass
class Extracted:
    highs: list[pd.DataFrame] = field(default_factory=list)
    days: list[pd.DataFrame] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def add(self, files: Sequence[tuple[str, pa.Table]], months: int | None) -> None:
        prices = as_frame(files)
        recent = newest_months(prices, "series", months)
        self.highs.append(monthly_highs(prices, recent))
        self.days.append(as_days(recent))

    def warn(self, warning: str) -> None:
        logger().warning("%s", warning)
        self.warnings.append(warning)


class PartlyExtracted(SlotwiseError):
    """Fails a batch's task run, and still hands over what its good files gave."""

    extracted: Extracted


def extract_batch(source: PriceSource, options: ReadOptions, months: int | None) -> Extracted:
    found = Extracted()
    held: list[tuple[str, pa.Table]] = []
    rows = 0
    for name, table in _tables(source, options, found):
        held.append((name, table))
        rows += len(table)
        if rows >= _ROWS_HELD_AT_ONCE:
            found.add(held, months)
            held, rows = [], 0
    if held:
        found.add(held, months)
    if found.failures:
        error = PartlyExtracted("\n".join(found.failures))
        error.extracted = found
        raise error
    return found


def gather(source: PriceSource, outcomes: Iterable[Extracted | Exception], months: int | None) -> Extracted:
    """All batches as one, whose `highs` are a single table, or nothing."""
    whole = Extracted(failures=list(source.failures))
    for outcome in outcomes:
        part = outcome.extracted if isinstance(outcome, PartlyExtracted) else outcome
        if isinstance(part, BaseException):
            raise part
        whole.highs += part.highs
        whole.days += part.days
        whole.skipped += part.skipped
        whole.warnings += part.warnings
        whole.failures += part.failures
    if whole.highs:
        highs, disputes = combine(whole.highs, months)
        days, disputed_days = combine_days(whole.days, highs)
        highs = highs[~highs["ticker"].isin(disputed_days)].reset_index(drop=True)
        whole.highs, whole.days = ([highs], days) if len(highs) else ([], [])
        whole.failures += [*disputes, *disputed_days.values()]
    if not whole.highs and not whole.failures:
        whole.failures.append("--source holds no prices, only monthly highs that slotwise wrote")
    return whole


def _tables(source: PriceSource, options: ReadOptions, found: Extracted) -> Iterator[tuple[str, pa.Table]]:
    for file in source.files:
        raise_if_stopped()
        where = source.store.where(file.name)
        try:
            data = source.store.read(file.name)
            if source.kind == "folder" and _is_own_output(data, options.encoding):
                found.warn(f"{where}: passed over, as it has the header of slotwise's own monthly highs")
                continue
            prices = read_prices(data, where, file.label, options)
        except Stopped:
            raise
        except SlotwiseError as error:
            found.failures.append(f"{error}" if _names_ticker(error, file) else f"{file.label}: {error}")
            continue
        for warning in prices.warnings:
            found.warn(warning)
        table = _wanted_rows(prices.table, file, source, found) if file.wanted else prices.table
        if table["open"].null_count:
            _count_skipped(table, where, file, found)
        if table["open"].null_count < len(table):
            yield where, table


def _is_own_output(data: bytes, encoding: str) -> bool:
    try:
        return bool(_OWN_HEADER.match(decode(data, encoding)))
    except BadFile:
        return False


def _names_ticker(error: SlotwiseError, file: PriceFile) -> bool:
    """A URL is shown without its query, which may be all that tells one ticker's from another's."""
    return not file.wanted or file.label in error.message


def _wanted_rows(table: pa.Table, file: PriceFile, source: PriceSource, found: Extracted) -> pa.Table:
    where = source.store.where(file.name)
    present: list[str] = pc.unique(table["ticker"]).to_pylist()
    spellings = {ticker.casefold(): ticker for ticker in present}
    spellings.update({ticker: ticker for ticker in present})
    taken = {ticker: spellings.get(ticker) or spellings.get(ticker.casefold()) for ticker in file.wanted}
    if source.kind != "file" and len(present) == 1 and not taken[file.label]:
        # The file was chosen for this ticker, and vendors spell tickers their own way: AAPL.US, BRK.B.
        found.warn(
            f"{where}: the file for {file.label} names its ticker {present[0]}, which is what is loaded"
        )
        return table
    others = f" and {count(len(present) - 5, 'other')}" if len(present) > 5 else ""
    found.failures += [
        f"{where}: there is no row for {ticker}, only for {', '.join(present[:5])}{others}\n"
        "  Check the ticker, or name none to load the whole file."
        for ticker, spelling in taken.items()
        if not spelling
    ]
    chosen = set(filter(None, taken.values()))
    if len(chosen) == len(present):
        return table
    return table.filter(pc.is_in(table["ticker"], pa.array(list(chosen), pa.string())))


def _count_skipped(table: pa.Table, where: str, file: PriceFile, found: Extracted) -> None:
    blank = pc.is_null(table["open"])
    skipped = Counter(table["ticker"].filter(blank).to_pylist())
    found.skipped += skipped
    for ticker in sorted(skipped.keys() - pc.unique(table["ticker"].filter(pc.invert(blank))).to_pylist()):
        (found.failures.append if file.wanted else found.warn)(f"{where}: no row of {ticker} has an open")
