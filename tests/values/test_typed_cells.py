"""Cells as spreadsheets give them."""

import pytest

from slotwise.values.references import Scope


@pytest.mark.parametrize(
    ("expression", "value"),
    [("item.since | default('1900')", "1900"), ("item.on == 'true'", True), ("item.on != 'false'", True)],
)
def test_a_blank_cell_takes_the_default_and_a_truth_has_no_letter_case(expression, value):
    assert Scope({"parameters": {}}).evaluate(expression, {"since": "", "on": "TRUE"}) == value
