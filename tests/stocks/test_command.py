import csv
import io
import json
import lzma
import pickle
import tarfile
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from inspect import signature
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from prefect import flow
from prefect.settings import get_current_settings

from slotwise.cli.services.stocks import stocks
from slotwise.flows.stock_etl import stock_etl
from slotwise.stocks.sources import SAMPLE
from tests.stocks.helpers import error_of, stored, succeeded, write
from tests.stocks.make_sample import sample
from tests.support.environment import SHARED, needs_shared
from tests.support.processes import run


def answers(text):
    return [{**row, "open": float(row["open"])} for row in csv.DictReader(io.StringIO(text))]


def test_a_bare_run_loads_the_sample_into_a_warehouse_of_its_own(slotwise):
    result = succeeded(slotwise("stocks"))

    assert len(stored("sample.duckdb")) == 36 == result.stdout.count("MADEUP-")
    assert not Path("stocks.duckdb").exists()


def test_the_sample_stays_out_of_a_table_of_real_prices(slotwise):
    write("ACME.csv", "2024-01-15,1.5,7")
    succeeded(slotwise("stocks", "--source", "ACME.csv"))

    assert "holds real prices" in error_of(slotwise("stocks", "--warehouse", "stocks.duckdb"))
    assert len(stored()) == 1


def test_the_largest_file_starts_first(slotwise, caplog):
    write("in/A.csv", "2024-01-15,1.5,7")
    write("in/B.csv", "2024-01-15,1.5,7", "2024-01-16,1.5,7")

    succeeded(slotwise("stocks", "--source", "in", "--concurrency", 1))

    names = [getattr(record, "task_run_name", "") for record in caplog.records]
    assert names.index("extract B") < names.index("extract A")


def test_the_sample_is_what_its_script_makes():
    assert {file.name: file.read_text() for file in SAMPLE.glob("*.csv")} == dict(sample())


@needs_shared
def test_the_three_real_files_give_their_answers(slotwise):
    folder = SHARED / "prices/sample"

    result = succeeded(slotwise("stocks", "--source", folder, "--months", "all", "--format", "csv"))

    assert answers(result.stdout) == answers((folder / "expected.csv").read_text())


@needs_shared
def test_505_real_files_give_their_answers(slotwise):
    with tarfile.open(SHARED / "prices/sp500.tar.xz") as archive:
        archive.extractall("prices", filter="data")

    result = succeeded(slotwise("stocks", "--source", "prices", "--months", "all", "--format", "csv"))

    expected = lzma.decompress((SHARED / "prices/sp500-expected.csv.xz").read_bytes()).decode()
    assert answers(result.stdout) == answers(expected)


def test_standard_output_holds_only_the_result(slotwise):
    write("A.csv", "2024-01-02,1.5,10", "2024-01-03,2.5,")

    result = succeeded(slotwise("stocks", "--source", "A.csv", "--format", "json"))

    assert json.loads(result.stdout) == [
        {"ticker": "A", "month": "2024-01", "date": "2024-01-03", "open": 2.5, "volume": None}
    ]


def test_months_end_with_each_tickers_own_newest_row(slotwise):
    write("in/OLD.csv", "2019-11-05,1,1", "2019-12-05,2,1", "2020-01-05,3,1")
    write("in/NEW.csv", "2024-01-05,4,1", "2024-03-05,5,1")

    succeeded(slotwise("stocks", "--source", "in", "--months", 2))

    assert [row[:2] for row in stored()] == [
        ("NEW", "2024-03-05"),
        ("OLD", "2019-12-05"),
        ("OLD", "2020-01-05"),
    ]


def test_a_bad_file_fails_the_run_after_the_others_load(slotwise):
    """In a process of its own, where Prefect's log is part of standard error."""
    for number in range(30):
        write(f"in/T{number}.csv", "2024-01-02,1,1")
    write("in/T7.csv", "2024-01-02,1,1", "2024-01-03,oops,1", "2024-01-04,1,1")

    result = run("slotwise", "stocks", "--source", "in", "--format", "csv")

    error = error_of(result)
    assert len(answers(result.stdout)) == 29
    assert "T7.csv, line 3" in error and "oops" in error
    assert len(stored()) == 29


