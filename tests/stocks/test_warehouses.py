"""The table's rules, which hold alike in DuckDB and in Snowflake."""

import csv
import random
import subprocess
import sys
from datetime import date, timedelta
from pathlib import Path

import duckdb
import pytest

from slotwise.common.errors import SlotwiseError
from slotwise.flows.stock_etl import stock_etl
from slotwise.stocks.staging import Staged, open_staging
from slotwise.stocks.warehouses import open_warehouse
from slotwise.stocks.warehouses.upsert import TYPES, columns
from tests.stocks.helpers import ODD_TICKERS, error_of, plain, stored, write, write_tickers
from tests.support.processes import running


class Warehouse:
    def __init__(self, name, query):
        self.name, self.query = name, query

    def load(self, *rows, **options):
        if rows:
            write("A.csv", *rows)
        return stock_etl(source="A.csv", warehouse=self.name, months="all", **options)

    def rows(self, table="stock_data"):
        return plain(self.query(f"SELECT ticker, date, open, volume FROM {table}"))


def query_duckdb(sql):
    with duckdb.connect("stocks.duckdb") as database:
        return database.execute(sql).fetchall()


@pytest.fixture(params=["duckdb", "snowflake"])
def warehouse(request, slotwise, unique):
    if request.param == "duckdb":
        return Warehouse("stocks.duckdb", query_duckdb)
    snowflake = request.getfixturevalue("snowflake")
    return Warehouse(snowflake.save(unique), lambda sql: snowflake.query(unique, sql))


def test_a_rerun_changes_nothing(warehouse):
    first = warehouse.load("2024-01-02,0.30000000000000004,9007199254740993", "2024-02-02,2,")
    second = warehouse.load()

    assert (first.changed, second.changed) == (2, 0)
    assert warehouse.rows() == [("A", "2024-01-02", 0.1 + 0.2, 2**53 + 1), ("A", "2024-02-02", 2, None)]


def test_a_corrected_source_replaces_the_stored_row_downward_too(warehouse, caplog):
    warehouse.load(
        *["2024-01-02,5,1", "2024-01-15,99,1"],
        *["2024-02-02,5,1", "2024-02-29,99,1"],
        *["2024-03-04,5,1"],
        *["2024-04-02,5,1", "2024-04-30,99,1"],
    )

    warehouse.load(
        *["2024-01-02,5,1", "2024-01-15,9,1"],  # lowered
        *["2024-02-02,5,1"],  # left out, which withdraws nothing
        *["2024-03-04,5,"],  # only the volume
        *["2024-04-02,5,1", "2024-04-30,,1"],  # blanked, on the source's last day
    )

    assert [row[1:] for row in warehouse.rows()] == [
        ("2024-01-15", 9, 1),
        ("2024-02-29", 99, 1),
        ("2024-03-04", 5, None),
        ("2024-04-02", 5, 1),
    ]
    assert "changed the stored high of 3 closed months" in caplog.text
    assert "such as 2024-02-29 in 2024-02 of A, so that day's stored price still counts" in caplog.text


def test_a_day_that_is_corrected_downward_gives_the_high_back_to_another(warehouse):
    warehouse.load("2024-01-02,90,1", "2024-01-10,94.79,2", "2024-01-30,91,3")
    warehouse.load("2024-01-31,99.5,4")
    warehouse.load("2024-01-31,89.5,4")

    assert warehouse.rows() == [("A", "2024-01-10", 94.79, 2)]
    assert [row[2] for row in warehouse.rows("stock_data_daily")] == [90, 94.79, 91, 89.5]


@pytest.mark.parametrize("seed", [1, 2])
def test_after_any_loads_each_month_holds_the_high_of_each_days_latest_price(warehouse, seed):
    """Each of the 40 tickers gets its own sequence of whole, partial, scattered and one-day loads."""
    draw, known = random.Random(seed), {}
    days = [date(2023, 12, 20) + timedelta(n) for n in range(50)]
    for _ in range(4):
        rows = []
        for ticker in range(40):
            start, end = sorted(draw.sample(range(len(days)), 2))
            chosen = draw.choice([days, days[start:end], draw.sample(days, 4), [draw.choice(days)]])
            rows += [(f"T{ticker}", day, draw.randint(1, 12) / 10, draw.randrange(99)) for day in chosen]
        write("A.csv", *draw.sample(rows, len(rows)), header="ticker,date,open,volume")
        known |= {row[:2]: row for row in rows}
        highest_last = sorted(known.values(), key=lambda row: (row[2], -row[1].toordinal()))

        warehouse.load()

        assert warehouse.rows() == plain({(row[0], row[1].month): row for row in highest_last}.values())
    assert warehouse.rows("stock_data_daily") == plain(known.values())


def test_a_month_of_which_only_the_high_is_stored_is_never_guessed(warehouse):
    warehouse.query(f"CREATE TABLE stock_data ({columns(TYPES)})")
    warehouse.query("INSERT INTO stock_data VALUES ('A', '2024-01', '2024-01-10', 94.79, 2)")
    warehouse.load("2024-01-15,99.5,1")
    warehouse.load("2024-01-15,89.5,1")
    assert warehouse.rows() == [("A", "2024-01-10", 94.79, 2)]

    with pytest.raises(SlotwiseError, match=r"(?s)lowers the high of A 2024-01.*Load the whole month"):
        warehouse.load("2024-01-02,1,1", "2024-01-10,50,2")
    assert [row[2] for row in warehouse.rows("stock_data_daily")] == [94.79, 89.5]

    warehouse.load("2024-01-02,1,1", "2024-01-10,50,2", "2024-01-31,92,3")
    warehouse.load("2024-01-31,2,3")
    assert warehouse.rows() == [("A", "2024-01-15", 89.5, 1)]


