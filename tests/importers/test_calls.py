"""Pipelines that call pipelines with loops."""

import json
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.importers.comparing import comparisons
from tests.importers.made_up import (
    activity,
    assign,
    call,
    condition,
    loop,
    returning,
    save,
    save_daily,
    save_json,
    save_trigger,
    web,
)
from tests.support.live_factory import LiveFactory

TEXT = {"text": {"type": "string", "defaultValue": "default"}}
TELLS = "@createArray(item(), pipeline().parameters.text, pipeline().TriggeredByPipelineName, pipeline().TriggerType)"
CHILD = [loop(web("Work", body=TELLS)), returning("@length(pipeline().parameters.list)", after=["Each"])]
CALLERS = {
    "with its defaults": [call("child")],
    "with constants": [call("child", list=[1, {"a": None}], text="${{ x }} a@b")],
    "with null": [call("child", text="@null", list="@pipeline().parameters.list")],
    "with expressions": [
        assign("Set", "v", "@concat('a', 'b')"),
        call(
            "child", after=["Set"], text="it's a@@b @@{x} @{variables('v')}@{add(1, 2)}", list="@range(0, 3)"
        ),
    ],
    "for its return value": [
        call("child"),
        web("Tell", body="@activity('Run').output.pipelineReturnValue.n", after=["Run"]),
    ],
    "with an error path": [
        call("child"),
        web("Tell", body="@activity('Run').status")
        | {"dependsOn": [{"activity": "Run", "dependencyConditions": ["Failed"]}]},
    ],
    "for each item": [loop(call("child", text="@item()"), name="Outer")],
    "amid a loop's other work": [
        loop(
            web("Before", body="@pipeline().RunId"),
            call("child", after=["Before"], text="@{item()} @{activity('Before').output.name}"),
            web(
                "Tell",
                body="@createArray(item(), activity('Run').output.pipelineReturnValue.n)",
                after=["Run"],
            ),
            name="Outer",
        )
    ],
    "on a condition": [condition("@equals(1, 1)", [call("child")]), web("Tell", after=["If"])],
    "on a condition that is false": [condition("@equals(1, 2)", [call("child")]), web("Tell", after=["If"])],
    "in either branch, for each item": [
        loop(
            condition(
                "@equals(item(), 'a')",
                [web("Before"), call("child", after=["Before"], text="@item()")],
                [web("Tell", body="@item()")],
            ),
            name="Outer",
        )
    ],
    "through another": [loop(call("middle", "Run middle", list="@createArray(item(), 'c')"), name="Top")],
}


def save_family(caller):
    save("child", *CHILD, parameters=TEXT)
    save("parent", *caller, variables={"v": "String"})
    if caller is CALLERS["through another"]:
        save("middle", *CALLERS["amid a loop's other work"])


@pytest.mark.parametrize("how", CALLERS)
def test_a_caller_is_imported_too_and_runs_its_child_here(imported, evaluate, slotwise, how):
    save_family(CALLERS[how])
    save_daily("nightly", "parent")

    assert all(row["moved"] for row in imported("in").rows)

    assert YAML().load(Path("out/parent.yaml"))["schedule"]["cron"] == "0 2 * * *"
    assert not any("ExecutePipeline" in path.read_text() for path in Path("out/factory").iterdir())
    assert slotwise("pipeline", "check", "out").returncode == 0
    for _, _, comparison in comparisons(Path("in"), Path("compared"), evaluate):
        assert comparison.original(())[0]
        for failing in [(), ["Work"], ["Before"], ["Tell"]]:
            assert comparison.imported(failing) == comparison.original(failing)


@pytest.mark.parametrize(
    ("caller", "said"),
    [
        ([call("child", waits=False)], "does not wait"),
        ([activity("Again", "Until", activities=[call("child")])], "stands inside 'Again'"),
        (
            [call("child"), web("Tell", body="@activity('Run').output.pipelineRunId", after=["Run"])],
            "pipelineRunId",
        ),
        (
            [
                web("Get", "https://kv.vault.azure.net"),
                call("child", after=["Get"], text="@activity('Get').output.value"),
            ],
            "secret",
        ),
    ],
)
def test_a_child_that_the_factory_still_calls_is_not_said_to_have_moved(imported, caller, said):
    save_family(caller)

    [row] = imported("in").rows

    assert not row["moved"] and row["reason"].startswith("Nothing is gained yet") and said in row["reason"]
    assert [path.name for path in Path("out").glob("*.yaml")] == ["child.yaml"]


def test_nothing_has_moved_where_only_an_event_starts_the_caller(imported):
    save_family(CALLERS["with its defaults"])
    save_trigger("arrival", "BlobEventsTrigger", ["parent"])

    assert [row["moved"] for row in imported("in").rows] == [False]


def test_pipelines_that_call_each_other_end_the_import(imported):
    save("a", loop(call("b")))
    save("b", loop(call("a")))

    result = imported("in")

    assert (result.returncode, [row["moved"] for row in result.rows]) == (0, [False, False])


def test_fabric_calls_a_child_by_its_id_in_git(imported):
    for name, own in {"child": loop(items="@range(0, 2)"), "parent": call("id-of-child")}.items():
        save_json(f"in/{name}.DataPipeline/pipeline-content.json", {"properties": {"activities": [own]}})
        save_json(f"in/{name}.DataPipeline/.platform", {"config": {"logicalId": f"id-of-{name}"}})

    assert imported("in").rows[0]["moved"]
    assert YAML().load(Path("out/parent.yaml"))["tasks"][0]["pipeline"]["file"] == "child-called.yaml"


def test_a_real_run_of_a_caller_hands_values_down_and_the_return_value_up(
    imported, evaluate, slotwise, server, unique, monkeypatch
):
    tell = web("Tell", body="@activity('Run').output.pipelineReturnValue.n", after=["Run"])
    save("child", *CHILD, parameters=TEXT)
    save(
        unique,
        loop(
            call("child", text="@item()", list="@range(0, 2)"), tell, name="Outer", items="@createArray('a')"
        ),
    )
    Path("platform.yaml").write_text("defaults: {poll: 0.1}")
    seen = []

    def work(activity, given):
        seen.append(given.get("body"))
        return {"value": given.get("value")}

    with LiveFactory(evaluate, work) as factory:
        factory.save_block(unique)
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", factory.env["REQUESTS_CA_BUNDLE"])
        imported("in", "--factory", unique)
        factory.definitions = {
            path.stem: json.loads(path.read_text()) for path in Path("out/factory").iterdir()
        }
        result = slotwise(
            "pipeline", "run", min(Path("out").glob(f"{unique}*.yaml"), key=lambda path: len(path.name))
        )

    assert result.returncode == 0, result.stderr
    assert sorted(seen[:2]) == [[n, "a", unique, "PipelineActivity"] for n in (0, 1)]
    assert seen[-1] == 2
