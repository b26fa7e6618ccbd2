"""Each engine's types at their extremes. A value is right if the engine reads it back as the same text."""

import csv
import io
import json
from decimal import Decimal
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from slotwise.common.text import from_cell
from slotwise.services.sql import values
from slotwise.services.sql.engines.duckdb_file import _exact
from tests.support.postgres import dump

POSTGRES = {
    "smallint": ["-32768", "32767"],
    "bigint": ["-9223372036854775808", "9223372036854775807"],
    "numeric": ["0.000000000000000000000000000001", "1" * 400, "NaN", "-Infinity", "1.10"],
    "real": ["0.1", "3.4028235e+38", "-Infinity"],
    "float8": ["5e-324", "1.7976931348623157e+308", "NaN"],
    "money": ["-92233720368547758.08"],
    "bool": ["true"],
    "text": ["", " a ", "=1", "'=1", "a\r\nb", '"'],
    "char(3)": ["a"],
    "date": ["infinity", "-infinity", "4713-01-01 BC", "5874897-12-31", "9999-12-31", "0001-01-01"],
    "timestamp": ["-infinity", "294276-12-31 23:59:59.999999", "2026-01-31 01:02:03.000004"],
    "timestamptz": ["infinity", "1800-01-01 00:00:00+00", "0044-03-15 12:00:00+00 BC"],
    "time": ["24:00:00", "23:59:59.999999"],
    "timetz": ["24:00:00-15:59", "01:02:03+05:30"],
    "interval": ["14 months", "-90 seconds", "36 hours", "-1 day +2 hours", "178000000 years", "1 day 1.5 s"],
    "jsonb": ['{"a": 12345678901234567.89, "b": [0.12345678901234567891, 1.10, 1e400, 1.5]}', "[]", "1.10"],
    "json": ['{"a": 1, "a": 2}'],
    "uuid": ["ffffffff-ffff-ffff-ffff-ffffffffffff"],
    "inet": ["10.0.0.1/8"],
    "bit(3)": ["101"],
    "point": ["(1.5,2)"],
    "xml": ["<a/>"],
    "daterange": ["[2026-01-01,)", "[2026-01-01,infinity)", "empty"],
    "numrange": ["(1.10,2]"],
    "int4multirange": ["{[1,3),[5,)}"],
}


def cells(result):
    assert result.returncode == 0, result.stderr
    return [list(map(from_cell, row)) for row in csv.reader(io.StringIO(result.stdout, newline=""))][1:]


@pytest.fixture(params=["psycopg2", "psycopg"])
def driver(request, pg, unique):
    from prefect_sqlalchemy import SqlAlchemyConnector

    url = pg.url.replace("postgresql", f"postgresql+{request.param}", 1)
    SqlAlchemyConnector(connection_info=url).save(unique, overwrite=True)
    return pg


def test_postgresql_reads_each_value_back_from_csv_json_and_parquet(driver):
    cases = [(kind, text) for kind, texts in POSTGRES.items() for text in texts]

    def select(texts, cast=""):
        literals = (str(text).replace("'", "''").replace("\r", "' || chr(13) || '") for text in texts)
        columns = (f"('{text}')::{kind}{cast}" for (kind, _), text in zip(cases, literals, strict=True))
        return f"SELECT {', '.join(columns)}"

    query = select(text for _, text in cases)
    [from_csv] = cells(driver(query, "--format", "csv"))
    driver(query, "--resume", "--output", "r.json")
    [row] = json.loads(Path("r.json").read_text(), parse_float=Decimal)
    driver(query, "--resume", "--output", "r.parquet")
    [from_parquet] = pq.read_table("r.parquet").to_pylist()

    [expected] = driver.ask(select((text for _, text in cases), "::text"))
    for found in (from_csv, map(values._text, row.values()), map(values._text, from_parquet.values())):
        assert driver.ask(select(found, "::text")) == [expected]


