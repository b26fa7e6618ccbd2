"""What a function returns from pandas, numpy or Arrow arrives as a user would expect it, or is refused."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pydantic import BaseModel

from slotwise.values.codec import decode, encode

SALES = pd.DataFrame({"region": ["north", "south", "north"], "year": [1, 1, 2], "amount": [10, 20, 5]})
TOTALS = [{"region": "north", "amount": 15}, {"region": "south", "amount": 20}]
DAY = datetime(2026, 1, 31)


class Total(BaseModel):
    amount: int


ARRIVALS = {
    "groups": (SALES.groupby("region")[["amount"]].sum(), TOTALS),
    "two keys": (SALES.groupby(["region", "year"]).sum()[:1], [{"region": "north", "year": 1, "amount": 10}]),
    "filtered": (SALES[SALES.amount < 20][["amount"]], [{"amount": 10}, {"amount": 5}]),
    "copied index": (SALES[["year"]].set_index("year", drop=False)[:1], [{"year": 1}]),
    "described": (SALES[["amount"]].describe()[:1], [{"index": "count", "amount": 3.0}]),
    "by date": (pd.DataFrame({"n": [1]}, pd.to_datetime([DAY])), [{"index": DAY, "n": 1}]),
    "no rows": (SALES[:0], []),
    "series of groups": (SALES.groupby("region").amount.sum(), {"north": 15, "south": 20}),
    "counts": (SALES.year.value_counts(), {1: 2, 2: 1}),
    "series of two keys": (
        SALES.groupby(["region", "year"]).size()[:1],
        [{"region": "north", "year": 1, "value": 1}],
    ),
    "column": (SALES.amount, [10, 20, 5]),
    "row": (SALES.iloc[1], {"region": "south", "year": 1, "amount": 20}),
    "unique": (SALES.region.unique(), ["north", "south"]),
    "columns": (SALES.columns, ["region", "year", "amount"]),
    "gaps": (
        pd.DataFrame(
            {"f": [np.nan], "t": [pd.NaT], "i": pd.array([None], "Int64"), "s": pd.array([None], "str")}
        ),
        [dict.fromkeys("ftis")],
    ),
    "missing scalars": ([pd.NaT, pd.NA, np.float64("nan"), np.datetime64("NaT", "ns")], [None] * 4),
    "big integers": (pd.Series([2**62 + 1, None], dtype="Int64"), [2**62 + 1, None]),
    "short floats": (
        [pd.Series([0.1, None], dtype=kind) for kind in ("float32", "Float32", "float32[pyarrow]")],
        [[0.1, None]] * 3,
    ),
    "categories": (pd.Categorical(["a", None]), ["a", None]),
    "periods": (pd.period_range("2026-01", periods=1, freq="M"), ["2026-01"]),
    "zones": (pd.Series([pd.Timestamp(DAY, tz=UTC)]), [DAY.replace(tzinfo=UTC)]),
    "numpy scalars": (
        [np.int64(1), np.True_, np.float32(0.1), np.str_("a"), np.array(2)],
        [1, True, 0.1, "a", 2],
    ),
    "numpy times": (np.array([DAY], "datetime64[ns]"), [DAY]),
    "numpy days": (np.datetime64("2026-01-31"), DAY.date()),
    "numpy lengths": (np.array([10**9], "timedelta64[ns]"), [timedelta(seconds=1)]),
    "nanoseconds": (np.datetime64(1, "ns"), "1970-01-01T00:00:00.000000001"),
    "table of numbers": (np.eye(2, dtype=int), [[1, 0], [0, 1]]),
    "records": (SALES[["amount"]][:1].to_records(index=False), [{"amount": 10}]),
    "masked": (np.ma.array([1, 2], mask=[False, True]), [1, None]),
    "arrow table": (pa.Table.from_pylist(TOTALS), TOTALS),
    "arrow reader": (pa.Table.from_pylist(TOTALS).to_reader(), TOTALS),
    "arrow column": (pa.chunked_array([[Decimal("1.10"), None]]), [Decimal("1.10"), None]),
    "arrow scalars": ([pa.scalar(date(2026, 1, 31)), pa.scalar(0.1, pa.float32())], [DAY.date(), 0.1]),
    "arrow map": (pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8())), [{"a": 1}]),
    "model": (Total(amount=1), {"amount": 1}),
}


@pytest.mark.parametrize("name", ARRIVALS)
def test_a_value_arrives_whole_and_in_plain_types(name):
    returned, expected = ARRIVALS[name]

    assert repr(decode(encode(returned))) == repr(expected)


@pytest.mark.parametrize(
    ("returned", "said"),
    [
        (pd.concat([SALES, SALES], axis=1), "2 columns named 'region'"),
        (SALES.groupby("year").agg({"year": "count"}), "2 columns named 'year'"),
        (SALES.groupby("region").agg({"amount": ["min", "max"]}), "several levels"),
        (SALES.set_index("region").amount, "reset_index"),
        (SALES.groupby("region"), "DataFrameGroupBy cannot be stored"),
        (pa.table([[1], [2]], ["a", "a"]), "2 columns named 'a'"),
        (np.array([1j]), "complex128 cannot be stored"),
        (np.timedelta64(1, "M"), "no date or length of time"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_value_that_would_lose_something_is_refused(returned, said):
    with pytest.raises(TypeError, match=said):
        encode(returned)
