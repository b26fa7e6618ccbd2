from datetime import date, timedelta

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from slotwise.stocks.highs import as_frame, as_text, combine, monthly_highs, newest_months
from slotwise.stocks.staging import file_names

SCHEMA = pa.schema({"ticker": pa.string(), "date": pa.date32(), "open": pa.float64(), "volume": pa.int64()})


def highs(*files, months=None):
    tables = [
        (
            f"file{number}",
            pa.Table.from_pylist([dict(zip(SCHEMA.names, r, strict=True)) for r in rows], SCHEMA),
        )
        for number, rows in enumerate(files)
    ]
    prices = as_frame(tables)
    table, disputes = combine([monthly_highs(prices, newest_months(prices, "series", months))], months)
    return as_text(table), disputes


def day(number):
    return date(1969, 11, 20) + timedelta(number)


def by_the_rules(rows, months):
    best = {}
    for ticker, when, price, volume in rows:
        key = ticker, when.year * 12 + when.month
        if price and (key not in best or (price, best[key][0]) >= (best[key][1], when)):
            best[key] = when, price, volume
    return [
        (ticker, f"{when:%Y-%m}", str(when), repr(price), "" if volume is None else str(volume))
        for (ticker, month), (when, price, volume) in sorted(best.items())
        if months is None or max(m for t, m in best if t == ticker) - month < months
    ]


ROWS = st.lists(
    st.tuples(
        st.sampled_from(["A", "NA", "007"]),
        st.integers(0, 20).map(lambda n: day(n * 7)),
        st.sampled_from([None, -3.5, 1.0, 0.1 + 0.2, 2.0]),
        st.none() | st.integers(0, 2**63 - 1),
    ),
    min_size=1,
    max_size=40,
).filter(lambda rows: any(price for _, _, price, _ in rows))
MONTHS = st.none() | st.integers(1, 4)


@given(ROWS, MONTHS)
def test_any_rows_give_what_the_rules_give(rows, months):
    found, _ = highs(rows, months=months)

    assert [row[:5] for row in found] == by_the_rules(rows, months)


@given(ROWS, MONTHS, st.integers(0, 140))
def test_a_history_split_over_two_files_gives_the_same_highs(rows, months, cut):
    parts = [row for row in rows if row[1] < day(cut)], [row for row in rows if row[1] >= day(cut)]

    found, disputes = highs(*filter(None, parts), months=months)

    assert ([row[:5] for row in found], disputes) == (by_the_rules(rows, months), [])


def test_the_covered_dates_include_skipped_rows():
    [row], _ = highs([("A", day(1), None, 1), ("A", day(2), 5.0, 1), ("A", day(3), None, 1)])

    assert row[5:] == (str(day(1)), str(day(3)))


def test_two_copies_of_a_file_are_no_dispute():
    rows = [("A", day(1), 5.0, None), ("A", day(2), 4.0, 1)]

    assert highs(rows, rows) == highs(rows)


def test_files_that_contradict_each_other_fail_only_that_ticker():
    old = [("A", day(1), 50.0, 1), ("A", day(2), 4.0, 1), ("B", day(1), 1.0, 1)]
    corrected = [("A", day(1), 5.0, 1), ("A", day(2), 4.0, 1)]

    found, [dispute] = highs(old, corrected)

    assert [row[0] for row in found] == ["B"]
    assert "file0 and file1 disagree about A" in dispute


def test_files_that_differ_only_in_the_winning_volume_are_a_dispute():
    assert highs([("A", day(1), 5.0, 1)], [("A", day(1), 5.0, None)])[1]


@given(st.sets(st.text("aA/\\.%2Ff~ é", min_size=1, max_size=4) | st.text("aA", min_size=300, max_size=301)))
def test_staged_names_are_plain_and_distinct_in_any_letter_case(tickers):
    names = file_names(tickers).values()

    assert len({name.lower() for name in names}) == len(tickers)
    assert all(name.isascii() and len(name) < 255 and not set(name) & set("/\\ ") for name in names)
