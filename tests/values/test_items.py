import csv
import io
import json
from datetime import date, datetime
from decimal import Decimal

import duckdb
import openpyxl
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from slotwise import SlotwiseError
from slotwise.common.digest import digest
from slotwise.common.text import cell, from_cell
from slotwise.values.items import MOST_ITEMS, load_items

TABLES = [{"schema": "dbo", "table": "orders"}, {"schema": "007", "table": "línea, 2"}]


def read(tmp_path, text, name="items.csv"):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return [item.values for item in load_items(str(tmp_path / name))]


@pytest.mark.parametrize(
    "text",
    [
        'schema,table\ndbo,orders\n007,"línea, 2"\n',
        "\ufeffschema;table\r\n\r\ndbo;orders\r\n;\r\n007;línea, 2",
        "schema\ttable\rdbo\torders\r007\tlínea, 2\r",
        "schema | table\ndbo | orders\n007 | línea, 2\n",
        'Tables to load,\n\n"schema", "table",\ndbo, orders,\n007, "línea, 2",\n',
        "sep=;\nschema;table\ndbo;orders\n007;línea, 2\n",
        "Tables\nschema;table\ndbo;orders\n007;línea, 2\n",
        json.dumps(TABLES, indent=2),
        "\ufeff" + "\r\n\r\n".join(map(json.dumps, TABLES)),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_items(tmp_path, text):
    assert read(tmp_path, text) == TABLES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", ":1: the file is empty"),
        ("a,b\n1,2\n3,4,5\n", ":3: the row has 3 fields"),
        ("a,b\n1,2\n3\n", ":3: the row has 1 field"),
        ("table\na,b\nc\n", ":3: the row has 1 field"),
        ("a,b,c\nx,y,2\nTotal,,2\n", ":3: this looks like a spreadsheet's total"),
        ("a,A\n1,2\n", ":1: every column needs a name of its own"),
        ('a,b\n1,"2\n3,4\n', ":2: this is not valid CSV"),
        ("table name\norders\nlines\n", ":2: either this line or one above it"),
        ("a\nb\ncaf\xe9\n".encode("latin-1"), ":3: the text is not UTF-8"),
        ("a,b\n1,2\n".encode("utf-16-le"), ":1: the text is not UTF-8"),
        ('[\n{"a": 1},\n"orders"\n]', ":3: an item must be an object"),
        ('[{"a": 1}\n{"a": 2}]', ":2: this is not valid JSON"),
        ('[{"a": 1}', ":1: this is not valid JSON"),
        ('{"a": 1}\n{"a": 1, "a": 2}', ":2: the name 'a' is given twice"),
        ('{"a": NaN}', ":1: NaN is not a JSON value"),
        ('{"a":' + "[" * 100_000, ":1: the item is nested too deeply"),
        ("a\n" + "1\n" * (MOST_ITEMS + 1), "more than 100,000 items"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_file_is_refused_with_its_line_and_cause(tmp_path, text, message):
    with pytest.raises(SlotwiseError, match=message):
        read(tmp_path, text)


@given(
    rows=st.lists(
        st.tuples(*[st.text('ab1 ,;|\t"\né', min_size=1).map(str.strip).filter(bool)] * 2), min_size=1
    ),
    separator=st.sampled_from(",;\t|"),
)
def test_any_table_is_read_back_as_it_was_written(tmp_path_factory, rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("x", "y"), *rows])

    assert read(tmp_path_factory.getbasetemp(), text.getvalue()) == [{"x": x, "y": y} for x, y in rows]


@pytest.mark.parametrize(
    "lookup",
    [
        {"count": 2, "value": TABLES},
        {"value": TABLES, "count": 2, "effectiveIntegrationRuntime": "Auto", "durationInQueue": {}},
    ],
)
def test_a_lookups_output_gives_its_rows_each_with_its_own_line(tmp_path, lookup):
    text = json.dumps(lookup, indent=1)

    assert read(tmp_path, text) == TABLES
    lines = [int(item.place.rpartition(":")[2]) for item in load_items(tmp_path / "items.csv")]
    assert [text.splitlines()[line].strip() for line in lines] == ['"schema": "dbo",', '"schema": "007",']


@pytest.mark.parametrize(
    ("value", "items"),
    [
        ({"firstRow": TABLES[0]}, TABLES[:1]),
        ({"count": 0, "value": []}, []),
        ({"effectiveIntegrationRuntime": "Auto"}, []),
        ({"count": 2, "value": "x"}, [{"count": 2, "value": "x"}]),
        ([{"count": 1, "value": [{"a": 1}]}], [{"count": 1, "value": [{"a": 1}]}]),
    ],
)
def test_only_an_object_in_the_shape_of_a_lookups_output_is_unwrapped(tmp_path, value, items):
    assert read(tmp_path, json.dumps(value)) == items


def test_a_number_with_more_digits_than_a_float_keeps_them(tmp_path):
    text = '{"long": 0.12345678901234567890123, "short": 1.50, "huge": 1e999}'

    assert read(tmp_path, text) == [{"long": "0.12345678901234567890123", "short": 1.5, "huge": "1e999"}]


# What each client prints for the rows of TABLES.
CLIENTS = {
    "psql": " schema |  table   \n--------+----------\n dbo    | orders\n 007    | línea, 2\n(2 rows)\n\n",
    "psql -A": "schema|table\ndbo|orders\n007|línea, 2\n(2 rows)\n",
    "psql with timing": "Timing is on.\nSET\nschema|table\ndbo|orders\n007|línea, 2\n(2 Zeilen)\nTime: 0.4 ms\n",
    "psql with two queries": "schema|table\ndbo|orders\n(1 row)\nschema|table\n007|línea, 2\n(1 row)\n",
    "sqlcmd": "Changed database context to 'etl'.\nschema table     \n------ ----------\n"
    "dbo    orders    \n007    línea, 2  \n\n(2 rows affected)\n",
    "sqlcmd -W -s": "schema;table\n------;-----\ndbo;orders\n007;línea, 2\n\n(2 rows affected)\n",
    "sqlcmd -h 1": "schema|table\n------|-----\ndbo|orders\n\nschema|table\n------|-----\n007|línea, 2\n",
    "mysql": "+--------+----------+\n| schema | table    |\n+--------+----------+\n| dbo    | orders   |\n"
    "| 007    | línea, 2 |\n+--------+----------+\n2 rows in set (0.00 sec)\n",
    "mysql -B": "mysql: [Warning] Using a password on the command line interface can be insecure.\n"
    "schema\ttable\ndbo\torders\n007\tlínea, 2\n",
    "snowsql": "* SnowSQL * v1.3.2\nType SQL statements or !help\n+--------+----------+\n| schema | table    |\n"
    "|--------+----------|\n| dbo    | orders   |\n| 007    | línea, 2 |\n+--------+----------+\n"
    "2 Row(s) produced. Time Elapsed: 0.151s\nGoodbye!\n",
    "snowsql as csv": '"schema","table"\n"dbo","orders"\n"007","línea, 2"\n2 Row(s) produced. Time Elapsed: 0.1s\n',
    "sqlite3 -column": "schema  table   \n------  --------\ndbo     orders  \n007     línea, 2\n",
    "sqlite3 -markdown": "| schema |  table   |\n|--------|----------|\n| dbo    | orders   |\n| 007    | línea, 2 |\n",
    "Export-Csv": '#TYPE System.Data.DataRow\n"schema","table"\n"dbo","orders"\n"007","línea, 2"\n',
    "two files joined": "\ufeffschema;table\ndbo;orders\n\ufeffschema;table\n007;línea, 2\n",
}


@pytest.mark.parametrize("client", CLIENTS)
def test_what_a_sql_client_prints_around_the_rows_is_skipped(tmp_path, client):
    assert read(tmp_path, CLIENTS[client]) == TABLES


@pytest.mark.parametrize(
    "text",
    [
        "name\norders\ncustomers\n(2 rows)\n",
        "   name    \n-----------\n orders\n customers\n(2 rows)\n",
        "name\n----\norders\ncustomers\n\n(2 rows affected)\n",
        "+-----------+\n| name      |\n+-----------+\n| orders    |\n| customers |\n+-----------+\n",
    ],
)
def test_a_footer_or_a_rule_under_one_column_starts_no_run(tmp_path, text):
    assert read(tmp_path, text) == [{"name": "orders"}, {"name": "customers"}]


@pytest.mark.parametrize("rows", [0, 1, 12])
def test_a_table_that_duckdb_draws_gives_its_rows(tmp_path, rows):
    drawn = str(duckdb.sql(f"select 't' || range as name, range as n from range({rows})"))

    assert read(tmp_path, drawn) == [{"name": f"t{n}", "n": str(n)} for n in range(rows)]


def test_a_table_that_duckdb_has_cut_short_is_refused(tmp_path):
    with pytest.raises(SlotwiseError, match=r":\d+: the SQL client has left out some rows"):
        read(tmp_path, str(duckdb.sql("select 't' || range as name, range as n from range(500)")))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name\norders\n(2 rows)\n", ":3: this footer counts 2 rows, but the lines above it give 1"),
        ("name\norders\n(1 row)\nsize\n5\n(1 row)\n", ":4: the rows ended with the footer on line 3"),
        ("name\norders\nERROR:  canceling statement\n", ":3: this is an error message"),
        ("Msg 208, Level 16, State 1\nInvalid object name 'x'.\n", ":1: this is an error message"),
        ("name\norders\nname\nlines\n", ":3: this may be an item, or the header again"),
        ("name\norders\n# lines\n", ":3: '# lines' may be an item"),
        ("a,b\n1,2\n# 3,4\n", ":3: '# 3,4' may be an item"),
        ("a,b\n1,2\nNOTICE:  table t does not exist, skipping\n", ":3: 'NOTICE: .* may be an item"),
        ("a,b,c\n1,2,3\nMsg 8134, Level 16, State 1\n", ":3: this is an error message"),
        ("+-----+---+\n| a   | b |\n+-----+---+\n| # 1 |   |\n+-----+---+\n", ":4: '# 1 .*' may be an item"),
        ("SET\nname\norders\n", ":1: SET may be the header"),
        ("a,b\n1,2\nb,a\n3,4\n", ":3: this header has the names of line 1 in another order"),
        ("-[ RECORD 1 ]\na | x\nb | y\n", ":1: the SQL client has printed each field on a line"),
        (" a | b \n---+---\n x+| y\n z | \n(1 row)\n", ":3: a value goes on in the next line"),
        (" a | b \n---+---\n x|z | y\n(1 row)\n", ":3: this line does not divide"),
        ("+---+------+\n| a | b    |\n+---+------+\n| x | NULL |\n+---+------+\n", ":4: NULL in a printed"),
        ('{"count": 3, "value": [{"a": 1}]}', ":1: the Lookup's count is 3, but its value lists 1"),
        (json.dumps({"count": 5000, "value": [{"a": 1}] * 5000}), ":1: the Lookup has exactly 5,000 rows"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_line_that_may_hide_a_lost_or_false_item_is_refused(tmp_path, text, message):
    with pytest.raises(SlotwiseError, match=message):
        read(tmp_path, text)


@given(st.text("'=-+@1x "))
@example("-infinity")
def test_the_guard_against_formulas_comes_off_as_it_went_on(text):
    assert from_cell(cell(text)) == text
    assert not cell(text).lstrip().startswith(("=", "@"))


def test_keys_of_any_type_have_a_digest_that_tells_them_apart():
    items = [{date(2026, 1, 31): 1}, {date(2026, 2, 1): 1}, {1: "a", "1": "b"}, {1: "b", "1": "a"}]

    assert len({digest([item]) for item in items}) == len(items)
    assert digest({date(2026, 1, 31): 1, "a": 2}) == digest({"a": 2, date(2026, 1, 31): 1})


def test_digests_are_those_of_release_81c8a4b():
    items = [{"table": "línea", "n": 1.5}, {1: date(2026, 1, 31), 2: {"b", "a"}}, (Decimal("1.10"), None)]

    assert [digest(item) for item in items] == ["9a61e2f3156f2f91", "dafceb5a3b49fffb", "3c076ccf80b06c9a"]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", ['schema,table\r\ndbo,orders\r\n007,"línea, 2"\r\n', json.dumps(TABLES)])
def test_a_byte_order_mark_names_the_encoding(tmp_path, text, encoding):
    assert read(tmp_path, f"\ufeff{text}".encode(encoding)) == TABLES


def test_another_encoding_is_named_by_the_option_that_the_error_gives(tmp_path):
    with pytest.raises(SlotwiseError, match="--encoding cp1252"):
        read(tmp_path, "city\nZürich €\n".encode("cp1252"))

    assert load_items(tmp_path / "items.csv", "cp1252")[0].values == {"city": "Zürich €"}


def workbook(*sheets, merge=None):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
        if merge:
            sheet.merge_cells(merge)
    book.save(file)
    return file.getvalue()


@pytest.mark.parametrize("margin", [[], [None]])
def test_a_workbook_gives_its_rows_below_any_title(tmp_path, margin):
    rows = [["schema", "table"], ["dbo", "orders"], [], ["007", "línea, 2"]]

    assert read(tmp_path, workbook([["Tables to load"], [], *(margin + row for row in rows)])) == TABLES
    assert load_items(tmp_path / "items.csv")[1].place.endswith(":6")


def test_a_workbooks_cells_are_text(tmp_path):
    cells = [5, 0.1 + 0.2, 1e-7, True, date(2026, 1, 31), datetime(2026, 1, 31, 6, 30), None, "a;b"]
    texts = ["5", "0.3", "0.0000001", "TRUE", "2026-01-31", "2026-01-31 06:30:00", "", "a;b"]

    assert read(tmp_path, workbook([list("abcdefgh"), cells])) == [dict(zip("abcdefgh", texts, strict=True))]


def test_a_cell_that_is_merged_over_rows_gives_its_value_to_each(tmp_path):
    rows = [[], [None, "schema", "table"], [None, "dbo", "a"], [None, None, "b"], [None, None, "c"]]

    assert [item["schema"] for item in read(tmp_path, workbook(rows, merge="B3:B4"))] == ["dbo", "dbo", ""]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (workbook([["a"], [1]], [["a"], [2]]), "several sheets"),
        (workbook([["a", "b"], [1, "#N/A"]]), "the cell B2 holds an error"),
        (workbook([["a", "b"], [1, "=A2+1"]]), "the cell B2 holds an error, or a formula"),
        (workbook([[None, "a", "b"], [1, 2, 3]]), ":2: a value has no name"),
        (workbook([["a"], [1]])[:-9], "damaged"),
        (workbook(), "no visible sheet with anything"),
    ],
    ids=["sheets", "error", "formula", "unnamed", "cut", "empty"],
)
def test_a_workbook_that_leaves_its_items_open_is_refused(tmp_path, data, cause):
    with pytest.raises(SlotwiseError, match=cause):
        read(tmp_path, data, "items.xlsx")
