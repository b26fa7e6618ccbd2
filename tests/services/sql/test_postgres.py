"""Crashes, cancels and dropped connections on real PostgreSQL. A test holds a statement up with a lock."""

import json
import re
import shlex
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from slotwise.testing import meanwhile
from tests.support.processes import forked, wait_until

WAITING = "FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()"
HELD_WRITE = "INSERT INTO t SELECT 2 FROM gate"


@pytest.fixture
def held(pg):
    """Statements that read `gate` wait until `held.release()`."""
    pg.ask("CREATE TABLE t (n int); CREATE TABLE gate AS SELECT 1 AS open")
    pg.ask("BEGIN; LOCK gate")
    pg.waiting = lambda: pg.ask("SELECT pg_stat_clear_snapshot()") and len(pg.ask(f"SELECT pid {WAITING}"))
    pg.release = lambda: pg.ask("COMMIT")
    return pg


@contextmanager
def dropping_the_connection(held):
    def drop():
        wait_until(held.waiting)
        held.ask(f"SELECT pg_terminate_backend(pid, 9000) {WAITING}")
        held.release()

    with meanwhile(drop):
        yield


def kill_while_held(held, script):
    with (
        Path("log").open("w") as log,
        forked(held.arguments(script), stderr=log) as process,
    ):
        wait_until(lambda: held.waiting() or process.poll() is not None)
    assert held.waiting(), Path("log").read_text()
    return re.search(r"/runs/flow-run/([0-9a-f-]{36})", Path("log").read_text())[1]


def test_a_write_that_a_kill_cut_off_is_known_not_to_have_committed_and_is_sent_again(held):
    script = f"INSERT INTO t VALUES (1);\n{HELD_WRITE};\nINSERT INTO t VALUES (3)"
    kill_while_held(held, script)
    held.release()

    result = held(script, "--resume")

    assert result.returncode == 0, result.stderr
    assert held.ask("SELECT n FROM t ORDER BY n") == [(1,), (2,), (3,)]


def test_a_write_whose_commit_outlived_a_kill_is_never_sent_again(held):
    held.release()
    held.ask(
        """CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM FROM gate; RETURN NULL; END';
        CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON t INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION wait()"""
    )
    held.ask("BEGIN; LOCK gate")
    script = "INSERT INTO t VALUES (1);\nINSERT INTO t VALUES (2)"
    kill_while_held(held, script)
    held.release()

    result = held(script, "--resume")

    assert result.returncode == 0, result.stderr
    assert held.ask("SELECT n FROM t ORDER BY n") == [(1,), (2,)]


@pytest.mark.parametrize(("answer", "rows"), [("has run", [1, 2, 3]), ("has not", [1, 2, 2, 3])])
def test_a_call_that_outlived_a_kill_is_in_doubt_until_someone_marks_it(held, slotwise, answer, rows):
    script = f"INSERT INTO t VALUES (1);\nDO $$ BEGIN {HELD_WRITE}; END $$;\nINSERT INTO t VALUES (3)"
    kill_while_held(held, script)
    held.release()

    result = held(script, "--resume", "--retries", 2)

    assert "s.sql:2: Whether this write ran cannot be told" in result.stderr
    wait_until(lambda: held.ask("SELECT n FROM t ORDER BY n") == [(1,), (2,)], seconds=30)
    [command] = re.findall(f"If it {answer}: slotwise (.*)", result.stderr)
    assert slotwise(*shlex.split(command)).returncode == 0
    assert held(script, "--resume").returncode == 0
    assert held.ask("SELECT n FROM t ORDER BY n") == [(n,) for n in rows]


def test_a_kill_inside_a_group_of_inserts_loses_and_repeats_no_row(held):
    held.release()
    held.ask(
        "CREATE FUNCTION gated(n int) RETURNS int LANGUAGE plpgsql AS 'BEGIN PERFORM FROM gate; RETURN n; END'"
    )
    held.ask("BEGIN; LOCK gate")
    script = "".join(f"INSERT INTO t VALUES ({'gated(20)' if n == 20 else n});\n" for n in range(40))
    kill_while_held(held, script)
    held.release()

    assert held(script, "--resume").returncode == 0
    assert held.ask("SELECT n FROM t ORDER BY n") == [(n,) for n in range(40)]


def test_cancel_reaches_what_a_kill_left_and_its_transaction_is_then_resumed_whole(held):
    script = f"INSERT INTO t VALUES (0); BEGIN; INSERT INTO t VALUES (1); {HELD_WRITE}; COMMIT; TABLE t"
    flow_run = kill_while_held(held, script)

    assert held.slotwise("cancel", flow_run).returncode == 0
    wait_until(lambda: not held.waiting(), seconds=30)

    held.release()
    assert held.rows(script, "--resume", file="s.sql") == [(0,), (1,), (2,)]


