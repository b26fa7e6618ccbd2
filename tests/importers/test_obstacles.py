"""What keeps a loop in the factory, and the names of what is written."""

import json
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from slotwise.importers.adf.definition import with_inner
from tests.importers.made_up import activity, assign, call, loop, returning, save, save_json, web

VAULT = web("Get", "https://kv.vault.azure.net/secrets/api")
SECRET = "@activity('Get').output.value"
VARIABLES = {"token": "String", "header": "String", "all": "Array"}


def reason(imported):
    [row] = imported("in").rows
    assert row["moved"] == (not row["reason"]) == Path("out").exists()
    return row["reason"]


def part(name):
    return json.loads(Path(f"out/factory/{name}.json").read_text())["properties"]


@pytest.mark.parametrize(
    ("before", "read"),
    [
        ([assign("Last", "token", SECRET, after=["Get"])], "@variables('token')"),
        ([assign("Last", "token", "hush", policy={"secureInput": True})], "@variables('token')"),
        ([assign("Last", "all", SECRET, "AppendVariable", after=["Get"])], "@variables('all')[0]"),
        ([assign("Last", "token", SECRET, after=["Get"])], "@activity('Last').output.value"),
        (
            [
                assign("A", "token", SECRET, after=["Get"]),
                assign("Last", "header", "B @{variables('token')}", after=["A"]),
            ],
            "@variables('header')",
        ),
        ([web("Last", body=SECRET, after=["Get"])], "@activity('Last').output.token"),
        (
            [activity("Last", "Filter", ["Get"], items=SECRET, condition="@true")],
            "@activity('Last').output.value",
        ),
        (
            [loop(assign("A", "token", "@item()"), name="Last", items=SECRET, after=["Get"])],
            "@variables('token')",
        ),
        ([call("fetch", "Last")], "@activity('Last').output.pipelineReturnValue.n"),
    ],
)
def test_a_secret_stays_in_the_factory_wherever_it_flows(imported, before, read):
    save("fetch", VAULT, returning(SECRET, after=["Get"]))
    save("p", VAULT, *before, loop(web("Call", read), after=["Last"]), variables=VARIABLES)

    row = imported("in").rows[-1]

    assert (row["moved"], "secret" in row["reason"], Path("out").exists()) == (False, True, False)


def test_a_secret_that_one_part_keeps_to_itself_is_hidden_from_that_parts_stored_outputs(imported):
    lookup = activity("List", "Lookup", ["Keep"], source="@variables('token')")
    items = "@activity('List').output.value"
    save(
        "p",
        VAULT,
        assign("Keep", "token", SECRET, after=["Get"]),
        lookup,
        loop(items=items, after=["List"]),
        variables=VARIABLES,
    )

    assert reason(imported) == ""
    hidden = [
        each["name"] for each in part("p_list")["activities"] if each.get("policy", {}).get("secureOutput")
    ]
    assert hidden == ["Get", "Keep"]


def test_a_password_that_the_factory_has_masked_is_never_copied(imported):
    password = {"type": "SecureString", "value": "**********"}
    save("p", web("Login", authentication={"type": "Basic", "password": password}), loop(after=["Login"]))

    assert "Move the value to Key Vault" in reason(imported)


@pytest.mark.parametrize(
    "asks",
    [
        web("Ask", "https://management.azure.com/f/pipelineruns/@{pipeline().RunId}/queryActivityruns"),
        web("Ask", "https://management.azure.com/f/queryPipelineRuns", body="@pipeline().Pipeline"),
        web("Ask", "https://management.azure.com/f/queryPipelineRuns", body={"values": ["p"]}),
        call("errors", "Ask", id="@pipeline().RunId"),
    ],
)
def test_a_pipeline_that_asks_azure_about_its_own_runs_stays(imported, asks):
    url = "https://management.azure.com/f/pipelineruns/@{pipeline().parameters.id}"
    save("errors", web("Ask", url), parameters={"id": {"type": "string"}})
    save("p", asks, loop(after=["Ask"]))

    assert "asks Azure about runs" in reason(imported)


def test_a_runs_id_that_is_only_logged_gets_a_note(imported):
    save("p", loop(web("Log", body="@pipeline().RunId")))

    result = imported("in")

    assert result.rows[0]["moved"] and "Prefect's run" in result.stderr


def test_in_fabric_pipeline_is_the_originals_id(imported):
    body = loop(
        web("Log", body="@concat(pipeline().Pipeline, pipeline().PipelineName)"), items="@range(0, 2)"
    )
    content, path = {"properties": {"activities": [body]}}, "in/p.DataPipeline/pipeline-content.json"
    save_json(path, content)
    assert "is an id" in reason(imported)

    save_json(path, {**content, "objectId": "the-id"})

    assert reason(imported) == ""
    given = YAML().load(Path("out/p.yaml"))["tasks"][-1]["fabric"]["param"]["slotwise_input"]["pipeline"]
    assert given == {"pipeline": "the-id", "pipelinename": "p"}


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ([web("Call", f"@concat({'item(), ' * 400}'')")], "characters"),
        (
            [activity("If", "IfCondition", ifTrueActivities=[web(f"W{n}") for n in range(120)])],
            "120 activities",
        ),
        ([web("Call", "@activity('List').output.value[item()].url")], "896 KB"),
    ],
)
def test_what_is_written_keeps_to_the_factorys_limits(imported, body, said):
    save("p", activity("List", "Lookup", firstRowOnly=False), loop(*body, after=["List"]))

    assert said in reason(imported)


@pytest.mark.parametrize("sources", [["in"], ["in/pipeline/load_sales.json", "in/pipeline/load.json", "in"]])
def test_two_loops_never_get_one_body_even_from_two_imports(imported, sources):
    save("load", loop(web("A", "/A"), name="sales copy"))
    save("load_sales", loop(web("B", "/B"), name="copy"))
    save("LOAD_SALES_COPY_2", web("Theirs"))

    for source in sources:
        imported(source)

    bodies = [
        YAML().load(Path(f"out/{each}.yaml"))["tasks"][0]["adf"]["pipeline"]
        for each in ("load", "load-sales")
    ]
    assert [part(each)["activities"][0]["name"] for each in bodies] == ["A", "B"]
    assert "load_sales_copy_2" not in bodies


def test_long_names_that_begin_alike_give_activities_of_different_names(imported):
    names = ["x" * 54 + end for end in "ab"]
    first = [assign(f"First {name[-1]}", name, "1") for name in names]
    again = [assign(f"Again {name[-1]}", name, f"@variables('{name}')", after=names) for name in names]
    loops = [
        loop(web(f"W{n}"), name=name, items=f"@range(0, {n})", after=["First a", "First b"])
        for n, name in enumerate(names)
    ]
    save("p", *first, *loops, *again, variables=dict.fromkeys(names, "String"))

    assert [row["moved"] for row in imported("in").rows] == [True, True]
    for path in Path("out/factory").iterdir():
        found = [each["name"] for each in with_inner(part(path.stem)["activities"])]
        assert len(set(found)) == len(found) and max(map(len, found)) <= 55


def test_parts_that_were_committed_to_the_factory_are_not_imported_again(imported):
    save(
        "p",
        loop(assign("A", "all", "@item()", "AppendVariable"), name="Stays"),
        loop(after=["Stays"]),
        variables=VARIABLES,
    )
    first = imported("in").rows
    for path in Path("out/factory").iterdir():
        Path("in/pipeline", path.name).write_bytes(path.read_bytes())

    assert imported("in").rows == first