def test_postgresqls_arrays_hold_the_same_values(driver):
    query = r"""SELECT '{infinity,2026-01-31}'::date[], '{{"14 months"}}'::interval[], '{1.10,NaN,NULL}'::numeric[],
        ARRAY['\xff'::bytea], ARRAY['{"a": 0.12345678901234567891}'::jsonb]"""

    assert cells(driver(query, "--format", "csv")) == [
        [
            *('["infinity", "2026-01-31"]', '[["P14M0DT0S"]]', '[1.10, "NaN", null]', '["ff"]'),
            '[{"a": 0.12345678901234567891}]',
        ]
    ]


def test_a_dump_loads_as_pg_dump_wrote_it(driver):
    awkward = ["a;b", "tab\there", "line\r\nbreak", "\\.", ":name 100%", "", None, "{{ ds }}"]
    driver.ask("CREATE TABLE shops (id serial PRIMARY KEY, name text)")
    for name in awkward:
        driver.ask("INSERT INTO shops (name) VALUES (%s)", [name])

    for flags in ([], ["--inserts"]):
        Path("dump.sql").write_bytes(dump(driver.url, *flags))
        driver.ask("DROP TABLE shops")
        result = driver.slotwise("sql", "dump.sql", "--connection", driver.connection)

        assert result.returncode == 0, result.stderr
        assert driver.ask("SELECT name FROM shops ORDER BY id") == [(name,) for name in awkward]
        driver.ask("DELETE FROM shops WHERE name LIKE '{%'")
        awkward.pop()


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("CREATE TABLE t (n int);\n\\connect other\nSELECT 1;", "s.sql:2: \\connect is a command of psql"),
        (
            "CREATE TABLE t (n int);\nCOPY t FROM stdin;\n1\n",
            "s.sql:2: the rows of this COPY have no end line",
        ),
        ("CREATE TABLE t (n int);\nSELECT 1; COPY t FROM stdin;", "s.sql:2: slotwise finds no rows"),
    ],
)
def test_what_only_psql_can_run_is_refused_before_anything_runs(pg, script, message):
    assert message in pg(script).stderr
    assert pg.ask("SELECT to_regclass('t')") == [(None,)]


def test_an_error_below_a_copy_names_its_own_line(pg):
    script = "CREATE TABLE t (n int);\nCOPY t FROM stdin;\n1\n2\n\\.\nCOPY t FROM stdin;\nthree\n\\.\n"

    assert "s.sql:6: invalid input syntax" in pg(script).stderr
    assert pg(script.replace("three", "3"), "--resume").returncode == 0
    assert pg.ask("SELECT sum(n) FROM t") == [(6,)]


DUCKDB_TYPES = [row[:2] for row in duckdb.connect().sql("DESCRIBE FROM test_all_types()").fetchall()]


@pytest.mark.parametrize(("name", "kind"), DUCKDB_TYPES, ids=[name for name, _ in DUCKDB_TYPES])
def test_duckdb_reads_each_extreme_back(name, kind):
    database = duckdb.connect()
    column = f'SELECT "{name}" FROM test_all_types()'
    chunks = _exact(database.sql(column)).to_arrow_table().to_batches()

    shown = [None if value is None else str(value) for (value,) in values.rows(chunks, "csv")]

    if name == "interval":
        assert shown == ["P0M0DT0S", "P999M999DT999.999999S", None]
        return
    is_nested = kind.endswith("]") or kind.startswith(("STRUCT", "MAP", "TUPLE"))
    if kind.startswith(("TUPLE", "UNION")) or kind == "STRUCT":
        assert shown[1] in ("5", "{}", '{"element1": 42, "element2": "🦆🦆🦆🦆🦆🦆"}')
        return
    read = "unhex(?)" if name == "blob" else f"?::{'JSON' if is_nested else 'VARCHAR'}::{kind}"
    back = [database.execute(f"SELECT {read}::VARCHAR", [text]).fetchall()[0] for text in shown]
    assert back == database.sql(f'SELECT "{name}"::VARCHAR FROM test_all_types()').fetchall()


