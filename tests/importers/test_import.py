"""`slotwise import adf`."""

import json
import random
import shutil
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from slotwise.importers.adf.definition import with_inner
from slotwise.importers.adf.references import rewritten_text
from tests.importers.comparing import comparisons
from tests.support.environment import ROOT, SHARED, needs_shared
from tests.support.live_factory import LiveFactory

EXAMPLE = ROOT / "docs/example-factory"
PIPELINE = json.loads((EXAMPLE / "pipeline/load_tables.json").read_text())
CONTROL = ("SetVariable", "AppendVariable", "IfCondition", "Switch", "Filter", "ForEach", "Until", "Fail")


def files():
    return {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}


@needs_shared
def test_the_public_loops_move_and_do_what_the_originals_do_also_when_any_one_activity_fails(
    evaluate, tmp_path
):
    moved = iterated = 0
    for definition, own, comparison in comparisons(SHARED / "factories", tmp_path, evaluate):
        activities = list(with_inner(definition.properties["activities"]))
        loops = [name for name, obstacle in own.loops.items() if not obstacle]
        whole = comparison.original(())
        ran = {name for name, _, _ in whole[1]}
        moved += len(loops)
        iterated += sum(
            any(inner["name"] in ran for inner in with_inner([each]))
            for each in activities
            if each["name"] in loops
        )
        for failing in [
            (),
            *([each["name"]] for each in activities if each["type"] not in CONTROL and each["name"] in ran),
        ]:
            assert comparison.imported(failing) == comparison.original(failing), (definition.file, failing)
    assert moved >= 75 and iterated >= 59


def random_pipeline(draw):
    def activity(name, earlier, may_loop):
        conditions = ["Succeeded"] * 4 + ["Failed", "Completed", "Skipped"]
        needs = draw.sample(earlier, min(len(earlier), draw.choice([0, 1, 1, 1, 2])))
        found = {"name": name, "type": "Copy", "typeProperties": {}}
        found["dependsOn"] = [
            {"activity": each, "dependencyConditions": [draw.choice(conditions)]} for each in needs
        ]
        if may_loop and draw.random() < 0.35:
            body = [activity(f"{name}{n}", [f"{name}{m}" for m in range(n)], False) for n in range(2)]
            items = draw.choice(["@createArray(1, 2)", "@pipeline().parameters.list"])
            found |= {
                "type": "ForEach",
                "typeProperties": {"items": {"value": items, "type": "Expression"}, "activities": body},
            }
        return found

    names = list("abcdefg")
    activities = [activity(name, names[:place], True) for place, name in enumerate(names)]
    return {"properties": {"activities": activities, "parameters": {"list": {"type": "array"}}}}


def test_any_graph_of_dependencies_runs_the_same_activities_and_has_the_same_outcome(evaluate, tmp_path):
    draw = random.Random(1)
    (source := tmp_path / "source").mkdir()
    for number in range(60):
        (source / f"p{number}.json").write_text(json.dumps(random_pipeline(draw)))

    found = list(comparisons(source, tmp_path / "out", evaluate))

    assert len(found) > 50
    for definition, _, comparison in found:
        names = [each["name"] for each in with_inner(definition.properties["activities"])]
        for failing in (draw.sample(names, size) for size in (0, 1, 1, 1, 2, 2, 3, 5)):
            assert comparison.imported(failing) == comparison.original(failing), (definition.file, failing)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("@concat('item()', Item( ).a, 'it''s item()')", "@concat('item()', X.a, 'it''s item()')"),
        (
            "a@@{item()} @{item()?.b} item() @{concat('}', item())}",
            "a@@{item()} @{X?.b} item() @{concat('}', X)}",
        ),
        ("@@item() @{item()}", "@@item() @{item()}"),
        ("@dataset().item", "@dataset().item"),
    ],
)
def test_only_a_references_root_is_rewritten(text, expected):
    assert rewritten_text(text, lambda _: "X") == expected


