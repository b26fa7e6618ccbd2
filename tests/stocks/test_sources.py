import gzip
import os
import sys
from pathlib import Path

import pytest
from prefect.blocks.system import Secret
from prefect.filesystems import LocalFileSystem

from slotwise.common.errors import SlotwiseError
from slotwise.storage.base import MAX_BYTES
from slotwise.storage.web import Web
from tests.stocks.helpers import error_of, prices, stored, succeeded, write, write_tickers

ROW = "2024-01-15,5,7"
NAMED = {"header": "date,open,volume,ticker"}


def tickers():
    return [row[0] for row in stored()]


def test_a_named_ticker_finds_its_own_file_and_no_other(slotwise):
    for price, name in enumerate(["F_data.csv", "RF.csv", "FB.csv", "F.B.csv", "cvx.csv", "BRK%2FA.csv"], 1):
        write(f"in/{name}", f"2024-01-15,{price},7")

    succeeded(slotwise("stocks", "F", "F", "CVX", "BRK/A", "--source", "in"))

    assert [(row[0], row[2]) for row in stored()] == [("BRK/A", 6), ("CVX", 5), ("F", 1)]


def test_a_named_ticker_without_a_file_fails_after_the_others_load(slotwise):
    write("in/RF.csv", ROW)

    assert "no file for F," in error_of(slotwise("stocks", "F", "RF", "--source", "in"))
    assert tickers() == ["RF"]


