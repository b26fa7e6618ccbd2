from datetime import date

import pyarrow as pa

from slotwise.stocks.days import as_csv, combine_days, days_of
from slotwise.stocks.extract import Extracted
from slotwise.stocks.highs import combine

SCHEMA = pa.schema({"ticker": pa.string(), "date": pa.date32(), "open": pa.float64(), "volume": pa.int64()})
FIRST, SECOND = date(1969, 12, 30), date(1969, 12, 31)


def days(*files, months=None):
    """Each file is read into a part of its own."""
    found = Extracted()
    for number, rows in enumerate(files):
        table = pa.Table.from_pylist([dict(zip(SCHEMA.names, row, strict=True)) for row in rows], SCHEMA)
        found.add([(f"file{number}", table)], months)
    return combine_days(found.days, combine(found.highs, months)[0])


def lines(parts):
    return as_csv(parts).decode().replace('"', "").splitlines()[1:]


def test_a_day_that_two_parts_hold_is_sent_once_with_its_open():
    parts, disputes = days(
        [("A", FIRST, 1.5, 7), ("A", SECOND, 2.5, 8)], [("B", FIRST, 3.5, None), ("A", FIRST, None, 7)]
    )

    assert not disputes
    assert sorted(lines(parts)) == [
        "A,1969-12,1969-12-30,1.5,7,false",
        "A,1969-12,1969-12-31,2.5,8,false",
        "B,1969-12,1969-12-30,3.5,,false",
    ]


def test_parts_that_differ_on_a_day_fail_only_that_ticker():
    high = ("A", SECOND, 9.5, 1)

    parts, disputes = days([("A", FIRST, 1.5, 1), high], [("A", FIRST, 2.5, 1), high, ("B", FIRST, 3.5, 1)])

    assert lines(parts) == ["B,1969-12,1969-12-30,3.5,1,false"]
    assert disputes["A"].startswith("file0 and file1: A has rows that differ")


def test_a_batch_gets_only_the_newest_months_of_its_own_tickers():
    parts, _ = days([("A", FIRST, 1.5, 1), ("B", FIRST, 2.5, 1)], [("A", date(1970, 1, 5), 3.5, 1)], months=1)

    assert lines(days_of(parts, ["A"])) == ["A,1970-01,1970-01-05,3.5,1,false"]
