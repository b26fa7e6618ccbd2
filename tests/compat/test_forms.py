"""What the server's check of a form accepts. tests/test_deployed.py fills one in."""

import importlib
import pkgutil

import pytest
from prefect.utilities.schema_tools.validation import validate

from slotwise import flows
from slotwise.flows.sql_script import sql_script


def is_accepted(**values):
    schema = sql_script.parameters.model_dump_for_openapi()
    return not validate({"connection": "a.duckdb", **values}, schema, allow_none_with_default=True)


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("param", [None, {"a": [1]}], [[], "a", 1]),
        ("items", [None, [{"a": 1}], "a.csv"], [{}, [1], True]),
        ("connection", ["databricks-sql/prod", "A.DuckDB"], ["", "prod", "postgresql://me:secret@host/db"]),
        ("concurrency", [1, 1000], [0, 1001]),
        ("timeout", [None, 0.5], [0]),
    ],
)
def test_a_form_refuses_what_cannot_work(name, good, bad):
    assert [value for value in good + bad if is_accepted(**{name: value})] == good


def test_the_form_for_sql_begins_with_what_is_needed():
    fields = sql_script.parameters.properties

    assert sorted(fields, key=lambda name: fields[name]["position"])[:3] == ["connection", "file", "query"]
    assert sql_script.parameters.required == ["connection"]


def test_no_flow_has_a_mapping_for_which_the_form_shows_no_editor():
    for module in pkgutil.iter_modules(flows.__path__):
        flow = getattr(importlib.import_module(f"slotwise.flows.{module.name}"), module.name)
        for name, field in flow.parameters.properties.items():
            assert "object" not in [each.get("type") for each in field.get("anyOf", [])], (flow.name, name)