def test_every_form_of_a_pipeline_gives_the_same_parts_and_a_bad_file_stops_no_other(imported, slotwise):
    text = json.dumps(PIPELINE["properties"]).replace(
        '"control.fail"', "\"[concat(variables('s'), '.fail')]\""
    )
    resource = {
        "name": "[concat(parameters('factoryName'), '/arm')]",
        "type": "Microsoft.DataFactory/factories/pipelines",
    }
    template = {"parameters": {"factoryName": {}}, "variables": {"s": "control"}}
    forms = {
        "git/pipeline/git.json": {**PIPELINE, "name": "git"},
        "ARMTemplateForFactory.json": {
            **template,
            "resources": [{**resource, "properties": json.loads(text)}],
        },
        "fabric.DataPipeline/pipeline-content.json": {"properties": PIPELINE["properties"], "objectId": "id"},
        "synapse.json": {**PIPELINE, "name": "synapse", "type": "Microsoft.Synapse/workspaces/pipelines"},
        "dataset.json": {"name": "other", "properties": {"type": "Parquet"}},
    }
    for name, content in forms.items():
        Path("in", name).parent.mkdir(parents=True, exist_ok=True)
        Path("in", name).write_text(json.dumps(content), "utf-16" if name == "synapse.json" else "utf-8-sig")
    Path("in/broken.json").write_text('{\n"name": }')

    result = imported("in")

    assert result.returncode == 1 and "broken.json:2: this is not valid JSON" in result.stderr
    assert {(row["pipeline"], row["moved"]) for row in result.rows} == {
        (n, True) for n in ("git", "arm", "fabric", "synapse")
    }
    in_fabric = Path("out/factory/fabric_record_failure.DataPipeline")
    paths = [*Path("out/factory").glob("*_record_failure.json"), in_fabric / "pipeline-content.json"]
    handlers = [json.loads(path.read_text()) for path in paths]
    assert json.loads((in_fabric / ".platform").read_text())["metadata"]["displayName"] == in_fabric.stem
    assert (
        len(handlers) == 4 and len({json.dumps(each["properties"]["activities"]) for each in handlers}) == 1
    )
    for name, kind in {"arm": "adf", "fabric": "fabric", "synapse": "synapse"}.items():
        assert kind in YAML().load(Path(f"out/{name}.yaml"))["tasks"][0]
    assert slotwise("pipeline", "check", "out").returncode == 0


def test_a_second_import_gives_the_same_bytes_and_spares_an_edited_file(imported):
    shutil.copytree(EXAMPLE, "in")
    imported("in")
    first, yaml = files(), Path("out/load-tables.yaml")
    assert imported("in").returncode == 0 and files() == first

    yaml.write_text(yaml.read_text() + "# Mine.\n")
    Path("in/pipeline/load_tables.json").write_text(
        json.dumps(PIPELINE).replace("control.fail", "control.other")
    )
    again = imported("in")

    assert "load-tables.yaml has been edited" in again.stderr and "# Mine." in yaml.read_text()
    assert "control.other" in Path("out/factory/load_tables_record_failure.json").read_text()
    assert imported("in", "--force") and yaml.read_bytes() == first[yaml]


def test_an_edited_file_that_the_import_would_change_stops_it_before_anything_is_written(imported):
    shutil.copytree(EXAMPLE, "in")
    imported("in")
    yaml = Path("out/load-tables.yaml")
    yaml.write_text(yaml.read_text() + "# Mine.\n")
    before = files()
    Path("in/pipeline/load_tables.json").write_text(json.dumps(PIPELINE).replace("Copy tables", "Copy all"))

    again = imported("in")

    assert (again.returncode, files()) == (1, before)
    assert "Nothing was written" in again.stderr


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('"firstRowOnly": false}', '"firstRowOnly": false}, "policy": {"secureOutput": true}', "is a secret"),
        ('"type": "string", "defaultValue": "sales"', '"type": "securestring"', "the secret of 'Schema'"),
        ("@pipeline().Pipeline", "@activity('Copy').output", "would have to pass"),
        ("@item().name", "@variables(item().name)", "cannot be followed"),
    ],
)
def test_a_loop_whose_behaviour_could_change_stays_with_the_reason(imported, old, new, said):
    Path("p.json").write_text(json.dumps(PIPELINE).replace(old, new))

    result = imported("p.json")

    assert result.returncode == 0 and not files()
    assert [(row["moved"], said in row["reason"]) for row in result.rows] == [(False, True)]


