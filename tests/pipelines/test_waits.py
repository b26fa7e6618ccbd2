"""A wait ends only when the thing has really happened."""

import os
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from prefect.filesystems import LocalFileSystem

from slotwise import SlotwiseError
from slotwise.kinds.wait import conditions
from slotwise.kinds.wait.conditions import FinishedFiles, NotYet
from slotwise.testing import meanwhile
from tests.stocks.helpers import Site
from tests.support.azurite import azurite_server
from tests.support.pipelines import problems, write
from tests.support.s3 import s3_server


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def database():
    import duckdb

    duckdb.connect("x.duckdb").execute("CREATE TABLE empty (n int)").close()
    return "x.duckdb"


def look_until_it_holds(condition):
    deadline = time.monotonic() + 20
    while True:
        try:
            return condition()
        except NotYet:
            assert time.monotonic() < deadline
            time.sleep(0.02)


@pytest.mark.parametrize(
    "selected",
    [
        *("count(*) FROM empty", "count(*), 1 FROM empty", "max(n) FROM empty", "* FROM empty"),
        *("EXISTS (FROM empty)", "0.00", "'0'", "'FALSE'", "''"),
    ],
)
def test_no_row_and_a_first_value_of_nothing_mean_not_yet(database, selected):
    with pytest.raises(NotYet):
        conditions.row(database, f"SELECT {selected}", {}, False)()


@pytest.mark.parametrize("selected", ["1, 0", "true", "0.01", "'done'", "DATE '2026-01-31'", "TIME '00:00'"])
def test_any_other_first_value_ends_the_wait(database, selected):
    assert conditions.row(database, f"SELECT {selected}", {}, False)()


def test_a_querys_rows_are_all_handed_on_or_refused(database):
    assert len(conditions.row(database, "FROM range(1, 2501)", {}, True)()) == 2500
    with pytest.raises(SlotwiseError, match="more than 100,000 rows"):
        conditions.row(database, "FROM range(1, 100002)", {}, True)()


def test_a_reply_of_accepted_means_not_yet_and_a_long_one_is_not_handed_on_as_null():
    with Site() as site:
        site.replies["/job"] = [(202, {}, b"")]
        site.replies["/long"] = [b"x" * (2**20 + 1)]
        with pytest.raises(SlotwiseError, match="answers 202"):
            conditions.url(f"{site.url}/job", False)()
        with pytest.raises(SlotwiseError, match="more than 1 MiB"):
            conditions.url(f"{site.url}/long", True)()


@pytest.mark.parametrize("place", ["in/*.csv", "in/a.csv", "in"])
def test_a_file_that_grows_is_not_there_yet(place):
    path = write("in/a.csv", "")

    def upload():
        for _ in range(30):
            with path.open("a") as file:
                file.write("row\n")
            time.sleep(0.02)

    with meanwhile(upload):
        look_until_it_holds(FinishedFiles(place, None, 0.5))
        assert path.read_text().count("\n") == 30


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="Only Linux tells.")
def test_a_file_whose_writer_has_paused_is_not_there_yet():
    condition = FinishedFiles("a.csv", None, 0.01)
    with Path("a.csv").open("w"), pytest.raises(NotYet, match="open for writing"):
        condition()
    with Path("a.csv").open():
        assert look_until_it_holds(condition)


def test_a_copy_that_keeps_its_old_date_must_also_stay_unchanged(monkeypatch):
    monkeypatch.setattr(conditions, "SECONDS_BETWEEN_LOOKS", 0)
    os.utime(write("a.csv", ""), (0, 0))

    with pytest.raises(NotYet, match="unchanged for 10 s"):
        FinishedFiles("a.csv", None, None)()


def test_a_blocks_folder_that_is_not_there_yet_is_waited_for(server, unique):
    LocalFileSystem(basepath=str(Path.cwd())).save(unique)
    condition = FinishedFiles(f"local-file-system/{unique}/in/*.csv", None, 0.01)

    with pytest.raises(NotYet):
        condition()
    write("in/a.csv", "")
    assert look_until_it_holds(condition) == [f"local-file-system/{unique}/in/a.csv"]


@pytest.fixture(params=[s3_server, azurite_server], ids=["s3", "azure"])
def cloud(request, server):
    with request.param() as store:
        yield store


def test_files_in_a_bucket_go_by_their_time(cloud, unique):
    block, now, hour = cloud.save(unique, "base"), datetime.now(UTC), timedelta(hours=1)
    for name in ("a.csv", "a.txt", "deeper/b.csv"):
        cloud.put(unique, f"base/in/{name}", b"1")

    assert look_until_it_holds(FinishedFiles(f"{block}/in/*.csv", now - hour, 0.01)) == [f"{block}/in/a.csv"]
    with pytest.raises(NotYet, match=r"no file .* newer than"):
        FinishedFiles(f"{block}/in/*.csv", now + hour, 0.01)()


def test_newer_than_and_offset_count_from_the_runs_time(run, step):
    for name, day in [("old", 1), ("new", 31)]:
        os.utime(write(f"in/{name}.csv", ""), (datetime(2026, 1, day, 15, tzinfo=UTC).timestamp(),) * 2)
    files = {"file": "in/*.csv", "unchanged_for": 0.1}
    waits = {
        "length": {**files, "newer_than": "12h"},
        "date": {**files, "newer_than": "${{ run.date }}"},
        "night": {"time": "02:00", "offset": "1d"},
    }
    found = {name: f"${{{{ tasks.{name}.output }}}}" for name in waits}
    tasks = [*({"name": name, "wait": each} for name, each in waits.items()), step("sink", param=found)]

    result = run(tasks, "--date", "2026-01-31", schedule={"cron": "0 22 * * *", "timezone": "Europe/Berlin"})

    assert result.returncode == 0, result.stderr
    [got] = step.notes
    assert got["length"] == got["date"] == repr([str(Path("in/new.csv").resolve())])
    assert "2026, 2, 1, 2, 0" in got["night"]


@pytest.mark.parametrize(
    ("schedule", "wait", "problem"),
    [
        ('"0 22 * * *"', 'time: "02:00"', "at 22:00 | For 02:00 of the next day, write `offset: 1d`"),
        ('{cron: "0 6,22 * * MON", timezone: Asia/Tokyo}', 'time: "5:59"', "would never wait"),
        ('"0 22 * * *"', 'time: "02:00", offset: 1d', None),
        ('"0 6,22 * * *"', 'time: "12:00"', None),
        ('{cron: "0 6 * * *", timezone: Asia/Tokyo}', 'time: "02:00Z"', None),
        ("null", 'time: "02:00"', None),
        ('"0 25 * * *"', 'time: "02:00"', "not a valid cron"),
        ('{cron: "0 2 * * *", timezone: Mars}', 'time: "01:00"', "Mars"),
        ("null", "file: a, newer_than: yesterday", "not a time, nor a length"),
        ("null", "url: 'http://localhost', newer_than: 1h", "goes with 'file'"),
    ],
)
def test_check_refuses_a_wait_that_cannot_mean_what_it_says(offline, schedule, wait, problem):
    write("p.yaml", f"name: p\nschedule: {schedule}\ntasks:\n  - {{name: w, wait: {{{wait}}}}}")

    found = [text for _, _, text in problems(offline("check", "p.yaml"))]

    assert [problem in text for text in found] == ([True] if problem else []), found
