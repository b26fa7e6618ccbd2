"""Storage events and the dependencies of windows are carried over where they mean the same."""

import json
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from slotwise.importers.adf import sources
from slotwise.importers.adf.plan import plan
from slotwise.importers.adf.sources import read
from slotwise.values.references import Scope, picks
from tests.importers.made_up import loop, save, save_trigger

BLOB = {"name": "@triggerBody().fileName", "folder": "@{triggerOutputs().body.folderPath}/"}
CSV = {"blobPathBeginsWith": "/sales/blobs/in/", "blobPathEndsWith": ".csv"}
ITSELF = {"type": "SelfDependencyTumblingWindowTriggerReference"}
UP = {"type": "TumblingWindowTriggerDependencyReference", "referenceTrigger": {"referenceName": "Up"}}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("p", loop(), parameters={name: {"type": "string"} for name in BLOB})


def planned(watch_folders=False):
    return plan(read(Path("in"), Path("out")).with_triggers(), "prod", {}, watch_folders)[0]


def document(found):
    return YAML(typ="safe").load(found.files["p-when.yaml"])


def save_event(parameters=BLOB, **settings):
    usual = {"events": ["Microsoft.Storage.BlobCreated"], "scope": "/subscriptions/s/storageAccounts/lake"}
    save_trigger("when", "BlobEventsTrigger", ["p"], parameters, **usual | settings)


def save_window(name, pipeline, hours=24, **settings):
    usual = {"frequency": "Hour", "interval": hours, "startTime": "2026-03-01T00:00:00Z"}
    save_trigger(name, "TumblingWindowTrigger", [pipeline], **usual | settings)


def test_each_blob_runs_the_pipeline_with_its_name_and_folder():
    save_event(**CSV)

    found = planned(watch_folders=True)

    [task], pattern = document(found)["tasks"], document(found)["trigger"]["file"]
    assert pattern == "azure-blob-storage-container/lake-sales/in/*.csv"
    assert task["for_each"] == "${{ run.files }}"
    sent = Scope({"item": pattern.replace("*", "a")}).fill(task["pipeline"]["param"]["arguments"])
    assert (sent["name"], sent["folder"]) == ("a.csv", "sales/in/")
    assert all(each in " ".join(found.notes) for each in ("save the block", "there already", "subfolders"))


def test_one_named_blob_needs_no_flag_and_keeps_the_pipelines_concurrency():
    save("p", loop(), concurrency=3)
    save_event({}, blobPathEndsWith="/sales/blobs/done.txt", ignoreEmptyBlobs=False)

    found = document(planned())

    assert found["trigger"] == {"file": "azure-blob-storage-container/lake-sales/done.txt"}
    assert (found["max_active_runs"], found["tasks"][0]["concurrency"]) == (1, 3)
    assert picks(found["tasks"][0]["pipeline"]["param"])


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({**CSV, "ignoreEmptyBlobs": False}, "subfolders. If no such blob arrives, import with --watch"),
        ({"blobPathEndsWith": "/sales/blobs/done.txt"}, "an empty blob"),
        ({**CSV, "events": ["Microsoft.Storage.BlobDeleted"]}, "only blobs that are created"),
        ({"blobPathEndsWith": ".csv"}, "one folder of one container"),
        ({**CSV, "blobPathBeginsWith": "/sales/blobs/a.csv"}, "overlap"),
        ({**CSV, "blobPathEndsWith": "*.csv"}, "wildcard"),
    ],
)
def test_an_event_that_would_mean_something_else_stays(settings, said):
    save_event(**settings)

    assert said in planned().loops["Each"].message


@pytest.mark.parametrize(
    ("theirs", "dependency", "offsets"),
    [
        ({}, {}, [None]),
        ({"hours": 12, "delay": "00:30:00"}, {}, ["-11h30m", "30m"]),
        ({"retryPolicy": {"count": 1}}, {"offset": "-2.00:00:00", "size": "2.00:00:00"}, ["-48h", "-24h"]),
    ],
)
def test_a_window_waits_for_each_window_that_it_depends_on(theirs, dependency, offsets):
    save("q", loop())
    save_window("up", "q", **theirs)
    save_window("when", "p", dependsOn=[UP | dependency])

    *waits, task = document(planned())["tasks"]

    assert [each["wait"].get("offset") for each in waits] == offsets
    assert {each["wait"]["pipeline"] for each in waits} == {"q-up" if "retryPolicy" in theirs else "q"}
    assert task["depends_on"] == [each["name"] for each in waits]


def test_a_window_that_depends_on_the_one_before_has_depends_on_past():
    save_window("when", "p", dependsOn=[ITSELF | {"offset": "-1.00:00:00"}])

    assert document(planned())["tasks"][0]["depends_on_past"] is True


@pytest.mark.parametrize(
    ("pipeline", "theirs", "dependency", "said"),
    [
        ("absent", {}, UP, "whose windows this import does not run"),
        ("q", {"dependsOn": [UP | {"referenceTrigger": {"referenceName": "when"}}]}, UP, "does not run"),
        ("q", {}, UP | {"offset": "-01:00:00"}, "do not line up"),
        ("q", {}, ITSELF | {"offset": "-2.00:00:00"}, "other than those just before"),
    ],
)
def test_a_dependency_that_would_mean_something_else_stays(pipeline, theirs, dependency, said):
    save("q", loop())
    save_window("up", pipeline, **theirs)
    save_window("when", "p", dependsOn=[dependency])

    assert said in planned().loops["Each"].message


def test_a_templates_trigger_that_cannot_be_worked_out_is_named_beside_its_pipeline(tmp_path):
    trigger = {
        "pipelines": [{"pipelineReference": {"referenceName": "load"}}],
        "typeProperties": {"scope": "[reference('storage').id]"},
    }
    resources = [
        {"type": f"Microsoft.DataFactory/factories/{kind}", "name": f"factory/{name}", "properties": given}
        for kind, name, given in [
            ("triggers", "arrival", trigger),
            ("pipelines", "load", {"activities": []}),
            ("pipelines", "other", {"activities": []}),
        ]
    ]
    file = tmp_path / "template.json"
    file.write_text(json.dumps({"$schema": "deploymentTemplate.json", "resources": resources}))

    load, other = sources.read(file, tmp_path / "out").pipelines

    assert "The trigger arrival stays in the factory" in load.notes[0] and not other.notes