@pytest.fixture
def live(evaluate, server, unique, monkeypatch):
    def work(activity, given):
        if (table := (given.get("inputs") or [{}])[0].get("parameters", {}).get("table")) in factory.failing:
            raise ValueError(f"boom in {table}")
        rows = [{"name": name} for name in ("short", "long", "middle")]
        return (
            {"count": 3, "value": rows}
            if activity["type"] == "Lookup"
            else {"seconds": {"long": 90, "middle": 9}.get(table, 1)}
        )

    with LiveFactory(evaluate, work) as factory:
        factory.failing, factory.definitions["load_tables"] = (), PIPELINE
        factory.triggers.append(json.loads((EXAMPLE / "trigger/nightly.json").read_text()))
        factory.save_block(unique)
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", factory.env["REQUESTS_CA_BUNDLE"])
        yield factory


def test_a_live_factory_is_timed_seeded_and_published_to_and_its_import_does_the_same(
    live, imported, slotwise, unique
):
    def seen(*command):
        live.models.clear()
        code = slotwise(*command).returncode
        rows = [
            row for model in live.models.values() for row in model.rows if row["activityType"] != "ForEach"
        ]
        return code, [
            (row["activityName"], row["input"]) for row in rows if "slotwise" not in row["activityName"]
        ]

    original = ["adf", "load_tables", "--factory", unique, "--poll", 0.1]
    before = seen(*original)

    result = imported(f"data-factory/{unique}", "--publish")

    assert [(row["moved"], row["seconds_predicted"]) for row in result.rows] == [(True, 90)], result.stderr
    assert live.definitions["load_tables"] == PIPELINE and len(live.definitions) == 5
    assert imported(f"data-factory/{unique}", "--publish").returncode == 0
    yaml = Path("out/load-tables.yaml")
    assert "paused: true" in yaml.read_text()
    yaml.write_text(
        yaml.read_text()
        .replace("concurrency: 8", "concurrency: 1")
        .replace("name: load-tables", f"name: {unique}")
    )
    Path("platform.yaml").write_text("defaults: {poll: 0.1}")
    code, activities = seen("pipeline", "run", yaml)
    assert [each["inputs"][0]["parameters"]["table"] for name, each in activities if name == "Copy"] == [
        "long",
        "middle",
        "short",
    ]
    assert (code, sorted(map(str, activities))) == (0, sorted(map(str, before[1])))

    live.failing = ["middle"]
    failed, failed_here = seen(*original), seen("pipeline", "run", yaml)
    assert (failed_here[0], sorted(map(str, failed_here[1]))) == (1, sorted(map(str, failed[1]))) and failed[
        0
    ] == 1


def test_publishing_changes_nothing_that_it_did_not_make_nor_a_factory_backed_by_git(live, imported, unique):
    live.definitions["load_tables_copy_tables"] = {
        "name": "load_tables_copy_tables",
        "properties": {"activities": []},
    }
    assert "no import made" in imported(f"data-factory/{unique}", "--publish").stderr

    live.definitions["load_tables_copy_tables"]["properties"] |= {
        "annotations": ["slotwise-import"],
        "description": "A part of load, which slotwise runs.",
    }
    assert "parts of other pipelines" in imported(f"data-factory/{unique}", "--publish").stderr

    live.repository = {
        "type": "FactoryGitHubConfiguration",
        "repositoryName": "r",
        "collaborationBranch": "main",
        "rootFolder": "/adf",
    }
    assert "adf/pipeline/ on the branch main" in imported(f"data-factory/{unique}", "--publish").stderr
    assert live.calls["save"] == 0
