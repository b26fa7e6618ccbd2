import gzip
import io
import zipfile
from datetime import date, datetime
from decimal import Decimal

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from slotwise.stocks.prices import containers, is_price_file, stem
from tests.stocks.prices.reading import read, refusal, rows, saved, workbook
from tests.support.processes import run

TEXT = "Datum;Eröffnung;Volumen\n2024-01-15;1,5;10\n"
ANSWER = [("LABEL", "2024-01-15", 1.5, 10)]


def as_parquet(**columns):
    file = io.BytesIO()
    parquet.write_table(pa.table(columns), file)
    return file.getvalue()


def test_hidden_and_lock_files_are_not_input():
    names = [
        "A.csv",
        "A.TXT",
        "A.csv.gz",
        "A.xlsx",
        "A.parquet",
        "._A.csv",
        "~$A.xlsx",
        ".~lock.A.csv#",
        "A.md",
    ]
    assert [name for name in names if is_price_file(f"prices/{name}")] == names[:5]


@pytest.mark.parametrize("name", ["0700.HK.csv", "prices/0700.HK.CSV.GZ", "0700.HK.xlsx", "0700.HK"])
def test_a_stem_keeps_the_dots_of_its_ticker(name):
    assert stem(name) == "0700.HK"


def test_the_columns_have_their_promised_types():
    types = {"ticker": pa.string(), "date": pa.date32(), "open": pa.float64(), "volume": pa.int64()}
    assert read(TEXT).table.schema == read("Date,Open\n2024-01-15,1.5\n").table.schema == pa.schema(types)


def test_a_clean_file_is_read_without_importing_pandas():
    script = (
        "import sys; from slotwise.stocks.prices import *; "
        "read_prices(b'date,open,volume\\n2024-01-15,1.5,1\\n2024-01-16,,\\n', 'f', 'F', ReadOptions()); "
        "print('pandas' in sys.modules)"
    )
    assert run("python", "-c", script).stdout == "False\n"


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le"])
def test_another_encoding_must_be_named(encoding):
    message = refusal(TEXT.encode(encoding))
    assert "line 1: the text is not UTF-8" in message
    assert "--encoding" in message
    assert rows(TEXT.encode(encoding), encoding=encoding) == ANSWER


@pytest.mark.parametrize("named", ["utf-8", "cp1252"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_byte_order_mark_names_the_encoding(encoding, named):
    assert rows(f"\ufeff{TEXT}".encode(encoding), encoding=named) == ANSWER


def test_gzip_is_read_to_its_last_member():
    assert rows(gzip.compress(TEXT[:30].encode()) + gzip.compress(TEXT[30:].encode())) == ANSWER


CONTAINERS = {
    "gzip": lambda size: gzip.compress((TEXT + "2024-01-15;1,5;10\n" * size).encode()),
    "spreadsheet": lambda size: workbook(Prices=[["Date", "Open"], *[["2024-01-15", 1.5]] * (size // 5)]),
    "Parquet": lambda size: as_parquet(date=["2024-01-15"] * size, open=[1.5] * size),
}


@pytest.mark.parametrize("kind", CONTAINERS)
def test_a_container_cut_short_is_refused(kind):
    assert f"the {kind} file is damaged or was cut short" in refusal(CONTAINERS[kind](10)[:-9])


@pytest.mark.parametrize("kind", CONTAINERS)
def test_the_size_limit_counts_what_is_decompressed(kind, monkeypatch):
    monkeypatch.setattr(containers, "MAX_BYTES", 50_000)
    monkeypatch.setattr("slotwise.stocks.prices.workbook.MAX_BYTES", 50_000)
    data = CONTAINERS[kind](5000)
    assert len(data) < 50_000
    assert "larger than the limit" in refusal(data)


def test_long_text_that_parquet_stores_once_counts_in_each_row():
    long = pa.DictionaryArray.from_arrays([0] * 1000, ["x" * 10**6])
    assert "larger than the limit" in refusal(
        as_parquet(ticker=long, date=["2024-01-15"] * 1000, open=[1] * 1000)
    )


def test_a_sheet_with_a_cell_in_its_far_corner_is_refused():
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    assert "larger than the limit" in refusal(saved(book))


def test_a_zip_archive_is_named_for_what_it_is():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("prices.csv", TEXT)
    assert "Unpack it" in refusal(file.getvalue())


def test_a_sheet_may_mix_typed_cells_and_text():
    content = [
        ["Made-up prices"],
        ["Ticker", "Date", "Open", "Volume", None],
        [7203, datetime(2024, 1, 15, 23, 30), 10.216, 5e9, "a remark"],
        ["000973", "2024-01-16", "1.234,5", None],
        ["Source: none"],
    ]
    assert rows(workbook(About=[["Nothing here"]], Empty=[], Prices=content)) == [
        ("7203", "2024-01-15", 10.216, 5_000_000_000),
        ("000973", "2024-01-16", 1234.5, None),
    ]


def test_an_error_in_a_sheet_gives_the_row_that_people_see():
    content = [[], [], [None, "Date", "Open"], [None, date(2024, 1, 15), "high"]]
    assert "sheet 'Prices', row 4: the open 'high'" in refusal(workbook(Prices=content))


def test_several_sheets_must_name_their_tickers():
    def sheet(*ticker):
        return [["Date", "Open", *["Ticker"] * len(ticker)], [date(2024, 1, 15), 1.5, *ticker]]

    assert [row[0] for row in rows(workbook(One=sheet("F"), Two=sheet("RF")))] == ["F", "RF"]
    assert "several sheets hold prices" in refusal(workbook(One=sheet(), Two=sheet()))


def test_dates_that_a_spreadsheet_has_swapped_are_refused():
    content = [["Date", "Open"], [date(2024, 11, 1), 1], [date(2024, 12, 1), 2], ["13/01/2024", 3]]
    assert "swapped" in refusal(workbook(Prices=content))


@pytest.mark.parametrize(
    "opens", [pa.array([10.216]), pa.array([10.216], pa.float32()), [Decimal("10.216")], ["10,2160"]]
)
def test_parquet_gives_its_values_whatever_their_types(opens):
    midnight = pa.array([pd.Timestamp("2024-01-15", tz="Asia/Tokyo")])
    data = as_parquet(Ticker=["NA"], Date=midnight, Open=opens, Volume=[2**53 + 1], Tags=[[1, 2]])
    assert rows(data) == [("NA", "2024-01-15", 10.216, 2**53 + 1)]


def test_an_error_in_parquet_gives_the_row():
    assert "row 2: the date is missing" in refusal(
        as_parquet(date=[date(2024, 1, 15), None], open=[1.5, 2.5])
    )


@pytest.mark.parametrize("save", [pd.DataFrame.to_parquet, pd.DataFrame.to_excel, pd.DataFrame.to_csv])
@pytest.mark.parametrize("by_ticker", [False, True])
@pytest.mark.parametrize("index", ["Date", None])
def test_a_frame_with_two_levels_of_columns_is_read_however_it_is_saved(save, by_ticker, index):
    columns = pd.MultiIndex.from_product([["Open", "Volume"], ["F", "RF"]], names=["Price", "Ticker"])
    frame = pd.DataFrame([[1.5, 2.5, 10, 20]], pd.DatetimeIndex(["2024-01-15"], name=index), columns)
    file = io.BytesIO()
    save(frame.swaplevel(axis=1).sort_index(axis=1) if by_ticker else frame, file)
    assert rows(file.getvalue()) == [("F", "2024-01-15", 1.5, 10), ("RF", "2024-01-15", 2.5, 20)]
