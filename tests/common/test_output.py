import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slotwise.common.output import write_rows
from slotwise.common.text import cell, from_cell

texts = st.text("'=+-@1.ex ,\"\r\n\t", max_size=6)


def written(columns, rows, format):
    stream = io.StringIO(newline="")
    write_rows(columns, rows, format, stream)
    return stream.getvalue()


@given(st.lists(st.tuples(texts, texts), max_size=4))
def test_any_text_in_a_csv_result_reads_back_the_same(rows):
    _, *read = csv.reader(io.StringIO(written(["a", "b"], rows, "csv"), newline=""))

    assert [tuple(map(from_cell, row)) for row in read] == rows


@pytest.mark.parametrize(
    ("text", "guarded"),
    [("=x", "'=x"), ("-infinity", "'-infinity"), ("'=x", "''=x"), ("'tis", "'tis"), ("-1.5", "-1.5")],
)
def test_only_a_formula_or_what_looks_like_a_guarded_one_gets_an_apostrophe(text, guarded):
    assert (cell(text), from_cell(guarded)) == (guarded, text)


def test_csv_tells_empty_text_from_null_and_loses_no_row():
    assert written(["a", "b", "c"], [("", None, " x")], "csv") == 'a,b,c\n"",," x"\n'
    assert written(["a"], [(None,)], "csv") == 'a\n""\n'