@pytest.mark.parametrize(
    ("value", "flags"),
    [
        ("INTERVAL 3000000 HOURS", []),
        ("170141183460469231731687303715884105727::HUGEINT", ["--output", "r.parquet"]),
    ],
)
def test_what_duckdb_cannot_hand_over_is_an_error(duck, value, flags):
    result = duck(f"SELECT {value} AS v", "--format", "json", *flags)

    assert result.returncode == 1 and "Traceback" not in result.stderr


@pytest.mark.parametrize(
    "kind", ["DATE", "TIMESTAMP", "TIMESTAMPTZ", "TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS"]
)
def test_duckdbs_infinite_dates_survive(duck, kind):
    query = f"SELECT v::{kind} AS v, [{{'a': v::{kind}}}] AS n FROM (VALUES ('infinity'), ('-infinity'), (NULL)) t(v)"
    texts = ["infinity", "-infinity", None]

    assert duck.rows(query) == [(text, [{"a": text}]) for text in texts]
    assert duck(query, "--output", "r.parquet").returncode == 0
    back = duckdb.connect().sql("SELECT v::VARCHAR, n[1].a::VARCHAR FROM 'r.parquet'").fetchall()
    assert back == [(text, text) for text in texts]


def test_duckdbs_short_floats_intervals_and_keys_are_shown_as_written(duck):
    script = (
        "SELECT 0.1::FLOAT AS a, [{'f': 0.1::FLOAT}] AS b, MAP {DATE '2026-01-31': INTERVAL 14 MONTHS} AS c"
    )

    assert duck.rows(script) == [(0.1, [{"f": 0.1}], {"2026-01-31": "P14M0DT0S"})]
    assert duck("SELECT INTERVAL 14 MONTHS AS i", "--output", "r.parquet").returncode == 0
    assert pq.read_table("r.parquet").to_pylist() == [{"i": "P14M0DT0S"}]


def test_a_warehouses_year_month_interval_is_text(warehouse, workspace):
    workspace.engine = lambda _: pa.table({"i": pa.array([14, None], pa.int32()).view(pa.month_interval())})

    assert warehouse.rows("SELECT i FROM t") == [("P14M0DT0S",), (None,)]
    assert warehouse("SELECT i FROM t", "--output", "r.parquet").returncode == 0
    assert pq.read_table("r.parquet")["i"].to_pylist() == ["P14M0DT0S", None]


def test_sparks_types_come_from_a_cluster_whole(cluster):
    expected = {
        "INTERVAL 14 MONTHS": "INTERVAL '14' MONTH",
        "array(INTERVAL '1-2' YEAR TO MONTH)": "[INTERVAL '1-2' YEAR TO MONTH]",
        "INTERVAL '-1 00:00:01.5' DAY TO SECOND": "P0M-1DT-1.5S",
        "CAST(0.1 AS FLOAT)": "0.1",
        "CAST('NaN' AS DOUBLE)": "nan",
        "-9223372036854775808L": "-9223372036854775808",
        f"{'9' * 28}.{'9' * 10}BD": f"{'9' * 28}.{'9' * 10}",
        "X'ff00'": "ff00",
        "DATE '0001-01-01'": "0001-01-01",
        "TIMESTAMP_NTZ '9999-12-31 23:59:59.999999'": "9999-12-31 23:59:59.999999",
        "map(DATE '2026-01-31', array(named_struct('a', 1.10)))": '{"2026-01-31": [{"a": 1.10}]}',
    }

    assert cells(cluster(f"SELECT {', '.join(expected)}", "--format", "csv")) == [list(expected.values())]


def test_a_result_in_csv_is_the_same_as_items(duck):
    texts = ["=x", "-infinity", "'=x", " padded ", "a,b", 'say "hi"']
    literals = ", ".join("('" + text.replace("'", "''") + "')" for text in texts)
    duck(f"SELECT * FROM (VALUES {literals}) AS t(text)", "--output", "items.csv")

    assert duck.rows("SELECT :text", "--items", "items.csv") == [(text,) for text in texts]
