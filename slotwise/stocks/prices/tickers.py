"""A ticker column, whose text is kept as it is."""

from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from slotwise.common.files import BadFile
from slotwise.stocks.prices.cells import Column, first_true, fold_case, quote_cell, scalar


def read_tickers(column: Column, label: str, warn: Callable[[str], None]) -> pa.Array:
    tickers = pc.utf8_trim_whitespace(column.cells)
    distinct = tickers.unique().to_pylist()
    named = [ticker for ticker in distinct if ticker]
    if len(named) <= 1:
        return tickers if named == distinct else pa.repeat(scalar(named[0] if named else label), len(tickers))
    if named != distinct:
        line = column.line(first_true(pc.equal(tickers.fill_null(""), "")) or 0)
        raise BadFile("the ticker is missing, in a file that has several", "Fill it in on every row.", line)
    spellings: dict[str, str] = {}
    for ticker in named:
        if (similar := spellings.setdefault(fold_case(ticker).rstrip("."), ticker)) != ticker:
            warn(f"{quote_cell(similar)} and {quote_cell(ticker)} look alike, and are kept as two tickers")
            break
    return tickers
