"""An activity's output is exact and whole, or an error where it is read."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest

from slotwise import SlotwiseError
from slotwise.service import Attempt, ReplyLost
from slotwise.services.adf.adapter import AdfAdapter
from slotwise.services.azure.outputs import output_of
from slotwise.values.references import Scope

LONG = "12345678901234567.8901"


def row(name, kind, output, status="Succeeded"):
    return {"activityName": name, "activityType": kind, "status": status, "output": output}


@pytest.fixture
def adapter(remote, monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", remote.env["REQUESTS_CA_BUNDLE"])
    remote.pipelines["plain"] = {"text": "String", "number": "Float", "object": "Object"}
    return AdfAdapter(remote.block, "plain")


def output(adapter):
    adapter.check(1)
    return adapter.output(adapter.start(Attempt("key", {}, datetime.now(UTC))))


def test_a_long_decimal_keeps_its_digits_from_one_runs_output_to_the_next_runs_parameters(remote, adapter):
    remote.activity_rows = lambda run: [row("Sum", "Lookup", {"firstRow": {"total": Decimal(LONG)}})]

    total = output(adapter).activities["Sum"]["firstRow"]["total"]

    assert total == Decimal(LONG)
    sent = adapter.prepare({"text": total, "number": total, "object": f'{{"total": {LONG}}}'})
    assert sent == {"text": LONG, "number": LONG, "object": {"total": LONG}}


DEFINITION = {
    "activities": [
        {"name": "Keep", "type": "Filter", "typeProperties": {"items": "@activity('list').output.value"}},
        {
            "name": "Hold",
            "type": "SetVariable",
            "typeProperties": {"variableName": "v", "value": "@activity('Keep').output"},
        },
        {
            "name": "Return",
            "type": "SetVariable",
            "typeProperties": {
                "setSystemVariable": True,
                "variableName": "pipelineReturnValue",
                "value": "@variables('v')",
            },
        },
        {"name": "Other", "type": "SetVariable", "typeProperties": {"variableName": "w", "value": "1"}},
    ]
}


def scope(count, length, definition=DEFINITION):
    rows = [
        row("List", "Lookup", {"count": count, "value": [{"a": 1}] * length}),
        row("Keep", "Filter", {"Value": [{"a": 1}]}),
        row("Hold", "SetVariable", {"name": "v", "value": [{"a": 1}]}),
        row("Return", "SetVariable", {"name": "pipelineReturnValue", "value": {"n": 1}}),
        row("Other", "SetVariable", {"name": "w", "value": "1"}),
        row("Copy", "Copy", {"rowsCopied": 7}),
    ]
    found = output_of(definition, rows, dict)
    return Scope({"activities": found.activities, "task": {"output": found.value}})


@pytest.mark.parametrize("definition", [DEFINITION, {}])
@pytest.mark.parametrize(
    "read",
    [
        "activities.List",
        "activities.List.value | length",
        "activities.List.count",
        "activities.List.value | default([])",
        "task.output | default(none)",
        "activities.List | default(none) | pick('value')",
        "activities.Keep.value",
        "[activities] | selectattr('Hold', 'defined') | map(attribute='Hold.value') | list",
        "task.output.n",
    ],
)
def test_a_lookup_that_was_cut_stops_whatever_reads_it_or_what_was_computed_from_it(read, definition):
    assert scope(4999, 4999, definition).evaluate(read)
    for count, length in [(5000, 5000), (7, 3)]:
        with pytest.raises(SlotwiseError, match="the Lookup 'List'"):
            scope(count, length, definition).evaluate(read)


def test_a_lookup_that_was_cut_stops_no_other_read():
    assert scope(5000, 5000).evaluate("[activities.Other.value, activities.Copy.rowsCopied]") == ["1", 7]


@pytest.mark.parametrize(
    "listed", [[], [row("A", "Copy", {})], [row("A", "Copy", {}), row("B", "Copy", None, "InProgress")]]
)
def test_a_list_of_activity_runs_that_lags_is_asked_for_again(remote, adapter, listed):
    def after(condition):
        return [{"activity": "A", "dependencyConditions": [condition]}]

    remote.defined_activities = [
        {"name": "A", "type": "Copy"},
        {"name": "B", "type": "Copy", "dependsOn": after("Completed")},
        {"name": "On failure", "type": "Copy", "dependsOn": after("Failed")},
        {"name": "Off", "type": "Copy", "state": "Inactive"},
    ]
    remote.activity_rows = lambda run: listed
    with pytest.raises(ReplyLost):
        output(adapter)

    remote.activity_rows = lambda run: [row("A", "Copy", {}), row("B", "Copy", {})]
    assert output(adapter).activities.keys() == {"A", "B"}
