"""What holds on every engine: real DuckDB, PostgreSQL, SQLite and Spark, and fakesnow."""

import pyarrow.parquet as pq
import pytest

from slotwise.testing import meanwhile
from tests.support.processes import wait_until
from tests.support.spark import spark

WITH_SESSIONS = ["duck", "pg", "lite", "snow", "cluster"]
every_engine = pytest.mark.parametrize("sql", [*WITH_SESSIONS, "warehouse"], indirect=True)
HOSTILE = 'it\'s 100% \\ é\'); DROP TABLE t; -- :n ${x} """\n%s'


@every_engine
def test_one_script_gives_the_same_result_on_every_engine(sql, unique):
    script = f"""
        CREATE TABLE {unique} (n INT, note VARCHAR(99));  -- it's; a comment
        INSERT INTO {unique} VALUES (1, 'a;b :note 5%'), (2, :note), (3, NULL);
        SELECT 'not shown';
        SELECT n * :n AS n, note FROM {unique} WHERE n <= CAST(:N AS INT) ORDER BY 1;
    """

    rows = sql.rows(script, "--param", "n=3", f"note={HOSTILE}", "--poll", 600)

    assert rows == [(3, "a;b :note 5%"), (6, HOSTILE), (9, None)]


@every_engine
def test_an_error_names_its_line_and_a_mended_script_resumes_after_the_finished_writes(sql, unique):
    script = (
        f"CREATE TABLE {unique} (n INT);\nINSERT INTO {unique} VALUES (1);\n\n-- sum\nSELECT count(*) FROM "
    )

    failed = sql(script + "nowhere")

    assert (failed.returncode, failed.stdout) == (1, "")
    assert "nowhere" in failed.stderr.partition("Error: s.sql on")[2].partition("s.sql:5: ")[2].lower()
    assert "Traceback" not in failed.stderr
    assert sql.rows(f"-- mended\n{script}{unique}", "--resume", file="s.sql") == [(1,)]


@pytest.mark.parametrize("sql", WITH_SESSIONS, indirect=True)
def test_a_temporary_view_reaches_later_statements_also_after_a_resume(sql, unique):
    script = f"""
        CREATE TABLE {unique} (n INT);
        CREATE TEMPORARY VIEW doubled AS SELECT 2 * n AS m FROM {unique};
        INSERT INTO {unique} VALUES (21);
        SELECT m FROM """
    assert sql(script + "nowhere").returncode == 1

    assert sql.rows(script + "doubled", "--resume", file="s.sql") == [(42,)]


@pytest.mark.parametrize("sql", ["duck", "pg", "lite", "snow"], indirect=True)
def test_a_failed_transaction_leaves_nothing_and_is_resumed_from_its_begin(sql):
    script = "CREATE TABLE t (n INT); BEGIN; INSERT INTO t VALUES (1); INSERT INTO {} VALUES (2); COMMIT;"
    assert sql(script.format("nowhere"), "--retries", 1).returncode == 1
    assert sql.rows("SELECT n FROM t") == []

    assert sql(script.format("t"), "--resume").returncode == 0
    assert sql(script.format("t"), "--resume").returncode == 0
    assert sql.rows("SELECT n FROM t ORDER BY n") == [(1,), (2,)]


@pytest.mark.parametrize("sql", ["duck", "pg", "snow", "cluster", "warehouse"], indirect=True)
def test_values_keep_their_types_in_parquet(sql):
    script = """SELECT CAST('12345678901234567890.12' AS DECIMAL(38, 2)) AS a, CAST(:day AS DATE) AS b,
        CAST('9007199254740993' AS BIGINT) AS c, true AS d, '=1' AS e"""

    result = sql(script, "--param", "day=2026-01-31", "--output", "out/r.parquet")

    assert (result.returncode, result.stdout) == (0, ""), result.stderr
    [row] = pq.read_table("out/r.parquet").to_pylist()
    assert [*map(str, row.values())] == [
        "12345678901234567890.12",
        "2026-01-31",
        "9007199254740993",
        "True",
        "=1",
    ]
    assert [type(value).__name__ for value in row.values()] == ["Decimal", "date", "int", "bool", "str"]


@every_engine
def test_an_empty_result_keeps_its_header(sql):
    assert sql("SELECT 1 AS n WHERE 1 = 0", "--format", "csv").stdout.lower() == "n\n"


@pytest.mark.parametrize("sql", ["cluster", "warehouse"], indirect=True)
def test_use_a_block_and_a_limit_work_on_spark(sql, unique):
    script = f"""
        CREATE SCHEMA {unique};
        USE SCHEMA `{unique}`;
        BEGIN
          CREATE TABLE t (n INT);
          IF 1 < 2 THEN INSERT INTO t VALUES (1), (2), (3); END IF;
        END;
        SELECT n, current_schema(), TIMESTAMP '2026-01-31 12:00:00Z', named_struct('a', array(n)), map('k', n)
        FROM t ORDER BY n LIMIT :rows
    """

    assert sql.rows(script, "--param", "rows=1") == [
        (1, unique, "2026-01-31 12:00:00+00:00", {"a": [1]}, {"k": 1})
    ]


def test_a_cluster_starts_in_the_blocks_schema_and_keeps_settings(on, workspace, unique):
    cluster = on(workspace.save_sql_block(unique, "cluster", schema_name="default", catalog="spark_catalog"))

    assert cluster.rows("SET spark.sql.ansi.enabled = false; SELECT 1 / 0, current_schema()") == [
        (None, "default")
    ]


def test_a_clusters_result_comes_whole_though_it_cuts_long_answers_short(cluster, workspace):
    workspace.most_printed = 50_000

    rows = cluster.rows("SELECT id, md5(string(id)) FROM range(12000) ORDER BY id")

    assert [row[0] for row in rows] == list(range(12000))
    assert not workspace.contexts


@pytest.mark.parametrize("sql", ["cluster", "warehouse"], indirect=True)
def test_a_timeout_ends_the_job_in_spark(sql):
    running = spark().sparkContext.statusTracker().getActiveJobsIds

    with meanwhile(lambda: wait_until(running, "the job", 30)):
        result = sql("SELECT max(hash(id)) FROM range(100000000000000)", "--timeout", 8)

    assert "Timed out" in result.stderr
    wait_until(lambda: not running(), "the job's end", 30)
