"""The command and the subflow, on DuckDB."""

import io
import json
import pickle
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from pathlib import Path

import duckdb
import pyarrow.parquet as pq
import pytest
from prefect import flow
from prefect.client.orchestration import get_client
from prefect.flow_engine import run_flow

from slotwise.flows.sql_script import sql_script
from slotwise.server.lineage import current_flow_run
from slotwise.services.sql.spool import Spool
from slotwise.state.ledger.store import InputStore
from tests.support.processes import wait_until


def test_items_give_one_result_in_their_order_and_resume_runs_only_the_failed(duck):
    duck("CREATE TABLE log (n INT); CREATE TABLE divisors AS SELECT 1 AS n UNION SELECT 3")
    Path("items.csv").write_text("N;size\n1;1\n2;5\n3;9\n")
    script = """INSERT INTO log VALUES (:n);
        SELECT coalesce((SELECT n FROM divisors WHERE n = :n), error('no ' || :n)) AS n,
        count(*) > 0 AS ok FROM log"""
    flags = ("--items", "items.csv", "--weight", "size", "--format", "csv")

    failed = duck(script, *flags)
    assert (failed.returncode, failed.stdout) == (1, "")
    assert "N=2 size=5: s.sql:2: Invalid Input Error: no 2" in failed.stderr

    duck("INSERT INTO divisors VALUES (2); DELETE FROM divisors WHERE n <> 2", file="mend.sql")
    assert duck(script, *flags, "--resume").stdout == "n,ok\n1,true\n2,true\n3,true\n"
    assert duck.rows("SELECT n FROM log ORDER BY n") == [(1,), (2,), (3,)]


def test_items_that_change_the_same_row_take_turns(duck):
    duck("CREATE TABLE total AS SELECT 0 AS n")
    Path("items.json").write_text(json.dumps([{"n": n} for n in range(1, 9)]))
    script = """CREATE TABLE IF NOT EXISTS log AS SELECT max(hash(range)) FROM range(9000000);
        UPDATE total SET n = n + :n WHERE (SELECT max(hash(range)) FROM range(9000000)) > 0"""

    result = duck(script, "--items", "items.json")

    assert result.returncode == 0, result.stderr
    assert duck.rows("FROM total") == [(36,)]


def test_a_missing_parameter_is_reported_before_anything_runs(duck):
    result = duck("CREATE TABLE t (n INT);\nSELECT :day", "--param", "dya=1")

    assert "s.sql:2: there is no value for :day" in result.stderr
    assert "'dya'" in result.stderr
    assert not Path("data").exists()


def test_a_query_and_standard_input_run_as_a_file_does(slotwise, monkeypatch):
    def run(*source, text=""):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        return slotwise("sql", *source, "--connection", "x.duckdb", "--format", "csv", "--param", "n=é")

    assert run("--query", "select :n as n").stdout == run("-", text="select :n as n").stdout == "n\né\n"
    assert "(standard input):2: " in run("-", text="select :n;\nselect nothing").stderr
    assert run().returncode == run("s.sql", "--query", "select 1").returncode == 2


def test_check_finds_a_template_whatever_the_connection(slotwise):
    Path("s.sql").write_text("SELECT 1;\nSELECT '{{ ds }}'")
    tasks = [
        {"name": "file", "sql": {"file": "s.sql", "connection": "sqlalchemy-connector/any"}},
        {"name": "query", "sql": {"query": "SELECT '${{ parameters.day }}'", "connection": "x.duckdb"}},
    ]
    Path("p.yaml").write_text(json.dumps({"name": "p", "parameters": {"day": "1"}, "tasks": tasks}))

    result = slotwise("pipeline", "check", "p.yaml")

    assert result.returncode == 1
    assert all(text in result.stderr for text in ("s.sql:2: {{ ds }}", "Write :ds ", "write :day,"))


def test_a_plan_starts_nothing(duck):
    result = duck("CREATE TABLE t (n INT)", "--plan")

    assert result.returncode == 0
    assert not Path("data").exists()