def test_reading_options_reach_the_reader(slotwise):
    Path("A.csv").write_bytes("Wann;Früh;Stück\n01.02.2024;1,234;5\n".encode("cp1252"))
    columns = ["--column", "date=Wann", "--column", "open=Früh", "--column", "volume=Stück"]
    options = ["--date-order", "dmy", "--decimal", ",", "--encoding", "cp1252"]

    succeeded(slotwise("stocks", "--source", "A.csv", *columns, *options))

    assert stored() == [("A", "2024-02-01", 1.234, 5)]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--months", "0"], "--months"),
        (["--months", "many"], "--months"),
        (["--concurrency", "0"], "--concurrency"),
        (["--keep", "-1"], "--keep"),
        (["--table", "x; DROP TABLE y"], "--table"),
        (["--warehouse", "snowflake/prod"], "snowflake-connector/NAME"),
        (["--stage", "prices"], "only for Snowflake"),
        (["--stage", "prices", "--warehouse", "snowflake-connector/x"], "cannot read a folder"),
        (["--staging", "s3://bucket/prices"], "s3-bucket/NAME"),
        (["--staging", "gcs-bucket/prices"], "s3-bucket/NAME"),
        (["--column", "close=X"], "--column"),
        (["--source", ""], "--source"),
        (["--source", "{ticker}.csv"], "no ticker is named"),
        (["..", "--source", "in/{ticker}/prices.csv"], "out of the folder"),
        (["AAPL"], "Add --source"),
        (["."], "Put --source before it"),
    ],
)
def test_wrong_usage_exits_2_and_writes_nothing(slotwise, arguments, cause):
    result = slotwise("stocks", *arguments)

    assert cause in error_of(result, code=2)
    assert (result.stdout, list(Path().iterdir())) == ("", [])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--source", "absent.csv"], "absent.csv: there is no such file"),
        (["--source", "."], "holds no price file"),
        (["--staging", "s3-bucket/absent"], "no block s3-bucket/absent"),
        (["--warehouse", "snowflake-connector/absent"], "no block snowflake-connector/absent"),
        (["--staging", "notes.md/under"], "cannot be written"),
        (["--warehouse", "notes.md/under.duckdb"], "cannot be loaded"),
    ],
)
def test_a_users_mistake_gets_its_cause_and_exits_1(slotwise, arguments, cause):
    Path("notes.md").touch()

    assert cause in error_of(slotwise("stocks", *arguments))


def test_a_flow_can_call_it_from_a_thread_and_gets_a_small_summary(slotwise, capsys):
    write("A.csv", "2024-01-02,1,1", "2024-01-03,0,1", "2024-01-04,,1", "2024-02-01,2,1")

    @flow
    def caller():
        with ThreadPoolExecutor() as pool:
            return pool.submit(copy_context().run, stock_etl, source="A.csv", months="all").result()

    summary = pickle.loads(pickle.dumps(caller()))

    assert (summary.tickers, summary.rows, summary.changed, summary.skipped) == (1, 2, 2, 2)
    assert capsys.readouterr().out == ""


def test_output_outlives_a_workers_temporary_folder(slotwise, monkeypatch, unique):
    with TemporaryDirectory(suffix="prefect") as scratch:
        monkeypatch.chdir(scratch)
        summary = stock_etl(warehouse=f"{unique}.duckdb")
        monkeypatch.undo()

    assert len(stored(get_current_settings().home / "slotwise" / f"{unique}.duckdb")) == 36
    assert Path(summary.staged, "price_MADEUP-A.csv").exists()


def test_every_flag_is_a_described_parameter_of_the_flow():
    described = {name for name, field in stock_etl.parameters.properties.items() if field.get("description")}

    assert described == set(signature(stocks).parameters)