def test_a_month_whose_row_was_deleted_begins_anew(warehouse):
    warehouse.load("2024-01-10,99,1")
    warehouse.query("DELETE FROM stock_data")

    warehouse.load("2024-01-11,5,1")

    assert warehouse.rows() == warehouse.rows("stock_data_daily") == [("A", "2024-01-11", 5, 1)]


@pytest.mark.parametrize("second", ["1.2,30", "1.1,19"])
def test_several_bars_a_day_fail_their_ticker_alone(slotwise, second):
    write("in/A.csv", "2024-03-14,09:00,1.1,30", f"2024-03-14,09:01,{second}", header="date,time,open,volume")
    write("in/B.csv", "2024-03-14,5,7", "2024-03-14,5,7", "2024-03-14,,")

    with pytest.raises(
        SlotwiseError, match=r"(?s)A has rows that differ .* 2 on 2024-03-14.*--column ticker"
    ):
        stock_etl(source="in")

    assert stored(table="stock_data_daily") == stored() == [("B", "2024-03-14", 5, 7)]


def test_files_that_differ_on_a_day_below_the_high_fail_their_ticker(slotwise):
    for name, price in [("old", 3), ("new", 2)]:
        write(
            f"in/{name}.csv", "A,2024-03-13,9,1", f"A,2024-03-14,{price},1", header="ticker,date,open,volume"
        )

    with pytest.raises(SlotwiseError, match="one at a time"):
        stock_etl(source="in")


def test_a_partial_month_replaces_a_row_outside_its_dates_only_by_beating_it(warehouse):
    def load(rows):
        write("A.csv", *rows, header="ticker,date,open,volume")
        return warehouse.load()

    load([f"{ticker},2024-01-10,50,1" for ticker in "ABCDE"])

    summary = load(
        [
            "A,2024-01-20,40,2",
            "B,2024-01-05,40,2",
            "C,2024-01-20,60,2",
            "D,2024-01-20,50,2",
            "E,2024-01-05,50,2",
        ]
    )

    assert [row[1][-2:] for row in warehouse.rows()] == ["10", "10", "20", "10", "05"]
    assert (summary.changed, summary.kept) == (2, 3)


def test_tickers_are_unchanged_from_input_to_staged_file_to_table(warehouse):
    expected = write_tickers("A.csv", ODD_TICKERS)

    summary = warehouse.load()

    assert warehouse.rows() == expected
    files = list(Path("staging").rglob("price_*"))
    assert {file.parent for file in files} == {Path(summary.staged).relative_to(Path.cwd())}
    staged = [row["ticker"] for file in files for row in csv.DictReader(file.read_text().splitlines())]
    assert sorted(staged) == sorted(ODD_TICKERS)


def test_a_reserved_word_can_name_the_table(warehouse):
    warehouse.load("2024-01-02,1,1", table="order")

    assert len(warehouse.rows('"ORDER"')) == 1


def test_a_table_that_would_round_the_open_is_refused(warehouse):
    warehouse.query("CREATE TABLE stock_data (ticker TEXT, month TEXT, date DATE, open INT, volume BIGINT)")

    with pytest.raises(SlotwiseError, match="open DOUBLE"):
        warehouse.load("2024-01-02,1.5,1")

    assert warehouse.rows() == []


def test_a_staged_file_that_lost_a_row_loads_nothing(warehouse):
    summary = warehouse.load("2024-01-02,1,1")
    staging = open_staging("staging")
    short = Path(summary.staged, "price_A.csv").read_bytes().replace(b"A,", b"B,")
    staging.store.write(f"{staging.folder}/price_B.csv", short)

    with pytest.raises(SlotwiseError, match=r"2 rows went to .* but 1 came back"):
        open_warehouse(warehouse.name, "stock_data", None, staging).load(Staged(staging, ["price_B.csv"], 2))

    assert [row[0] for row in warehouse.rows()] == ["A"]


def test_duplicates_that_someone_else_wrote_are_reported(warehouse):
    warehouse.load("2024-01-02,1,1")
    warehouse.query("INSERT INTO stock_data SELECT * FROM stock_data")

    with pytest.raises(SlotwiseError, match="holds 2 rows for the 1 month"):
        warehouse.load()


def test_a_locked_duckdb_file_gets_its_cause_and_remedy(slotwise):
    hold = "import duckdb, time; held = duckdb.connect('sample.duckdb'); print(flush=True); time.sleep(600)"
    with running([sys.executable, "-c", hold], stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()

        assert "locked by another program" in error_of(slotwise("stocks"))


def test_a_new_duckdb_file_gets_its_folder_and_schema(slotwise):
    stock_etl(warehouse="new/folder/it's.duckdb", table="prices.highs")

    assert len(stored("new/folder/it's.duckdb", "prices.highs")) == 36
