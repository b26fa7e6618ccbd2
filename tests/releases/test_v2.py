"""What users stored with release 5c194bb still works. These tests use only commands and public names.

A half-done run comes with the calls that it had made, so the counts here are those of the whole run.
"""

import json
import runpy
from collections import Counter
from datetime import UTC, date, datetime
from decimal import Decimal
from importlib import import_module
from pathlib import Path

import pytest
from prefect.client.orchestration import get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.client.schemas.filters import DeploymentFilter, FlowFilter

from slotwise import blocks
from slotwise.flows.stock_etl import stock_etl
from tests.releases.every_release import (
    EveryRelease,
    end_runs_when_polled,
    generated,
    retry,
    rows,
    starts,
    succeeds,
)
from tests.releases.restore import Release, write_files
from tests.support.databricks import Workspace
from tests.support.fabric import Fabric
from tests.support.git import commit, git
from tests.support.synapse import Synapse

RELEASE = Release("v2")
REGIONS = ["north", "south", "east"]
TABLES = ["done", "failed", "running"]


class TestVersion2(EveryRelease):
    pass


def calls():
    """The calls of functions and programs that have succeeded."""
    return Counter(Path("calls.txt").read_text().splitlines())


def report():
    """The values that the pipeline's last task was given."""
    return json.loads(Path("report.json").read_text())


def write_lines(file, *lines):
    Path(file).write_text("".join(f"{line}\n" for line in lines))


@pytest.fixture
def go_on(slotwise):
    """A function that continues a pipeline's run in one of the three ways."""

    def go_on(name, run_id, how="flag"):
        if how == "retry":
            retry(generated(f"generated/v2_{name}_flow.py"), run_id)
        elif how == "command":
            succeeds(slotwise("resume", run_id))
        else:
            succeeds(slotwise("pipeline", "run", f"{name}.yaml", "--resume"))
        with get_client(sync_client=True) as client:
            assert client.read_flow_run(run_id).state.is_completed()

    return go_on


@pytest.fixture
def workspace(factory):
    """The factory's fixture makes this process trust every stand-in."""
    with Workspace() as workspace:
        workspace.save_block("v2-workspace")
        yield workspace


@pytest.fixture
def repository(project):
    commit(project / "repository", {"program.py": Path("program.py").read_text()})


@pytest.mark.parametrize("how", ["flag", "command"])
def test_a_function_is_called_only_for_the_item_that_failed(restore, go_on, how):
    run_id = restore.run("functions")
    assert calls() == {"north": 1, "east": 1}

    go_on("functions", run_id, how)

    assert calls() == Counter([*REGIONS, "report"])
    assert report() == {"each": ["NORTH", "SOUTH", "EAST"]}


@pytest.mark.parametrize("names", [["west", *REGIONS], ["south", "north", "east"]], ids=["added", "swapped"])
def test_a_function_is_called_once_for_each_item_of_an_edited_list(restore, go_on, names):
    """A positional record counts only where its item matches too."""
    run_id = restore.run("functions")
    write_lines("regions.csv", "name", *names)

    go_on("functions", run_id)

    assert calls() == Counter([*names, "report"])
    assert report() == {"each": [name.upper() for name in names]}


def test_a_finished_wait_keeps_what_it_found_and_the_run_its_date(restore, go_on):
    run_id = restore.run("waits")
    for name in ("early-2.txt", "late-1.txt"):
        Path(name).touch()

    go_on("waits", run_id, "command")

    found = report()
    assert [[Path(path).name for path in found[task]] for task in ("early", "late")] == [
        ["early-1.txt"],
        ["late-1.txt"],
    ]
    assert found["date"] == "2024-03-01"


def test_only_the_stock_load_that_failed_runs_again(restore, go_on):
    restore.database("loads.duckdb")
    run_id = restore.run("loads")
    write_lines("prices.csv", "ticker,date,open,volume", "MADEUP,2024-01-31,99,1")
    write_lines("more.csv", "ticker,date,open,volume", "OTHER,2024-01-02,5,50")

    go_on("loads", run_id)

    assert rows("loads.duckdb", "SELECT ticker, month, open FROM stock_data ORDER BY ALL") == [
        ("MADEUP", "2024-01", 12.25),
        ("MADEUP", "2024-02", 11),
        ("OTHER", "2024-01", 5),
    ]
    assert report() == {"rows": [2, 1]}


def test_each_script_goes_on_from_where_it_stood(restore, go_on):
    restore.database("scripts.duckdb")
    run_id = restore.run("scripts")
    for name in REGIONS:
        write_lines(f"gate-{name}.csv", "n", 1)
    assert rows("scripts.duckdb") == [("first", "north"), ("second", "north"), ("first", "south")]

    go_on("scripts", run_id)

    assert rows("scripts.duckdb") == [(what, name) for name in REGIONS for what in ("first", "second")]


