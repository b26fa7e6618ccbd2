"""The daily prices that a load sends beside the monthly highs, so that a later correction can find the next high.

They outnumber the highs twenty to one, so they stay in the parts in which they were read, and are never joined.
"""

import io
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from slotwise.common.text import count
from slotwise.stocks.highs import LOAD_IN_TURN

COLUMNS = ("ticker", "month", "date", "open", "volume", "is_whole_month")
_ROWS_WRITTEN_AT_ONCE = 20_000
_DAY = ["ticker", "date"]
_ONE_ROW_A_DAY = "Give one row a day. If the rows belong to several tickers, say --column ticker=HEADER."
_NEW_YEARS_DAYS = np.arange("1800", "2200", dtype="datetime64[Y]").astype("datetime64[D]")


def as_days(prices: pd.DataFrame) -> pd.DataFrame:
    """`prices` are rows of `highs.as_frame`."""
    return prices.drop(columns="series")


def combine_days(
    parts: Sequence[pd.DataFrame], highs: pd.DataFrame
) -> tuple[list[pd.DataFrame], dict[str, str]]:
    """One row for each day of the highs' months, and a failure for each ticker that is left out.

    A ticker is left out if two rows of one day differ. Neither is known to be the day's: a file of minutes
    does not say which of them opened the session, and two downloads do not say which is the newer.
    """
    tickers = pd.Index(highs["ticker"].unique())
    months = pd.Index(_keys(highs, "month", tickers))
    is_whole_month = _covers_whole_month(highs)
    days = []
    for part in parts:
        high = months.get_indexer(pd.Index(_keys(part, "month", tickers)))
        days.append(part[high >= 0].assign(is_whole_month=is_whole_month[high[high >= 0]]))

    repeated = _repeated(days, tickers)
    if not any(mask.any() for mask in repeated):
        return days, {}
    rivals = pd.concat(part[mask] for part, mask in zip(days, repeated, strict=True))
    # A row that has an open replaces one that has none.
    rivals = rivals.astype({"ticker": "str", "file": "object"}).sort_values(
        "open", kind="stable", na_position="first"
    )
    disputes = _disputes(rivals)
    days = [part[~mask] for part, mask in zip(days, repeated, strict=True)]
    days.append(rivals.drop_duplicates(_DAY, keep="last"))
    return [part[~part["ticker"].isin(disputes)] for part in days], disputes


def days_of(parts: Sequence[pd.DataFrame], tickers: Collection[str]) -> list[pd.DataFrame]:
    """The rows of these tickers. A part that holds no others is not copied."""
    wanted = set(tickers)
    chosen = ((part, wanted.intersection(part["ticker"].unique())) for part in parts)
    return [part[part["ticker"].isin(own)] for part, own in chosen if own]


def as_csv(parts: Sequence[pd.DataFrame]) -> bytes:
    """An open keeps every digit."""
    sink = io.BytesIO()
    for days in _slices(parts):
        table = pa.Table.from_pandas(days, columns=COLUMNS, preserve_index=False, nthreads=1)
        dates = table["date"].cast(pa.date32()).cast(pa.string())
        columns = {"month": pc.utf8_slice_codeunits(dates, 0, 7), "date": dates}
        table = pa.table({name: columns.get(name, table[name]) for name in COLUMNS})
        pyarrow.csv.write_csv(table, sink, pyarrow.csv.WriteOptions(include_header=not sink.tell()))
    return sink.getvalue()


def _slices(parts: Sequence[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    for part in parts:
        for start in range(0, len(part), _ROWS_WRITTEN_AT_ONCE):
            yield part[start : start + _ROWS_WRITTEN_AT_ONCE]


def _keys(rows: pd.DataFrame, column: str, tickers: pd.Index) -> np.ndarray:
    """One number for each row's ticker and its month or date. It is negative for a ticker not in `tickers`."""
    own = rows["ticker"].astype("category").cat
    places = tickers.get_indexer(own.categories).astype("int64")[own.codes]
    values = rows[column].to_numpy()
    numbers = (values.astype("datetime64[D]") if column == "date" else values).astype("int64")
    # Months and days count from 1970, and the offset makes the earlier ones positive too.
    return np.asarray(places * 2**32 + numbers + 2**31)


def _repeated(parts: Sequence[pd.DataFrame], tickers: pd.Index) -> list[np.ndarray]:
    """For each part, which of its rows share their ticker and date with another row of any part."""
    keys = [_keys(part, "date", tickers) for part in parts]
    ordered = np.concatenate(keys)
    ordered.sort()
    repeats = pd.Index(ordered[1:][ordered[1:] == ordered[:-1]]).unique()
    return [repeats.get_indexer(pd.Index(own)) >= 0 for own in keys]


def _covers_whole_month(highs: pd.DataFrame) -> np.ndarray:
    """Whether the source reaches from a month's first working day to its last one before today."""
    month = highs["month"].to_numpy().astype("datetime64[M]")
    today = np.datetime64(datetime.now(UTC).date())
    end = np.minimum((month + 1).astype("datetime64[D]"), today) - 1
    first = np.busday_offset(month.astype("datetime64[D]"), 0, "forward", holidays=_NEW_YEARS_DAYS)
    last = np.busday_offset(end, 0, "backward", holidays=_NEW_YEARS_DAYS)
    return np.asarray((highs["first_date"].to_numpy() <= first) & (highs["last_date"].to_numpy() >= last))


def _disputes(rivals: pd.DataFrame) -> dict[str, str]:
    bars = rivals.dropna(subset="open").drop_duplicates([*_DAY, "open", "volume"])
    disputes = {}
    for ticker, rows in bars[bars.duplicated(_DAY, keep=False)].groupby("ticker"):
        day = rows[rows["date"] == rows["date"].min()]
        remedy = _ONE_ROW_A_DAY if day["file"].duplicated().any() else LOAD_IN_TURN
        disputes[str(ticker)] = (
            f"{' and '.join(day['file'].unique())}: {ticker} has rows that differ in open or volume on "
            f"{count(rows['date'].nunique(), 'day')}, such as {len(day):,} on {day['date'].iloc[0]:%Y-%m-%d}, "
            f"so the day's own are not known\n  {remedy}"
        )
    return disputes
