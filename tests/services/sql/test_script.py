"""Splitting, parameters and effects, with no engine."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slotwise.common.errors import SlotwiseError
from slotwise.services.sql.binding import bind
from slotwise.services.sql.script import parse_script, read_script
from slotwise.services.sql.steps import plan_steps, remaining

DIALECTS = ["databricks", "duckdb", "postgres", "snowflake"]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    file = tmp_path_factory.mktemp("script") / "s.sql"

    def read(text, dialect="postgres"):
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_script(str(file), dialect)

    return read


@pytest.mark.parametrize(
    ("text", "marker"),
    [
        ("'{{ ds }}'", "ds"),
        ("'${{ parameters.day }}'", "day"),
        ("t_{{ds_nodash}}", "ds_nodash"),
        ("'from {{ params.region }}'", "region"),
        ("{{ table }}", "table"),
    ],
)
def test_a_template_is_refused_with_the_marker_to_write(read, text, marker):
    with pytest.raises(SlotwiseError, match=rf"(?s)s.sql:2: .* is a template.*Write :{marker} "):
        read(f"-- it's {{{{ ds }}}}\nSELECT {text}")


def test_braces_that_are_data_are_no_template(read):
    assert read("SELECT '{{a},{b}}', '{{a}}', 'Dear {{ name }}' /* {{ ds }} */")


@pytest.mark.parametrize(
    ("dialect", "whole"),
    [
        ("postgres", "SELECT 'a;b', \"c;d\", 'back\\', E'\\';' /* ; /* ; */ ; */ + 1"),
        ("postgres", "DO $x$ BEGIN PERFORM 1; PERFORM $$;$$; END $x$"),
        (
            "postgres",
            "CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT 1; SELECT CASE WHEN true THEN 1 END; END",
        ),
        ("postgres", "CREATE RULE r AS ON INSERT TO t DO (NOTIFY a; NOTIFY b)"),
        ("postgres", "BEGIN ISOLATION LEVEL SERIALIZABLE"),
        ("duckdb", "SELECT $$;$$, 1 AS begin, CASE WHEN true THEN 1 END"),
        ("databricks", "SELECT 'it\\'s;', `a;b`, \"c;d\", r'\\', 3L, w.end FROM t"),
        ("databricks", "CREATE FUNCTION f() RETURNS INT LANGUAGE PYTHON AS $$\n# it's\nx = 1; return x\n$$"),
        (
            "databricks",
            "outer: BEGIN WHILE a DO IF b THEN SELECT 1; END IF; END WHILE; BEGIN SELECT 2; END; END outer",
        ),
        ("databricks", "BEGIN CASE WHEN a THEN SELECT begin, end FROM t; END CASE; END"),
        ("databricks", "BEGIN DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN SELECT 1; END; SELECT 2; END"),
        ("databricks", "CREATE OR REPLACE PROCEDURE p() LANGUAGE SQL AS BEGIN SELECT 1; END"),
        ("snowflake", "DECLARE n INT; m INT; BEGIN BEGIN TRANSACTION; LET x := 1; COMMIT; RETURN x; END"),
        (
            "snowflake",
            "CREATE PROCEDURE p() AS DECLARE n INT; BEGIN FOR i IN 1 TO 2 DO n := 1; END FOR; END",
        ),
        ("snowflake", "EXECUTE IMMEDIATE $$ BEGIN RETURN 1; END; $$"),
        ("snowflake", "PUT file:///data/*.csv @stage"),
        ("snowflake", "COPY INTO t FROM s3://bucket--a/data/*.csv"),
        ("snowflake", "COPY INTO azure://account.example/box/ FROM t"),
        ("snowflake", "SELECT 1 // it's;\n + 1"),
        ("sqlite", "CREATE TRIGGER x AFTER INSERT ON t BEGIN DELETE FROM a; DELETE FROM b; END"),
    ],
)
def test_a_semicolon_in_a_string_comment_or_block_does_not_split(read, dialect, whole):
    statements = read(f"-- first; it's\nSELECT 0;;\n\n{whole};\nSELECT 9 -- last;", dialect)

    assert [each.text for each in statements] == ["SELECT 0", whole, "SELECT 9"]
    assert statements[1].place.endswith("s.sql:4")


@given(
    st.sampled_from(DIALECTS),
    st.lists(st.text(";:-/*$\"`xé \n'", max_size=8), min_size=1, max_size=4),
    st.sampled_from([";", " ;\n", "; -- it's; :x\n", "/* ; ' */;;"]),
)
def test_whatever_a_string_holds_it_splits_nothing_and_is_no_parameter(read, dialect, texts, separator):
    written = [
        "SELECT '{}', :n".format(text.replace("'", "\\'" if dialect == "databricks" else "''"))
        for text in texts
    ]

    statements = read(separator.join(written), dialect)

    assert [each.text for each in statements] == written
    assert all([marker.name for marker in each.markers] == ["n"] for each in statements)


def test_a_notebooks_cells_are_statements(read):
    text = "-- Databricks notebook source\nSELECT 1\n\n-- COMMAND ----------\n\nSELECT 2\n"

    assert [each.text for each in read(text, "databricks")] == ["SELECT 1", "SELECT 2"]


def test_a_file_saved_on_windows_reads_the_same(read):
    statements = read("\ufeffSELECT 1;\r\n\r\nSELECT\r\n2;\r\n")

    assert [(each.text, each.place[-1]) for each in statements] == [("SELECT 1", "1"), ("SELECT\n2", "3")]


@pytest.mark.parametrize(
    ("text", "dialect", "message"),
    [
        ("SELECT 1;\nSELECT\n'open;\nSELECT 2", "postgres", "s.sql:3: a string"),
        ("SELECT 1;\nBEGIN\nSELECT 2;", "databricks", "s.sql:2: this block has no END"),
        ("-- nothing\n;", "duckdb", "s.sql:1: the file holds no statement"),
        ("SELECT\n'é'".encode("cp1252"), "duckdb", "s.sql:2: the text is not UTF-8"),
        ("SELECT 1".encode("utf-16-le"), "duckdb", "s.sql:1: the text is not UTF-8"),
        ("SELECT 1;" * 100_001, "duckdb", "more than 100,000 statements"),
        ("SELECT 1;\nBEGIN;\nDELETE FROM t", "postgres", "s.sql:2: this transaction never ends"),
        ("ALTER SESSION SET AUTOCOMMIT = FALSE", "snowflake", "s.sql:1: after this, what is committed"),
    ],
    ids=range(8),
)
def test_a_script_that_cannot_work_is_refused_with_its_line(read, text, dialect, message):
    with pytest.raises(SlotwiseError, match=message):
        plan_steps(read(text, dialect), rolls_back_ddl=True)


@pytest.mark.parametrize(
    ("dialect", "text", "sent"),
    [
        (
            "postgres",
            "SELECT ':a', x::a, :a::int, (:A), b=:a /* :a */, \":a\"",
            "SELECT ':a', x::a, ?::int, (?), b=? /* :a */, \":a\"",
        ),
        ("postgres", "SELECT x[1:a], x[:z], ARRAY[:a]", "SELECT x[1:a], x[:z], ARRAY[?]"),
        ("postgres", "CALL p(:a)", "CALL p(?)"),
        ("duckdb", "SELECT {'k':a, j:a}, :a", "SELECT {'k':a, j:a}, ?"),
        (
            "databricks",
            "SELECT raw:a, f(x):a, `r`:a, IDENTIFIER(:a)",
            "SELECT raw:a, f(x):a, `r`:a, IDENTIFIER(?)",
        ),
        ("snowflake", "BEGIN LET z := 1; SELECT :z, :a; END", "BEGIN LET z := 1; SELECT :z, ?; END"),
    ],
)
def test_only_a_real_marker_is_bound(read, dialect, text, sent):
    [statement] = read(text, dialect)

    assert bind(statement.text, statement.markers, {"a": "v"}, "qmark") == (sent, ("v",) * sent.count("?"))


@pytest.mark.parametrize(
    ("dialect", "text", "effect"),
    [
        ("postgres", "WITH a AS (SELECT 1) SELECT count(*), 'insert' FROM a", "READ"),
        ("postgres", "WITH a AS (DELETE FROM t RETURNING *) SELECT * FROM a", "WRITE"),
        ("postgres", "SELECT * INTO copy FROM t", "WRITE"),
        ("postgres", "SELECT pay_everyone()", "WRITE"),
        ("postgres", "SELECT * FROM billing.pay_everyone(:day)", "WRITE"),
        ("postgres", "EXPLAIN ANALYZE DELETE FROM t", "WRITE"),
        ("postgres", "SELECT pg_catalog.set_config('search_path', '', false)", "SETTING"),
        ("postgres", "CREATE TEMP TABLE t (a int); INSERT INTO t VALUES (1)", "SNAPSHOT"),
        ("postgres", "CREATE TEMP TABLE t (a int); INSERT INTO public.t VALUES (1)", "WRITE"),
        ("postgres", "CREATE TEMP TABLE t (a int); DROP TABLE t; INSERT INTO t VALUES (1)", "WRITE"),
        ("postgres", "CREATE TEMP VIEW v AS TABLE t; INSERT INTO v VALUES (1)", "WRITE"),
        ("postgres", "CREATE TABLE temp (a int)", "WRITE"),
        ("postgres", "CREATE TEMP TABLE t AS SELECT max(a) FROM u", "SNAPSHOT"),
        ("postgres", "CREATE TEMP TABLE t AS SELECT pay_everyone()", "WRITE"),
        ("postgres", "CREATE TEMP TABLE t (a int) ON COMMIT DROP; DELETE FROM t", "WRITE"),
        ("snowflake", "CREATE TEMP TABLE t (a int); USE SCHEMA other; DELETE FROM t", "WRITE"),
        ("snowflake", "SET top = (SELECT max(a) FROM t)", "SNAPSHOT"),
        ("postgres", "ROLLBACK TO SAVEPOINT a", "WRITE"),
        ("duckdb", "SELECT nextval('s')", "WRITE"),
        ("duckdb", "SET VARIABLE top = (SELECT max(a) FROM t)", "SNAPSHOT"),
        ("databricks", "SHOW CREATE TABLE t", "READ"),
        ("databricks", "SET TAG ON TABLE t a = b", "WRITE"),
        ("databricks", "BEGIN DELETE FROM t; END", "WRITE"),
        ("databricks", "CREATE OR REPLACE TEMPORARY VIEW v AS SELECT 1", "SETTING"),
        ("snowflake", "DECLARE n INT; BEGIN DELETE FROM t; END", "WRITE"),
    ],
)
def test_whatever_may_write_counts_as_a_write(read, dialect, text, effect):
    assert read(text, dialect)[-1].effect.name == effect


def test_a_new_session_gets_the_settings_and_none_of_the_finished_work(read):
    script = (
        "SET a = 1; CREATE TEMP TABLE t AS SELECT 1; INSERT INTO x TABLE t; DROP TABLE t; SELECT 1; SELECT 2"
    )

    steps = remaining(plan_steps(read(script), rolls_back_ddl=True), finished=5)

    assert [step.statement.text for step in steps] == ["SET a = 1", "SELECT 2"]


@pytest.mark.parametrize(
    ("dialect", "first"),
    [
        ("duckdb", "SET search_path = getvariable('s')"),
        ("postgres", "SELECT set_config('search_path', (SELECT s FROM u), false)"),
        ("databricks", "DECLARE VARIABLE top = (SELECT max(n) FROM t)"),
    ],
)
def test_computed_session_state_is_neither_recomputed_nor_dropped_after_a_write(read, dialect, first):
    steps = plan_steps(read(f"{first}; DELETE FROM t; SELECT top FROM t", dialect), rolls_back_ddl=True)

    with pytest.raises(SlotwiseError, match="cannot go on"):
        remaining(steps, finished=2)


def test_a_transaction_that_ddl_may_have_committed_in_part_is_not_run_again(read):
    steps = plan_steps(read("BEGIN; INSERT INTO t VALUES (1); DROP TABLE u; COMMIT", "snowflake"), False)

    with pytest.raises(SlotwiseError, match="may have committed part of it"):
        remaining(steps, finished=2)


@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        ("\\c shop", "It changes the database"),
        ("\\connect shop;", "It changes the database"),
        ("SELECT 2 \\c shop", "It changes the database"),
        ("\\i tables.sql", "It runs another file"),
        ("\\copy t FROM 't.csv'", "It moves rows"),
        ("\\set AUTOCOMMIT off", "may do something else without it"),
        ("SELECT 'DROP TABLE t' \\gexec", "may do something else without it"),
        ("\\timing on", "remove it"),
    ],
)
def test_only_a_psql_command_that_changes_no_data_may_just_be_removed(line, remedy):
    with pytest.raises(SlotwiseError, match=r"s\.sql:3: \\\w+ is a command of psql") as refusal:
        parse_script(f"\\set ON_ERROR_STOP on\nSELECT '\\c';\n{line}\nSELECT 1;", "s.sql", "postgres")

    assert remedy in refusal.value.remedy
