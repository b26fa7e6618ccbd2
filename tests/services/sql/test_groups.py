"""Runs of plain INSERTs, which go as groups and must leave what they would have left one by one."""

import re

import pytest

from slotwise.services.sql import runner

pytestmark = pytest.mark.parametrize("sql", ["duck", "pg"], indirect=True)


def inserts(numbers):
    return "".join(f"INSERT INTO t (n, share) VALUES ({n}, '5%');\n" for n in numbers)


@pytest.mark.parametrize("bad", [0, 11, 27])
def test_a_failing_insert_leaves_exactly_the_earlier_ones_and_a_resume_adds_the_rest(sql, bad, monkeypatch):
    monkeypatch.setattr(runner, "MOST_IN_A_GROUP", 12)
    start = "CREATE TABLE t (n int CHECK (n >= 0), share text);\n"

    failed = sql(start + inserts(-1 if n == bad else n for n in range(40)))

    assert f"s.sql:{bad + 2}: " in failed.stderr
    assert sql.rows("SELECT n FROM t ORDER BY n") == [(n,) for n in range(bad)]
    if bad:
        assert "has since been changed" in sql(start + inserts([99, *range(1, 40)]), "--resume").stderr
    assert sql(start + inserts(range(40)), "--resume").returncode == 0
    assert sql.rows("SELECT n FROM t ORDER BY n") == [(n,) for n in range(40)]


def test_inside_the_scripts_own_transaction_a_failure_names_its_line_and_leaves_nothing(sql):
    def script(numbers):
        return f"CREATE TABLE t (n int CHECK (n >= 0), share text);\nBEGIN;\n{inserts(numbers)}COMMIT;"

    assert "s.sql:18: " in sql(script([*range(15), -1, *range(16, 30)])).stderr
    assert sql.rows("SELECT count(*) FROM t") == [(0,)]
    assert sql(script(range(30)), "--resume").returncode == 0
    assert sql.rows("SELECT count(*) FROM t") == [(30,)]


def test_the_rows_before_a_failure_get_the_ids_that_they_would_have_got(sql):
    start = "CREATE SEQUENCE ids; CREATE TABLE t (id int DEFAULT nextval('ids'), n int CHECK (n > 0), share text);"

    sql(start + inserts([*range(1, 12), -1, 13]))

    assert sql.rows("SELECT id, n FROM t ORDER BY n") == [(n, n) for n in range(1, 12)]


@pytest.mark.parametrize(
    ("default", "insert"),
    [
        ("NULL", "VALUES (1, now())"),
        ("NULL", "VALUES (1, CURRENT_TIMESTAMP)"),
        ("now()", "(n) VALUES (1)"),
        ("CURRENT_TIMESTAMP", "VALUES (1, DEFAULT)"),
    ],
)
def test_each_insert_has_its_own_now(sql, default, insert):
    start = f"CREATE TABLE t (n int, seen timestamptz DEFAULT {default});"

    assert sql.rows(start + f"INSERT INTO t {insert};" * 12 + "SELECT count(DISTINCT seen) FROM t") == [(12,)]


def test_constants_are_grouped_until_the_table_gains_a_computed_default(sql, caplog):
    rows = "INSERT INTO t (n) VALUES (-1.5::int);" * 12
    start = "CREATE TABLE t (n int, seen timestamptz, note varchar(9) DEFAULT 'x', ok bool DEFAULT true);"
    change = "ALTER TABLE t ALTER seen SET DEFAULT now();"
    whole_rows = "INSERT INTO t VALUES (1, NULL, 'a,b', false);" * 11

    found = sql.rows(f"{start}{rows}{change}{rows}{whole_rows}SELECT count(DISTINCT seen) FROM t")

    assert found == [(12,)]
    assert re.findall(r"(\d+) INSERTs", caplog.text) == ["12", "11"]
