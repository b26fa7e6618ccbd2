"""Warehouses and clusters where things go wrong, through the real SDK."""

import time
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
import pytest
import time_machine

from slotwise.testing import meanwhile
from tests.support.cloud import Fault
from tests.support.databricks_sql import READ_JOB, WRITE_JOB
from tests.support.processes import forked, wait_until

JOB = ("--param", "name=a", "seconds=0", "fail=0")
HELD = ("--param", "name=a", "seconds=inf", "fail=0")
both = pytest.mark.parametrize("sql", ["warehouse", "cluster"], indirect=True)


@both
def test_stopped_compute_is_started_and_the_log_says_so(sql, workspace, caplog):
    workspace.stopped, workspace.boot_looks = True, 3

    result = sql(WRITE_JOB, *JOB)

    assert result.returncode == 0, result.stderr
    assert (workspace.starts, len(workspace.jobs)) == (1, 1)
    assert "not running" in caplog.text
    assert "waiting" in caplog.text.lower()


@pytest.mark.parametrize("compute", ["warehouse", "cluster"])
def test_a_query_of_three_hours_outlives_its_tokens_and_dropped_connections(
    on, workspace, unique, monkeypatch, compute
):
    sql = on(workspace.save_sql_block(unique, compute, oauth=True))
    issued, passed = {}, [0]
    clock = SimpleNamespace(monotonic=lambda: time.monotonic() + passed[0], sleep=time.sleep)
    monkeypatch.setattr("slotwise.engine.loop.time", clock)

    def five_minutes_a_poll(kind):
        for token in list(workspace.tokens):
            if time.time() > issued.setdefault(token, time.time()) + 3600:
                workspace.tokens.remove(token)
        if kind != "read":
            return None
        traveller.shift(300)
        passed[0] += 300
        # Nothing answers for half an hour, and after that every fourth connection drops.
        return Fault() if 3000 < passed[0] <= 4800 or passed[0] % 1200 == 0 else None

    with time_machine.travel(datetime.now(UTC)) as traveller:
        workspace.chaos = five_minutes_a_poll
        result = sql(WRITE_JOB, "--param", "name=long", "seconds=10800", "fail=0", "--poll", 0.02)
        assert [job.succeeded for job in workspace.jobs] == [True]

    assert result.returncode == 0, result.stderr
    assert passed[0] >= 10800
    assert workspace.calls["token"] >= 3


@both
def test_after_a_kill_resume_follows_the_running_statement_and_repeats_none(sql, workspace):
    script = ";".join(WRITE_JOB.replace(":seconds", seconds) for seconds in ("0", ":seconds", "0"))
    with forked(sql.arguments(script, *HELD)) as process:
        wait_until(lambda: len(workspace.jobs) == 2 or process.poll() is not None)
    reads = workspace.calls["read"]

    def finish_once_followed():
        wait_until(lambda: workspace.calls["read"] > reads + 2)
        workspace.jobs[1].finish()

    with meanwhile(finish_once_followed):
        result = sql(script, *HELD, "--resume")

    assert result.returncode == 0, result.stderr
    assert [job.succeeded for job in workspace.jobs] == [True] * 3
    assert not workspace.contexts


def test_a_write_that_the_history_lists_late_is_in_doubt_until_it_does(warehouse, workspace):
    workspace.history_lag = 3600
    workspace.fail("start", Fault(503, after=True))

    result = warehouse(WRITE_JOB, *JOB, "--retries", 2)
    assert "s.sql:1: Whether this write ran cannot be told" in result.stderr

    workspace.history_lag = 0
    workspace.forgotten.update(workspace.statements)
    assert warehouse(WRITE_JOB, *JOB, "--resume").returncode == 0
    assert len(workspace.jobs) == 1


def test_an_expired_result_is_read_again_but_a_write_is_not_sent_again(warehouse, workspace):
    def expire_the_first_two(kind):
        workspace.expired.update(list(workspace.statements)[:2])

    workspace.chaos = expire_the_first_two

    assert warehouse.rows(f"{WRITE_JOB}; {READ_JOB}", *JOB) == [("a",)]
    assert [text.split()[3] for text in workspace.texts] == ["CALL", "SELECT", "SELECT"]


@pytest.mark.parametrize(
    ("statement", "code", "jobs"), [(READ_JOB, 0, 2), (WRITE_JOB, 1, 1)], ids=["read", "write"]
)
def test_after_a_cluster_restarts_only_a_read_is_sent_again(cluster, workspace, statement, code, jobs):
    def restart():
        wait_until(lambda: workspace.jobs)
        with workspace.lock:
            workspace.drop_context(*workspace.contexts)
        if jobs == 2:
            wait_until(lambda: workspace.jobs[1:])[0].finish()

    with meanwhile(restart):
        result = cluster(statement, *HELD)

    assert (result.returncode, len(workspace.jobs)) == (code, jobs), result.stderr


def test_a_context_that_is_lost_in_unknown_words_is_not_polled_for_ever(cluster, workspace, monkeypatch):
    monkeypatch.setattr("slotwise.services.sql.engines.databricks_cluster.CONTEXT_SECONDS", 0.5)
    workspace.lost_context = "java.util.NoSuchElementException"

    def restart():
        wait_until(lambda: workspace.jobs)
        with workspace.lock:
            workspace.drop_context(*workspace.contexts)

    with meanwhile(restart):
        result = cluster(WRITE_JOB, *HELD, "--timeout", 60)

    assert "Whether this write ran cannot be told" in result.stderr and "Timed out" not in result.stderr


def test_a_result_comes_whole_through_failed_downloads_with_no_authorization(
    warehouse, workspace, monkeypatch
):
    Path("netrc").write_text("default login me password made-up")
    workspace.engine, workspace.chunk_rows = lambda text: pa.table({"n": range(25)}), 10
    workspace.fail("download", Fault(403), Fault())
    workspace.fail("chunk", Fault(500))
    monkeypatch.setenv("NETRC", "netrc")

    assert warehouse.rows("SELECT n FROM t") == [(n,) for n in range(25)]


def test_a_truncated_result_is_an_error(warehouse, workspace):
    workspace.engine, workspace.most_rows = lambda text: pa.table({"n": range(25)}), 20

    result = warehouse("SELECT n FROM t", "--output", "r.csv")

    assert result.returncode == 1
    assert "s.sql:1: Databricks cut the result short" in result.stderr
    assert not Path("r.csv").exists()


@pytest.mark.parametrize(
    "first", ["SET ansi_mode = false", "CREATE TEMP VIEW v AS SELECT 1", "BEGIN TRANSACTION"]
)
def test_a_warehouse_refuses_session_state_before_anything_runs(warehouse, workspace, first):
    result = warehouse(f"DELETE FROM t;\n{first};\nSELECT 1")

    assert "s.sql:2: a SQL warehouse runs each statement in a session of its own" in result.stderr
    assert not workspace.texts


@both
def test_values_are_sent_beside_the_text_and_nothing_else_is_sent(sql, workspace):
    sql(WRITE_JOB, "--param", "name=it's", "seconds=0", "fail=0")

    assert [text.endswith(WRITE_JOB) for text in workspace.texts] == [True]
    assert workspace.jobs[0].name == "it's"