def test_databricks_runs_are_kept_followed_or_repaired(restore, go_on, workspace):
    run_id = restore.run("jobs", workspace)
    end_runs_when_polled(workspace)

    go_on("jobs", run_id)

    names = ["failed", "done", "running", "intent", "unstarted"]
    assert starts(workspace) == Counter([*names, "failed"])
    assert (len(workspace.runs), workspace.calls["repair"], workspace.calls["cancel"]) == (5, 1, 0)
    assert report() == {"each": [f"model of {name}" for name in names]}


def test_only_the_program_that_failed_runs_again(restore, go_on, repository):
    run_id = restore.run("programs")
    assert calls() == {"north": 1, "east": 1}

    go_on("programs", run_id)

    assert calls() == Counter([*REGIONS, "report"])
    assert report() == {"each": [{"region": name} for name in REGIONS]}


def test_stored_outputs_are_read_though_their_source_has_changed(restore, go_on):
    run_id = restore.run("outputs")
    write_lines("control.csv", "n,day,price,label", "1,2025-01-01,99,changed")

    go_on("outputs", run_id)

    assert report() == {
        "small": [{"day": repr(date(2024, 3, 1)), "price": repr(Decimal("10.50"))}],
        "large": [{"n": n, "label": f"made-up row {n}"} for n in range(1, 101)],
    }


def test_an_allowed_failure_is_kept_and_a_clean_up_runs_again(restore, go_on):
    run_id = restore.run("rules")
    assert calls() == {"tidy": 1}

    go_on("rules", run_id)

    assert calls() == {"work": 1, "tidy": 2, "report": 1}
    assert report()["state"] == "Failed"
    assert "optional is made to fail" in report()["error"]


def test_a_second_round_is_finished_and_a_third_can_follow(slotwise, restore, go_on, factory):
    run_id = restore.run("rounds", factory)
    assert calls() == {"first": 1, "north": 2, "south": 1, "east": 2, "last": 1}
    assert starts(factory) == {"done": 2, "failed": 2}

    go_on("rounds", run_id)

    assert calls() == {"first": 1, "north": 2, "south": 2, "east": 2, "last": 2}
    assert starts(factory) == {"done": 2, "failed": 3}

    succeeds(slotwise("pipeline", "run", "rounds.yaml", "--from", "copy"))

    assert calls() == {"first": 1, "north": 2, "south": 2, "east": 2, "last": 3}
    assert starts(factory) == {"done": 3, "failed": 4}


def test_a_child_pipeline_goes_on_after_its_first_write(restore, go_on):
    restore.database("nested.duckdb")
    run_id = restore.run("parent")
    write_lines("gate.csv", "n", 1)
    assert rows("nested.duckdb") == [("first", "2024-03-01")]

    go_on("parent", run_id)

    assert rows("nested.duckdb") == [("first", "2024-03-01"), ("second", "2024-03-01")]
    assert calls() == {"before": 1, "report": 1}
    assert report() == {"before": "BEFORE"}


def assert_each_table_is_done_once(factory, names):
    assert calls() == Counter(
        ["report", *(f"{step} {name}" for step in ("extract", "load") for name in names)]
    )
    assert starts(factory) == Counter(names)
    assert all(job.succeeded for job in factory.jobs)
    assert report() == {"each": [f"EXTRACT {name.upper()}" for name in names]}


@pytest.mark.parametrize("how", ["flag", "retry"])
def test_each_child_pipeline_goes_on_from_where_it_stood(restore, go_on, factory, how):
    run_id = restore.run("tables", factory)
    end_runs_when_polled(factory)
    assert calls() == Counter(["extract done", "extract failed", "extract running", "load done"])

    go_on("tables", run_id, how)

    assert_each_table_is_done_once(factory, TABLES)


@pytest.mark.parametrize("names", [["new", *TABLES], ["running", "failed", "done"]], ids=["added", "swapped"])
def test_a_child_pipeline_runs_once_for_each_item_of_an_edited_list(restore, go_on, factory, names):
    """A positional record counts only where its item matches too."""
    run_id = restore.run("tables", factory)
    end_runs_when_polled(factory)
    write_lines("tables.csv", "table", *names)

    go_on("tables", run_id)

    assert_each_table_is_done_once(factory, names)


def test_cancel_reaches_what_a_child_pipeline_left(slotwise, restore, factory):
    succeeds(slotwise("cancel", restore.run("tables", factory)))

    assert [job.name for job in factory.jobs if job.cancelled] == ["running"]


