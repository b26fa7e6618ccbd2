"""The daily prices that a load sends beside the monthly highs, so that a later correction can find the next high."""

import io
from collections.abc import Sequence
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
    # As objects, the rows of a file share one copy of its path.
    return prices.drop(columns="series").astype({"ticker": "str", "file": "object"})


def combine_days(parts: Sequence[pd.DataFrame], highs: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, str]]:
    """One row for each day of the highs' months, and a failure for each ticker that is left out.

    A ticker is left out if two rows of one day differ. Neither is known to be the day's: a file of minutes
    does not say which of them opened the session, and two downloads do not say which is the newer.
    """
    months = highs[["ticker", "month"]].assign(is_whole_month=_covers_whole_month(highs))
    days = pd.concat(parts, ignore_index=True).merge(months, on=["ticker", "month"])
    repeated = days.duplicated(_DAY, keep=False)
    if not repeated.any():
        return days.drop(columns="file"), {}
    # A row that has an open replaces one that has none.
    rivals = days[repeated].sort_values("open", kind="stable", na_position="first")
    disputes = _disputes(rivals)
    days = pd.concat([days[~repeated], rivals.drop_duplicates(_DAY, keep="last")])
    return days[~days["ticker"].isin(disputes)].drop(columns="file"), disputes


def as_csv(days: pd.DataFrame) -> bytes:
    """An open keeps every digit."""
    sink = io.BytesIO()
    for start in range(0, len(days), _ROWS_WRITTEN_AT_ONCE):
        table = pa.Table.from_pandas(days[start : start + _ROWS_WRITTEN_AT_ONCE], preserve_index=False)
        dates = table["date"].cast(pa.date32()).cast(pa.string())
        columns = {"month": pc.utf8_slice_codeunits(dates, 0, 7), "date": dates}
        table = pa.table({name: columns.get(name, table[name]) for name in COLUMNS})
        pyarrow.csv.write_csv(table, sink, pyarrow.csv.WriteOptions(include_header=start == 0))
    return sink.getvalue()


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
