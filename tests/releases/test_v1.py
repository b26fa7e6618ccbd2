"""What users stored with release 81c8a4b still works. These tests use only commands and public names."""

import inspect
import json
import runpy
from collections import Counter
from importlib import import_module
from pathlib import Path

import duckdb
import pytest
from prefect.blocks.core import Block
from prefect.client.orchestration import get_client
from prefect.flow_engine import run_flow
from prefect.flows import load_flow_from_flow_run
from prefect.states import Scheduled
from prefect.utilities.asyncutils import run_coro_as_sync

from slotwise.blocks import DatabricksSql, DataFactory
from slotwise.flows.adf_pipeline import adf_pipeline
from slotwise.flows.sql_script import sql_script
from slotwise.flows.stock_etl import stock_etl
from tests.releases.restore import V1, stored
from tests.support.databricks import Workspace
from tests.support.git import commit

DAY = ["--param", "day=2024-03-01"]
ADF = ["adf", "marked", "--factory", "v1-factory", "--items", "items.csv", "--concurrency", 2, "--poll", 0.1]
EACH_ONCE = {"done": 1, "running": 1, "intent": 1, "unstarted": 1}


def starts(service):
    return Counter(job.name for job in service.jobs)


def rows(database, query="SELECT * FROM events"):
    with duckdb.connect(database) as connection:
        return connection.execute(query).fetchall()


def generated(path):
    return runpy.run_path(str(Path(path).absolute()))["pipeline"]


def retry(flow, run_id):
    """What a worker does after the UI's Retry."""
    with get_client(sync_client=True) as client:
        client.set_flow_run_state(run_id, Scheduled(name="AwaitingRetry"), force=True)
        flow_run = client.read_flow_run(run_id)
    return run_flow(flow, flow_run=flow_run, parameters=flow_run.parameters)


def end_runs_when_polled(factory):
    """The runs that the kill left go on until this version asks how one of them stands."""

    def on_request(kind):
        if kind == "read":
            for job in factory.jobs:
                job.finish()

    factory.chaos = on_request


def succeeds(result):
    assert result.returncode == 0, result.stderr
    return result


@pytest.mark.parametrize(("how", "arrived"), [("resume", True), ("resume", False), ("retry", True)])
def test_a_killed_fan_out_goes_on_and_repeats_nothing(slotwise, restore, factory, how, arrived):
    run_id = restore.fan_out("adf", factory, lost_start_arrived=arrived)
    end_runs_when_polled(factory)

    if how == "resume":
        result = succeeds(slotwise(*ADF, *DAY, "--resume", "--format", "json"))
        ids = [row["id"] for row in json.loads(result.stdout)]
    else:
        ids = [run.id for run in retry(adf_pipeline, run_id)]

    assert starts(factory) == EACH_ONCE
    assert ids == [next(job.id for job in factory.jobs if job.name == name) for name in EACH_ONCE]
    assert all(job.succeeded for job in factory.jobs)


@pytest.mark.parametrize("name", ["adf", "pipeline"])
def test_cancel_reaches_what_a_killed_run_left(slotwise, restore, factory, name):
    run_id = restore.fan_out(name, factory)

    succeeds(slotwise("cancel", run_id))

    assert sorted((job.name, job.cancelled) for job in factory.jobs) == [
        ("done", False),
        ("intent", True),
        ("running", True),
    ]


@pytest.mark.parametrize("how", ["resume", "retry"])
def test_a_killed_script_goes_on_after_its_first_write(slotwise, restore, how):
    restore.database("script.duckdb")
    run_id = restore.flow_run(stored("sql")["flow_run"])
    Path("gate.csv").write_text("n\n1\n")
    assert rows("script.duckdb") == [("first", "2024-03-01")]

    if how == "resume":
        succeeds(slotwise("sql", "load.sql", "--connection", "script.duckdb", *DAY, "--resume"))
    else:
        retry(sql_script, run_id)

    assert rows("script.duckdb") == [("first", "2024-03-01"), ("second", "2024-03-01")]


@pytest.mark.parametrize("how", ["resume", "retry"])
def test_a_killed_pipeline_keeps_its_finished_task_and_items(slotwise, restore, factory, how):
    restore.database("pipeline.duckdb")
    run_id = restore.fan_out("pipeline", factory)
    end_runs_when_polled(factory)

    if how == "resume":
        succeeds(slotwise("pipeline", "run", "nightly.yaml", *DAY, "--resume"))
    else:
        retry(generated("generated/v1_nightly_flow.py"), run_id)

    assert rows("pipeline.duckdb") == [("recorded", "2024-03-01")]
    assert starts(factory) == EACH_ONCE
    assert all(job.succeeded for job in factory.jobs)