def test_status_shows_the_items_of_a_function(slotwise, restore):
    shown = json.loads(slotwise("status", restore.run("functions"), "--format", "json").stdout)

    assert {row["item"]: row["state"] for row in shown if row["item"]} == {
        "name=north": "Succeeded",
        "name=south": "Failed",
        "name=east": "Succeeded",
    }


def test_stored_durations_set_the_order_of_a_function(slotwise, restore):
    restore.forget_durations("function-durations")
    restore.durations("function-durations")

    succeeds(slotwise("pipeline", "run", "timed.yaml"))

    # The pipeline lists them as short, long and middle.
    assert Path("calls.txt").read_text().split() == ["long", "middle", "short"]


def test_stored_days_take_the_place_of_a_high_that_is_corrected(restore):
    restore.database("stocks.duckdb")
    write_lines("later.csv", "ticker,date,open,volume", "MADEUP,2024-02-01,8,300", "MADEUP,2024-03-01,13,500")

    summary = stock_etl(source="later.csv", months="all")

    assert rows("stocks.duckdb", "SELECT date, open, volume FROM stock_data ORDER BY month") == [
        (date(2024, 1, 31), 12.25, 200),
        (date(2024, 2, 29), 9, 400),
        (date(2024, 3, 1), 13, 500),
    ]
    assert rows("stocks.duckdb", "SELECT list(open ORDER BY date) FROM stock_data_daily") == [
        ([10.5, 12.25, 8, 9, 13],)
    ]
    assert [name for name in RELEASE.stored("names")["fields"]["Summary"] if not hasattr(summary, name)] == []


def test_stored_blocks_load(restore, unique):
    restore.blocks(unique)

    for kind, field, value in [
        (blocks.DataFactory, "factory_name", "works"),
        (blocks.SynapseWorkspace, "endpoint", "https://synapse.example.com"),
        (blocks.FabricWorkspace, "workspace", "Sales"),
        (blocks.KeyVault, "vault_url", "https://vault.example.com"),
    ]:
        block = kind.load(unique)
        assert (getattr(block, field), block.tenant_id) == (value, "tenant")
        assert block.client_secret.get_secret_value() == "made-up"
    jobs, sql = blocks.DatabricksWorkspace.load(unique), blocks.DatabricksSql.load(unique)
    assert (jobs.host, jobs.workspace_id, jobs.auth_type) == ("example.com", "7", "github-oidc")
    assert (sql.http_path, sql.schema_name) == ("/sql/1.0/warehouses/abc", "sales")
    assert sql.token.get_secret_value() == "made-up"


@pytest.mark.parametrize("module", RELEASE.stored("names")["exported"])
def test_the_names_for_plug_ins_import(module):
    released = RELEASE.stored("names")["exported"][module]

    assert [name for name in released if not hasattr(import_module(module), name)] == []


def test_a_module_with_every_kind_of_task_runs(factory, workspace, repository):
    with Synapse() as synapse, Fabric() as fabric:
        synapse.save_block("v2-synapse")
        fabric.save_block("v2-fabric")

        runs = generated("generated/v2_every_kind_flow.py")(day=date(2024, 3, 1))

    assert len(runs) == 14
    assert {run.item["task"]: run.state for run in runs if not run.succeeded} == {"skipped": "Skipped"}
    assert [job.name for job in factory.jobs] == ["customers", "orders"]
    assert starts(synapse) + starts(fabric) + starts(workspace) == Counter(
        ["land", "clean", "job", "notebook"]
    )
    assert calls() == Counter(
        ["north 2024-03-01", "south 2024-03-01", "first", "second", "child full", "report"]
    )
    assert report() == {
        "months": 2,
        "files": 1,
        "functions": ["FIRST", "SECOND"],
        "child": {"greet": "CHILD FULL"},
        "script": [{"region": "north 2024-03-01"}, {"region": "south 2024-03-01"}],
        "tick": "04:00",
    }


def test_a_deploy_catches_up_from_the_stored_time(slotwise, restore, project):
    """The ticks of 2019 and 2020 have had their runs, which have since been deleted. Two may run at once."""
    stored = RELEASE.stored("catch-up")
    deployment = restore.deployment(stored["deployment"])
    restore.variable(stored["variable"])
    git(project, "init")
    git(project, "remote", "add", "origin", "https://git.example.com/team/pipelines")

    succeeds(slotwise("pipeline", "deploy", "yearly.yaml"))

    with get_client(sync_client=True) as client:
        runs = client.read_flow_runs(deployment_filter=DeploymentFilter(id={"any_": [deployment]}))
    ticks = [datetime(year, 1, 1, 1, tzinfo=UTC) for year in (2021, 2022)]
    assert sorted(run.expected_start_time for run in runs) == ticks


