"""Each month's highest open. Pure functions over tables.

Highs have the columns of `COLUMNS`, and `file`. `first_date` and `last_date` bound the dates that the
source covers, skipped rows included.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

COLUMNS = ("ticker", "month", "date", "open", "volume", "first_date", "last_date")
LOAD_IN_TURN = "Load the files one at a time, the newest last."
_KEY = ["ticker", "month"]


def as_frame(files: Sequence[tuple[str, pa.Table]]) -> pd.DataFrame:
    """Many files' rows in one table, as pandas' cost is mostly per call. A series is one ticker of one file."""
    prices: pd.DataFrame = pa.concat_tables(table for _, table in files).to_pandas(
        use_threads=False,
        date_as_object=False,
        strings_to_categorical=True,
        types_mapper={pa.int64(): pd.Int64Dtype()}.get,
    )
    prices["file"] = np.repeat(np.arange(len(files)), [len(table) for _, table in files])
    prices["series"] = prices["file"] * len(prices) + prices["ticker"].cat.codes
    prices["month"] = prices["date"].to_numpy().astype("datetime64[M]").astype("int64")
    return prices.assign(file=pd.Categorical([name for name, _ in files])[prices["file"].to_numpy()])


def newest_months(rows: pd.DataFrame, series: str, months: int | None) -> pd.DataFrame:
    """The months end with the newest one of each series that has an open."""
    if months is None:
        return rows
    newest = rows["month"].where(rows["open"].notna()).groupby(rows[series]).transform("max")
    return rows[newest - rows["month"] < months]


def monthly_highs(prices: pd.DataFrame, recent: pd.DataFrame) -> pd.DataFrame:
    """One row per file, ticker and month of `recent`, which is a part of `prices`."""
    covered = prices.groupby("series")["date"].agg(first_date="min", last_date="max")

    peaks = recent[recent["open"] == recent.groupby(["series", "month"])["open"].transform("max")]
    # Of equal opens the earliest date wins, and of equal dates the later line.
    highs = peaks[::-1].sort_values("date", kind="stable").drop_duplicates(["series", "month"])

    highs = highs.join(covered, on="series").drop(columns="series")
    return highs.assign(ticker=highs["ticker"].astype("str"))


def combine(parts: Sequence[pd.DataFrame], months: int | None) -> tuple[pd.DataFrame, list[str]]:
    """One row per ticker and month, in order, without the tickers whose files contradict each other."""
    highs = newest_months(pd.concat(parts, ignore_index=True), "ticker", months)
    shared = highs.duplicated(_KEY, keep=False)
    if not shared.any():
        return highs.sort_values(_KEY, ignore_index=True), []

    rivals = highs[shared].sort_values(["open", "date"], ascending=[False, True], kind="stable")
    months_of_rivals = rivals.groupby(_KEY)
    winners = rivals.assign(
        first_date=months_of_rivals["first_date"].transform("min"),
        last_date=months_of_rivals["last_date"].transform("max"),
    ).drop_duplicates(_KEY)
    disputes = _disputes(rivals, winners)
    highs = pd.concat([highs[~shared], winners])
    return highs[~highs["ticker"].isin(disputes)].sort_values(_KEY, ignore_index=True), [*disputes.values()]


def as_text(highs: pd.DataFrame) -> list[tuple[str, ...]]:
    """The rows as they are staged. An open keeps every digit."""
    days = {
        column: np.datetime_as_string(highs[column].to_numpy(), unit="D").tolist()
        for column in ("date", "first_date", "last_date")
    }
    return list(
        zip(
            highs["ticker"].tolist(),
            [day[:7] for day in days["date"]],
            days["date"],
            map(repr, highs["open"].tolist()),
            ["" if volume is pd.NA else str(volume) for volume in highs["volume"].tolist()],
            days["first_date"],
            days["last_date"],
            strict=True,
        )
    )


def _disputes(rivals: pd.DataFrame, winners: pd.DataFrame) -> dict[str, str]:
    """A file that covers the winning date must have the winning row. If not, one file is out of date."""
    pairs = rivals.merge(winners, on=_KEY, suffixes=("", "_won"))
    agrees = (
        (pairs["date"] == pairs["date_won"])
        & (pairs["open"] == pairs["open_won"])
        & (pairs["volume"].astype("string").fillna("") == pairs["volume_won"].astype("string").fillna(""))
    )
    disputed = pairs[pairs["date_won"].between(pairs["first_date"], pairs["last_date"]) & ~agrees]
    return {
        row["ticker"]: f"{row['file_won']} and {row['file']} disagree about {row['ticker']}: the first has "
        f"the open {row['open_won']} and the volume {row['volume_won']} on {row['date_won']:%Y-%m-%d}, "
        f"and the second covers that date without that row\n  {LOAD_IN_TURN}"
        for row in disputed.drop_duplicates("ticker").to_dict("records")
    }