def test_hidden_files_lock_files_and_subfolders_are_not_input(slotwise):
    write("in/A.csv", ROW)
    for name in (".B.csv", "~$C.xlsx", "notes.md", "old.csv/D.csv"):
        write(f"in/{name}", ROW)

    succeeded(slotwise("stocks", "--source", "in"))

    assert tickers() == ["A"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no such name")
def test_a_file_whose_name_is_not_text_is_read(slotwise):
    write(os.fsdecode(b"in/caf\xe9.csv"), f"{ROW},A", **NAMED)

    succeeded(slotwise("stocks", "--source", "in"))

    assert tickers() == ["A"]


def test_slotwises_own_output_in_a_folder_is_not_taken_for_prices(slotwise, caplog):
    write("in/A.csv", "2024-01-15,99,7")
    Path("in/highs.csv").write_text(succeeded(slotwise("stocks", "--source", "in", "--format", "csv")).stdout)
    write("in/A.csv", ROW)

    succeeded(slotwise("stocks", "--source", "in"))

    assert stored() == [("A", "2024-01-15", 5, 7)]
    assert "highs.csv: passed over" in caplog.text
    assert "holds no prices" in error_of(slotwise("stocks", "--source", next(Path("staging").iterdir())))


def test_one_named_ticker_labels_a_file_that_names_none(slotwise):
    write("Download (3).csv", ROW)

    succeeded(slotwise("stocks", "^GSPC", "--source", "Download (3).csv"))

    assert tickers() == ["^GSPC"]


def test_a_named_ticker_never_relabels_a_file_that_names_another(slotwise):
    write("F.csv", f"{ROW},RF", **NAMED)

    assert "no row for F, only for RF" in error_of(slotwise("stocks", "F", "--source", "F.csv"))
    assert not Path("stocks.duckdb").exists()


def test_a_file_found_by_name_keeps_its_own_spelling_of_the_ticker(slotwise, caplog):
    write("in/AAPL.csv", f"{ROW},AAPL.US", **NAMED)

    succeeded(slotwise("stocks", "AAPL", "--source", "in"))

    assert tickers() == ["AAPL.US"]
    assert "names its ticker AAPL.US" in caplog.text


def test_named_tickers_pick_from_a_file_of_many(slotwise):
    write_tickers("all.csv", ["F", "RF", "NA", "T"])

    error = error_of(slotwise("stocks", "F", "na", "GONE", "--source", "all.csv"))

    assert tickers() == ["F", "NA"]
    assert "no row for GONE" in error


def test_a_named_ticker_whose_rows_are_all_skipped_is_a_failure(slotwise):
    write("all.csv", f"{ROW},A", "2024-01-15,,7,B", **NAMED)

    assert "no row of B has an open" in error_of(slotwise("stocks", "A", "B", "--source", "all.csv"))


def test_a_ticker_in_two_files_is_merged_unless_they_disagree(slotwise):
    write("in/early.csv", "2024-01-02,9,1,A", "2024-01-02,9,1,B", **NAMED)
    write("in/late.csv", "2024-01-20,3,1,A", "2024-02-01,4,1,A", "2024-01-02,8,1,B", **NAMED)

    error = error_of(slotwise("stocks", "--source", "in"))

    assert stored() == [("A", "2024-01-02", 9, 1), ("A", "2024-02-01", 4, 1)]
    assert "early.csv and" in error and "late.csv disagree about B" in error


def test_a_path_template_cannot_be_led_out_of_its_folder(slotwise):
    write("in/A.csv", ROW)
    write("private.csv", ROW)

    error = error_of(slotwise("stocks", "A", "../private", "--source", "in/{ticker}.csv"))

    assert tickers() == ["A"]
    assert "no such file" in error


def test_a_local_file_system_block_is_a_source(slotwise, unique):
    LocalFileSystem(basepath=str(write("in/A.csv", ROW).parent.absolute())).save(unique)

    succeeded(slotwise("stocks", "--source", f"local-file-system/{unique}"))

    assert tickers() == ["A"]


def test_a_file_past_the_limit_is_refused_unread(slotwise):
    with Path("A.csv").open("wb") as file:
        file.truncate(MAX_BYTES * 200)

    assert "larger than the limit" in error_of(slotwise("stocks", "--source", "A.csv"))


def test_a_url_template_quotes_the_ticker_and_labels_the_file(slotwise, site):
    site.replies = {f"/{name}.csv?s={name}": [prices(ROW)] for name in ("M%26M.NS", "BRK%2FA", "%5EGSPC")}

    succeeded(
        slotwise("stocks", "M&M.NS", "BRK/A", "^GSPC", "--source", site.url + "/{ticker}.csv?s={ticker}")
    )

    assert tickers() == ["BRK/A", "M&M.NS", "^GSPC"]


def test_a_plain_url_is_one_file_named_by_its_stem(slotwise, site):
    site.replies["/0700.HK.csv.gz?v=2"] = [(302, {"Location": "/moved"}, b"")]
    site.replies["/moved"] = [gzip.compress(prices(ROW))]

    succeeded(slotwise("stocks", "--source", f"{site.url}/0700.HK.csv.gz?v=2"))

    assert tickers() == ["0700.HK"]


def test_what_is_transient_is_retried_and_a_404_is_not(slotwise, site):
    short = (200, {"Content-Length": 999}, prices("2024-01-15,1,7"))
    site.replies["/A"] = [503, (429, {"Retry-After": 0}, b""), short, prices(ROW)]

    error = error_of(slotwise("stocks", "A", "B", "--source", site.url + "/{ticker}"))

    assert stored() == [("A", "2024-01-15", 5, 7)]
    assert "/B: the server answered 404" in error
    assert site.asked == {"/A": 4, "/B": 1}


def test_a_download_shorter_than_announced_is_refused(site):
    site.replies["/A"] = [(200, {"Content-Length": 999}, prices(ROW))]

    with pytest.raises(SlotwiseError, match="cut short"):
        Web().read(f"{site.url}/A")


def test_a_download_past_the_limit_is_refused_whether_announced_or_not(site, monkeypatch):
    monkeypatch.setattr("slotwise.storage.base.MAX_BYTES", 1000)
    site.replies["/announced"] = [(200, {"Content-Length": 1001}, b"")]
    site.replies["/silent"] = [(200, {"Content-Length": None}, b"x" * 1001)]

    for path in site.replies:
        with pytest.raises(SlotwiseError, match="larger than the limit"):
            Web().read(site.url + path)


def test_an_outage_stops_the_retries(site):
    site.replies = {f"/{number}": [(503, {"Retry-After": 0}, b"")] for number in range(20)}
    web = Web()

    for path in site.replies:
        with pytest.raises(SlotwiseError, match="503"):
            web.read(site.url + path)

    assert (site.asked["/0"], site.asked["/19"]) == (4, 1)


def test_a_urls_secrets_reach_no_error_or_log(slotwise, site, unique, caplog):
    site.replies["/get?s=PAGE&key=hush"] = [b"<html>Sign in</html>"]
    url = site.url.replace("//", "//user:hush@") + "/get?s={ticker}&key=hush"
    Secret(value=url).save(unique)

    result = slotwise("stocks", "PAGE", "GONE", "--source", f"secret/{unique}")

    assert f"GONE: {site.url}/get: the server answered 404" in error_of(result)
    assert f"PAGE: {site.url}/get" in error_of(result)
    assert "404" in caplog.text and "hush" not in result.stderr + caplog.text