def test_a_read_goes_on_after_a_dropped_connection_with_its_settings(held):
    script = "SET my.x = 'kept'; INSERT INTO t VALUES (1); SELECT current_setting('my.x'), n FROM t, gate"

    with dropping_the_connection(held):
        assert held.rows(script) == [("kept", 1)]


def test_a_write_whose_connection_dropped_before_its_commit_is_sent_again(held):
    with dropping_the_connection(held):
        result = held(HELD_WRITE)

    assert result.returncode == 0, result.stderr
    assert held.ask("SELECT n FROM t") == [(2,)]


@pytest.mark.parametrize("statement", ["SELECT :n FROM gate", "INSERT INTO t SELECT :n FROM gate"])
def test_a_timeout_cancels_on_the_server_and_starts_no_more(held, statement):
    Path("items.json").write_text('[{"n": 1}, {"n": 2}, {"n": 3}]')

    result = held(statement, "--items", "items.json", "--concurrency", 2, "--timeout", 5)

    assert "2 Cancelled, 1 NotStarted" in result.stderr
    assert not held.waiting()


def test_a_scripts_duration_counts_the_statements_inside_its_transactions(pg, slotwise, caplog):
    pg("CREATE TABLE t (n int); BEGIN; INSERT INTO t SELECT 1 FROM pg_sleep(1); COMMIT")

    run_id = re.findall(r"/runs/flow-run/([0-9a-f-]{36})", caplog.text)[-1]
    [row] = json.loads(slotwise("status", run_id, "--format", "json").stdout)
    assert row["state"] == "Succeeded" and row["duration"] >= 1


def test_statements_that_refuse_a_transaction_run_also_after_a_streamed_query(pg):
    result = pg("CREATE TABLE t (n int); SELECT * FROM t; VACUUM t; CREATE INDEX CONCURRENTLY ON t (n)")

    assert result.returncode == 0, result.stderr


def test_parquet_takes_columns_whose_values_change_in_kind_from_chunk_to_chunk(pg):
    script = """SELECT CASE WHEN n > 10000 THEN n END AS late,
        CASE WHEN n > 10000 THEN 0.125 ELSE n END AS exact,
        jsonb_build_object(n::text, 1) AS doc, '\\xff'::bytea AS raw, now()
        AS at FROM generate_series(1, 10001) n"""

    assert pg(script, "--output", "r.parquet").returncode == 0

    first, *_, last = pq.read_table("r.parquet").drop_columns("at").to_pylist()
    assert first == {"late": None, "exact": 1, "doc": '{"1": 1}', "raw": b"\xff"}
    assert last == {"late": 10001, "exact": Decimal("0.125"), "doc": '{"10001": 1}', "raw": b"\xff"}


def test_a_wrong_password_is_reported_and_not_shown(on, postgres_url, unique):
    from prefect_sqlalchemy import SqlAlchemyConnector

    url = postgres_url.replace("postgresql://postgres:", "postgresql+psycopg2://postgres:wrong-")
    SqlAlchemyConnector(connection_info=url).save(unique)

    result = on(f"sqlalchemy-connector/{unique}")("SELECT 1")

    assert "password authentication failed" in result.stderr
    assert "made-up" not in result.stderr


def test_identifier_names_a_table_and_can_be_nothing_else(pg):
    script = (
        "CREATE TABLE IDENTIFIER(:t) AS SELECT :t AS name, '100%' AS share; SELECT * FROM identifier( :t )"
    )

    for name in ("public.Sales", 'public."Odd"" 5%; --"'):
        assert pg.rows(script, "--param", f"t={name}") == [(name, "100%")]

    tables = pg.ask("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    assert sorted(tables) == [('Odd" 5%; --',), ("sales",)]
    assert "is not a name" in pg(script, "--param", 't=a"; DROP TABLE sales').stderr


STAMP = """CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.seen = now(); RETURN NEW; END $$;
    CREATE TRIGGER stamp BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION stamp();"""


@pytest.mark.parametrize(
    ("change", "values"),
    [
        ("", "(1, 'now')"),
        (STAMP, "(1, NULL)"),
        ("ALTER TABLE t ALTER seen SET DEFAULT now();", "(1)"),
        ("CREATE DOMAIN stamp timestamptz DEFAULT now(); ALTER TABLE t ALTER seen TYPE stamp;", "(1)"),
    ],
    ids=["text", "trigger", "short row", "domain"],
)
def test_many_inserts_share_no_time_however_they_come_by_it(pg, change, values):
    script = f"CREATE TABLE t (n int, seen timestamptz); {change}" + f"INSERT INTO t VALUES {values};" * 12

    assert pg.rows(script + "SELECT count(DISTINCT seen) FROM t") == [(12,)]