def test_stored_durations_set_the_order(restore, factory):
    def order():
        return list(adf_pipeline("plain", "v1-factory", items="sized.csv", plan=True).order)

    restore.forget_durations()
    assert order() == [0, 1, 2]

    restore.durations()
    assert order() == [1, 2, 0]


def test_a_stored_table_takes_a_new_month_and_a_corrected_one(restore):
    restore.database("stocks.duckdb")
    lines = ["ticker,date,open,volume", "MADEUP,2024-02-01,10,300", "MADEUP,2024-02-29,9,400"]
    Path("later.csv").write_text("\n".join([*lines, "MADEUP,2024-03-01,13,500\n"]))

    summary = stock_etl(source="later.csv", months="all")

    assert rows("stocks.duckdb", "SELECT month, open, volume FROM stock_data ORDER BY month") == [
        ("2024-01", 12.25, 200),
        ("2024-02", 10, 300),
        ("2024-03", 13, 500),
    ]
    assert (summary.tickers, summary.rows, summary.changed) == (1, 2, 2)
    assert [name for name in stored("names")["fields"]["Summary"] if not hasattr(summary, name)] == []


def test_a_script_returns_the_released_fields(project):
    Path("one.sql").write_text("SELECT 1 AS n")

    result = sql_script("one.sql", "new.duckdb")

    assert (result.columns, result.row_count, list(result.all_rows())) == (["n"], 1, [(1,)])
    # The field `spools` was never documented.
    assert {name for name in stored("names")["fields"]["SqlResult"] if not hasattr(result, name)} <= {
        "spools"
    }


def test_stored_blocks_load(restore, unique):
    restore.blocks(unique)

    factory, sql = DataFactory.load(unique), DatabricksSql.load(unique)

    assert (factory.factory_name, factory.client_secret.get_secret_value()) == ("works", "made-up")
    assert (sql.http_path, sql.schema_name) == ("/sql/1.0/warehouses/abc", "sales")
    assert sql.token.get_secret_value() == "made-up"


def test_a_module_with_every_kind_of_task_runs(project, factory):
    program = "import os, sys\nopen(os.path.join(os.environ['OUT'], sys.argv[1]), 'w').write(sys.argv[2])"
    commit(project / "repository", {"reports/exec.py": program})
    with Workspace() as workspace:
        workspace.save_block("v1-workspace")

        runs = generated("generated/v1_every_kind_flow.py")(day="2024-03-01")

    assert [run.state for run in runs] == ["Succeeded"] * 6
    assert [Path(region).read_text() for region in ("north", "south")] == ["2024-03-01"] * 2
    assert [job.name for job in factory.jobs] == ["customers", "orders"]
    assert starts(workspace) == {"job": 1, "notebook": 1}
    assert Path("count.csv").read_text().split() == ["months", "2"]


def test_the_same_yaml_generates_the_same_bytes(slotwise, project):
    modules = sorted(path.relative_to(project) for path in project.rglob("*_flow.py"))
    for module in modules:
        module.unlink()

    succeeds(slotwise("pipeline", "build", "."))

    assert len(modules) == 3
    for module in modules:
        assert module.read_bytes() == (V1 / "project" / module).read_bytes()


def test_a_stored_deployment_unpacks_and_runs(restore, factory, tmp_path, monkeypatch):
    restore.database("pipeline.duckdb")
    with get_client(sync_client=True) as client:
        flow_run = client.read_flow_run(restore.deployment())
    monkeypatch.chdir(tmp_path)

    flow = run_coro_as_sync(load_flow_from_flow_run(flow_run))
    run_flow(flow, flow_run=flow_run, parameters=flow_run.parameters)

    assert starts(factory) == EACH_ONCE
    assert rows("/tmp/slotwise-v1/pipeline.duckdb")[1:] == [("recorded", "2024-01-01")]


@pytest.mark.parametrize("name", stored("names")["arguments"])
def test_a_public_name_imports_and_keeps_its_arguments(name):
    released = stored("names")["arguments"][name]
    module, _, attribute = name.partition(":")
    value = getattr(import_module(module), attribute)
    if isinstance(value, type) and issubclass(value, Block):
        assert set(released["keyword"]) <= set(value.model_fields)
        return
    signature = inspect.signature(getattr(value, "fn", value))
    by_position = signature.bind(*released["positional"], **{each: each for each in released["keyword"]})

    assert all(argument == given for argument, given in by_position.arguments.items())