@pytest.mark.parametrize(
    ("flags", "code", "message"),
    [
        (["--connection", "prod"], 2, "must be databricks-sql/NAME"),
        (["--connection", "postgresql://me:made-up@127.0.0.1/db"], 2, "not a URL"),
        (["--connection", "databricks-sql/absent"], 1, "There is no block databricks-sql/absent"),
        (["--connection", "x.duckdb", "--output", "r.xlsx"], 2, "--output must end in"),
        (["--connection", "x.duckdb", "--output", "s.sql/r.csv"], 1, "cannot be written"),
        (["--connection", "text.duckdb"], 1, "cannot be opened"),
    ],
)
def test_a_wrong_option_gets_a_message(slotwise, flags, code, message):
    Path("s.sql").write_text("SELECT 1")
    Path("text.duckdb").write_text("not a database")

    result = slotwise("sql", "s.sql", *flags)

    assert (result.returncode, result.stdout) == (code, "")
    assert message in result.stderr
    assert "made-up" not in result.stderr
    assert "Traceback" not in result.stderr


def test_a_script_whose_finished_write_was_edited_is_not_resumed(duck):
    script = "CREATE TABLE t (n INT);\nINSERT INTO t VALUES ({});\nSELECT * FROM nowhere"
    duck(script.format(1))

    result = duck(script.format(2), "--resume")

    assert "s.sql:2: the write that stood here has finished" in result.stderr
    assert duck.rows("FROM t") == [(1,)]


def test_a_temporary_table_is_not_rebuilt_after_a_write_that_it_would_see(duck):
    duck("CREATE TABLE t AS SELECT 1 AS n", file="setup.sql")
    script = "CREATE TEMP TABLE old AS FROM t;\nUPDATE t SET n = 2;\nSELECT {} FROM old"
    duck(script.format("m"))

    result = duck(script.format("n"), "--resume")

    assert (result.returncode, result.stdout) == (1, "")
    assert "s.sql:1: the script cannot go on from s.sql:3" in result.stderr


def test_a_retry_repeats_only_the_failed_statement_and_keeps_its_session(duck):
    script = """CREATE TEMP TABLE kept AS SELECT 7 AS n; CREATE SEQUENCE tries;
        SELECT if(nextval('tries') < 3, error('not yet'), n) FROM kept"""

    assert duck.rows(script, "--retries", 2) == [(7,)]


def test_a_result_that_is_gone_is_read_again_but_never_written_again(duck):
    for script in (
        "CREATE TABLE t (n INT); INSERT INTO t VALUES (1); FROM t",
        "INSERT INTO t VALUES (2) RETURNING n",
    ):
        name = f"{len(script)}.sql"
        first = duck(script, file=name)
        shutil.rmtree(Spool.of("").path.parent)
        again = duck(script, "--resume", file=name)
        assert (
            "no longer kept" in again.stderr if "RETURNING" in script else again.stdout == first.stdout != ""
        )

    assert duck.rows("FROM t ORDER BY n") == [(1,), (2,)]


def test_a_timeout_interrupts_the_statement_and_resume_runs_it_again(duck):
    script = "CREATE TABLE t (n HUGEINT); INSERT INTO t SELECT sum(hash(range)) * 0 FROM range({})"

    result = duck(script.format(10**14), "--timeout", 4)

    assert "Timed out" in result.stderr
    assert duck(script.format(1), "--resume").returncode == 0
    assert duck.rows("FROM t") == [(0,)]


@pytest.mark.parametrize("selected", ["sum(hash(range))", "range"], ids=["computing", "streaming"])
def test_a_timeout_ends_a_query(duck, selected):
    before = set(threading.enumerate())

    result = duck(f"SELECT {selected} FROM range(100000000000000); SELECT 1", "--timeout", 3)

    assert "1 Cancelled" in result.stderr
    wait_until(
        lambda: not any("_work)" in each.name for each in set(threading.enumerate()) - before), seconds=30
    )


def test_an_error_in_a_late_row_leaves_the_old_output_and_prints_nothing(duck):
    Path("r.csv").write_text("old")
    script = "SELECT if(range < 900000, range, error('late')) FROM range(1000000)"

    for flags in ([], ["--output", "r.csv"]):
        result = duck(script, *flags)
        assert (result.returncode, result.stdout) == (1, "")

    assert Path("r.csv").read_text() == "old"
    assert sorted(path.name for path in Path().iterdir()) == ["data", "r.csv", "s.sql"]