@pytest.fixture
def yearly(restore, project, unique):
    """Restores a deployment whose catch-up had these runs. Outcomes outlive it, so it has a name of its own."""

    def with_runs(states):
        record = RELEASE.stored("catch-up")["deployment"]
        deployment = restore.deployment(record | {"name": unique})
        Path("yearly.yaml").write_text(Path("yearly.yaml").read_text().replace("v2-yearly", unique))
        git(project, "init")
        git(project, "remote", "add", "origin", "https://git.example.com/team/pipelines")
        return restore.ticks(
            deployment, {datetime(year, 1, 1, 1, tzinfo=UTC): s for year, s in states.items()}
        )

    return with_runs


@pytest.mark.parametrize("key", ["", "environment: prod"])
def test_ticks_are_known_after_the_upgrade_also_once_their_runs_are_deleted(slotwise, yearly, unique, key):
    ids = yearly({year: "FAILED" if year == 2023 else "COMPLETED" for year in range(2019, 2025)})
    Path("platform.yaml").write_text(Path("platform.yaml").read_text() + key)
    Path("dev.yaml").write_text("environment: dev")
    backfill = [
        "pipeline",
        "backfill",
        "yearly.yaml",
        "--from",
        "2019-01-01",
        "--to",
        "2024-12-31",
        "--format",
        "json",
    ]

    def actions(*flags):
        return [row["action"] for row in json.loads(succeeds(slotwise(*backfill, "--plan", *flags)).stdout)]

    deployed = succeeds(slotwise("pipeline", "deploy", "yearly.yaml", "--format", "json"))

    assert json.loads(deployed.stdout) == [{"deployment": f"{unique}/{unique}", "state": "updated"}]
    with get_client(sync_client=True) as client:
        runs = client.read_flow_runs(flow_filter=FlowFilter(name={"any_": [unique]}))
        assert {str(run.id) for run in runs} == set(ids)
        assert actions() == ["keep"] * 4 + ["continue", "keep"]
        for run_id in ids:
            client.delete_flow_run(run_id)
    assert actions("--platform", "dev.yaml") == ["run"] * 6
    assert actions() == ["keep"] * 4 + ["continue", "keep"]


def test_a_platform_file_with_another_work_pool_does_not_take_a_stored_deployment(slotwise, yearly, unique):
    yearly({})
    with get_client(sync_client=True) as client:
        client.create_work_pool(WorkPoolCreate(name=unique, type="process"))
    Path("platform.yaml").write_text(f"work_pool: {unique}")

    result = slotwise("pipeline", "deploy", "yearly.yaml")

    assert result.returncode == 1 and "another platform file" in result.stderr


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_second_import_overwrites_only_what_nobody_has_edited(slotwise, project, is_edited):
    def import_again(*flags):
        return succeeds(slotwise("import", "adf", "export", "--output", "imported", *flags)).stderr

    def written():
        return {path: path.read_text() for path in Path("imported").rglob("*") if path.is_file()}

    write_files(RELEASE.stored("imported")["files"])
    succeeds(slotwise("pipeline", "check", "imported"))
    # The original changes outside and inside its loop, so that no file would be written as it was.
    original, yaml = Path("export/pipeline/load_tables.json"), Path("imported/load-tables.yaml")
    original.write_text(original.read_text().replace("customers", "invoices").replace(": 11", ": 4711"))
    if is_edited:
        yaml.write_text(edited := yaml.read_text() + "# This is an edit.\n")

    if is_edited:
        refused = slotwise("import", "adf", "export", "--output", "imported")
        assert refused.returncode == 1 and str(yaml) in refused.stderr and yaml.read_text() == edited
    import_again(*["--force"] * is_edited)
    assert any("4711" in path.read_text() for path in Path("imported/factory").iterdir())
    assert "invoices" in yaml.read_text()

    before = written()
    import_again()
    assert written() == before


@pytest.mark.parametrize("template", ["extended", "copied"])
def test_a_custom_template_builds_and_runs(slotwise, factory, project, template):
    platform = ["--platform", f"{template}/platform.yaml"]

    succeeds(slotwise("pipeline", "build", "templated.yaml", *platform, "--output", "built"))
    [module] = map(runpy.run_path, map(str, project.glob("built/*_flow.py")))
    runs = module["pipeline"](day=date(2024, 3, 1), mode="quick")

    assert module["TEMPLATE"] == template
    assert [run.state for run in runs] == ["Succeeded"] * 3
    assert calls() == Counter(f"{name} 2024-03-02" for name in REGIONS)
    assert starts(factory) == {"quick": 1}
    if template == "extended":
        assert module["pipeline"].timeout_seconds == 6 * 3600
        assert json.loads(Path("before.json").read_text()) == ["v2-templated", "slotwise", "quick"]
