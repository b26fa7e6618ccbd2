import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slotwise import SlotwiseError
from slotwise.runs.items import MOST_ITEMS, load_items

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
        ("a,b\n1,2\n".encode("utf-16"), ":1: the text is not UTF-8"),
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