def test_odd_values_are_shown_whole(duck):
    script = r"""SELECT 1 AS a, 2 AS a, [1, NULL] AS l, {'k': 'é'} AS s, '\xFF'::BLOB AS b,
        0::DECIMAL(18, 10) AS z, INTERVAL '1 month 90 seconds' AS i, '=1+1' AS f, 'nan'::DOUBLE AS n"""

    assert duck(script, "--format", "csv").stdout.splitlines()[1] == (
        '1,2,"[1, null]","{""k"": ""é""}",ff,0.0000000000,P1M0DT90S,\'=1+1,nan'
    )
    [row] = json.loads(duck(script, "--format", "json").stdout)
    assert (row["a"], row["a_1"], row["l"], row["s"], row["f"]) == (1, 2, [1, None], {"k": "é"}, "=1+1")


def test_a_large_result_reaches_parquet_whole(duck):
    duck("SELECT range AS n FROM range(:rows + 0)", "--param", "rows=25001", "--output", "r.parquet")

    assert pq.read_table("r.parquet")["n"].to_pylist() == list(range(25001))


def test_a_script_with_no_result_prints_nothing(duck):
    result = duck("CREATE TABLE t (n INT)")

    assert (result.returncode, result.stdout) == (0, "")


def test_a_run_that_is_given_only_a_file_and_a_connection_as_by_a_worker_has_no_query(slotwise):
    Path("s.sql").write_text("SELECT 1")
    parameters = {"file": "s.sql", "connection": "x.duckdb"}
    with get_client(sync_client=True) as client:
        run = client.create_flow_run(sql_script, parameters=parameters)

    assert run_flow(sql_script, flow_run=run, parameters=parameters).rows == [(1,)]
    assert "--connection must be" in sql_script("s.sql", return_state=True).message


def test_neither_statements_nor_their_secrets_reach_the_ledger_or_an_error(slotwise):
    Path("s.sql").write_text("SELECT 'plain words';\nCREATE SECRET (TYPE s3, SECRET 'made-up-key' oops)")

    @flow
    def parent():
        error = sql_script("s.sql", "x.duckdb", return_state=True).message
        return error, " ".join(InputStore(current_flow_run().id).read("").values())

    error, ledger = parent()

    assert "s.sql:2: Parser Error" in error
    assert "s.sql:1" in ledger
    assert "made-up-key" not in error + ledger
    assert "plain words" not in ledger


def test_subflows_on_threads_hand_on_their_rows_and_a_retry_repeats_nothing(slotwise):
    Path("s.sql").write_text("INSERT INTO t VALUES (:n); SELECT :n + range AS n FROM range(:rows)")
    duckdb.connect("x.duckdb").execute("CREATE TABLE t (n INT)").close()

    @flow(retries=1)
    def parent():
        with ThreadPoolExecutor() as threads:
            calls = [
                threads.submit(copy_context().run, sql_script, "s.sql", "x.duckdb", {"n": n, "rows": rows})
                for n, rows in [(5, 2), (0, 1500)]
            ]
        with get_client(sync_client=True) as client:
            assert client.read_flow_run(current_flow_run().id).run_count == 2
        return [call.result() for call in calls]

    small, large = pickle.loads(pickle.dumps(parent()))

    assert (small.columns, small.rows, small.runs[0].state) == (["n"], [(5,), (6,)], "Succeeded")
    assert (large.rows, large.row_count) == (None, 1500)
    assert list(large.all_rows()) == [(n,) for n in range(1500)]
    assert duckdb.connect("x.duckdb").sql("FROM t ORDER BY n").fetchall() == [(0,), (5,)]


def test_a_byte_order_mark_or_else_the_encoding_option_decides_how_files_are_read(duck, slotwise):
    query = "SELECT 'Besançon' AS a, :city AS b"
    Path("marked.sql").write_text(query, "utf-16")
    Path("plain.sql").write_text(query, "cp1252")
    Path("items.csv").write_text("city\nZürich\n", "cp1252")
    flags = ["--connection", duck.connection, "--items", "items.csv", "--format", "csv"]

    assert "--encoding cp1252" in slotwise("sql", "marked.sql", *flags).stderr
    for file in ("marked.sql", "plain.sql"):
        assert slotwise("sql", file, *flags, "--encoding", "cp1252").stdout.split() == [
            "a,b",
            "Besançon,Zürich",
        ]
    assert slotwise("sql", "plain.sql", *flags, "--encoding", "klingon").returncode == 2
