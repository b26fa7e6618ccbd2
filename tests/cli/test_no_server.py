"""Commands with no Prefect server configured, and with one that does not work."""

import json
import signal
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest
from prefect.settings import temporary_settings

from tests.stocks.helpers import Site, error_of, records, succeeded
from tests.support.environment import ROOT
from tests.support.processes import BIN, free_port, prefect_server, run, running, wait_until


def alone(home):
    return {"PREFECT_HOME": home, "PREFECT_API_URL": None}


def query(home, sql):
    with closing(sqlite3.connect(home / "prefect.db")) as database:
        return database.execute(sql).fetchall()


@pytest.fixture(scope="module")
def first_runs(tmp_path_factory):
    """A new home, in which one run is killed while it migrates, and then two start at once."""
    folder = tmp_path_factory.mktemp("no-server")
    home = folder / "home"
    with running([BIN / "slotwise", "stocks"], alone(home), cwd=folder, stderr=subprocess.DEVNULL):
        log = home / "prefect.db.draft-wal"
        wait_until(lambda: log.exists() and log.stat().st_size > 500_000, "the migration")
    assert log.exists(), "the kill came too late"
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda _: run("slotwise", "stocks", env=alone(home), cwd=folder), range(2)))
    return home, results


def test_two_first_runs_at_once_succeed_cleanly_after_a_killed_migration(first_runs):
    home, results = first_runs

    for result in results:
        assert succeeded(result).stdout.count("MADEUP-") == 36
        noticed = [line for line in result.stderr.splitlines() if "| INFO " not in line]
        assert [line for line in noticed if "is doing the same work now" not in line] == []
    assert not list(home.glob("*draft*"))


def test_the_runs_and_all_their_task_runs_are_there_when_a_server_starts_later(first_runs):
    home, _ = first_runs
    runs = query(home, "SELECT id FROM flow_run WHERE state_type = 'COMPLETED'")

    with prefect_server(home) as url:
        recorded = [[task["state_type"] for task in records(url, "task_runs", run_id)] for (run_id,) in runs]

    assert recorded == [["COMPLETED"] * 7] * 2


def test_an_interrupted_run_is_recorded_and_leaves_no_process(first_runs, tmp_path):
    home, _ = first_runs
    with Site() as site:
        site.replies["/A.csv"] = [(503, {"Retry-After": 60}, b"")]
        command = [BIN / "slotwise", "stocks", "--source", f"{site.url}/A.csv"]
        with running(command, alone(home), cwd=tmp_path, stderr=subprocess.PIPE) as process:
            wait_until(lambda: site.asked, "the download")
            assert psutil.Process(process.pid).children() == []
            process.send_signal(signal.SIGINT)
            _, log = process.communicate()

    assert process.returncode == 130 and "Traceback" not in log
    assert query(home, "SELECT state_type FROM flow_run ORDER BY created DESC LIMIT 1") == [("CANCELLED",)]


def test_runs_and_status_need_no_server(first_runs):
    home, _ = first_runs

    listed = json.loads(succeeded(run("slotwise", "runs", "--format", "json", env=alone(home))).stdout)
    status = succeeded(run("slotwise", "status", listed[-1]["id"], "--format", "json", env=alone(home)))

    assert (listed[-1]["name"], listed[-1]["state"]) == ("stocks", "Completed")
    assert [row["state"] for row in json.loads(status.stdout)] == ["Succeeded"] * 7


def test_a_block_script_needs_no_server(first_runs):
    home, _ = first_runs
    variables = {"S3_BUCKET": "prices", "AWS_ACCESS_KEY_ID": None}

    result = run("python", ROOT / "blocks/save_aws.py", "lake", env={**alone(home), **variables})

    assert (result.returncode, result.stdout, result.stderr) == (0, "s3-bucket/lake\n", "")
    assert ("lake",) in query(home, "SELECT name FROM block_document")


def test_a_damaged_database_gets_its_cause_and_remedy(tmp_path):
    (tmp_path / "prefect.db").write_text("This is no database. " * 100)

    assert "not a database" in error_of(run("slotwise", "stocks", env=alone(tmp_path), cwd=tmp_path))


def test_a_server_that_is_down_is_named_without_its_password(slotwise):
    address = f"127.0.0.1:{free_port()}/api"

    with temporary_settings({"api.url": f"http://user:hush@{address}"}):
        assert f"http://{address} does not answer" in error_of(slotwise("stocks"))
