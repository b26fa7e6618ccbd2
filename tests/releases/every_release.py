"""The tests of what every release has stored. They use only commands and public names."""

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

from slotwise.flows.adf_pipeline import adf_pipeline
from slotwise.flows.sql_script import sql_script

DAY = ["--param", "day=2024-03-01"]
ADF = ["adf", "marked", "--items", "items.csv", "--concurrency", 2, "--poll", 0.1]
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


class EveryRelease:
    """A subclass stands in a module whose RELEASE says which fixtures to open."""

    @pytest.mark.parametrize(("how", "arrived"), [("resume", True), ("resume", False), ("retry", True)])
    def test_a_killed_fan_out_goes_on_and_repeats_nothing(
        self, release, slotwise, restore, factory, how, arrived
    ):
        run_id = restore.run("adf", factory, lost_start_arrived=arrived)
        end_runs_when_polled(factory)

        if how == "resume":
            result = succeeds(
                slotwise(*ADF, "--factory", f"{release.name}-factory", *DAY, "--resume", "--format", "json")
            )
            ids = [row["id"] for row in json.loads(result.stdout)]
        else:
            ids = [run.id for run in retry(adf_pipeline, run_id)]

        assert starts(factory) == EACH_ONCE
        assert ids == [next(job.id for job in factory.jobs if job.name == name) for name in EACH_ONCE]
        assert all(job.succeeded for job in factory.jobs)

    @pytest.mark.parametrize("name", ["adf", "pipeline"])
    def test_cancel_reaches_what_a_killed_run_left(self, slotwise, restore, factory, name):
        run_id = restore.run(name, factory)

        succeeds(slotwise("cancel", run_id))

        assert sorted((job.name, job.cancelled) for job in factory.jobs) == [
            ("done", False),
            ("intent", True),
            ("running", True),
        ]

    @pytest.mark.parametrize("how", ["resume", "retry"])
    def test_a_killed_script_goes_on_after_its_first_write(self, slotwise, restore, how):
        restore.database("script.duckdb")
        run_id = restore.run("sql")
        Path("gate.csv").write_text("n\n1\n")
        assert rows("script.duckdb") == [("first", "2024-03-01")]

        if how == "resume":
            succeeds(slotwise("sql", "load.sql", "--connection", "script.duckdb", *DAY, "--resume"))
        else:
            retry(sql_script, run_id)

        assert rows("script.duckdb") == [("first", "2024-03-01"), ("second", "2024-03-01")]

    @pytest.mark.parametrize("how", ["resume", "retry"])
    def test_a_killed_pipeline_keeps_its_finished_task_and_items(
        self, release, slotwise, restore, factory, how
    ):
        restore.database("pipeline.duckdb")
        run_id = restore.run("pipeline", factory)
        end_runs_when_polled(factory)

        if how == "resume":
            succeeds(slotwise("pipeline", "run", "nightly.yaml", *DAY, "--resume"))
        else:
            retry(generated(f"generated/{release.name}_nightly_flow.py"), run_id)

        assert rows("pipeline.duckdb") == [("recorded", "2024-03-01")]
        assert starts(factory) == EACH_ONCE
        assert all(job.succeeded for job in factory.jobs)

    def test_stored_durations_set_the_order(self, release, restore, factory):
        def order():
            return list(adf_pipeline("plain", f"{release.name}-factory", items="sized.csv", plan=True).order)

        restore.forget_durations()
        assert order() == [0, 1, 2]

        restore.durations()
        assert order() == [1, 2, 0]

    def test_a_script_returns_the_released_fields(self, release, project):
        Path("one.sql").write_text("SELECT 1 AS n")

        result = sql_script("one.sql", "new.duckdb")

        assert (result.columns, result.row_count, list(result.all_rows())) == (["n"], 1, [(1,)])
        # The field `spools` was never documented.
        assert {
            name for name in release.stored("names")["fields"]["SqlResult"] if not hasattr(result, name)
        } <= {"spools"}

    def test_a_stored_deployment_unpacks_and_runs(self, release, restore, factory, tmp_path, monkeypatch):
        restore.database("pipeline.duckdb")
        deployment = restore.deployment(release.stored("deployment"))
        with get_client(sync_client=True) as client:
            flow_run = client.create_flow_run_from_deployment(deployment)
        monkeypatch.chdir(tmp_path)

        flow = run_coro_as_sync(load_flow_from_flow_run(flow_run))
        run_flow(flow, flow_run=flow_run, parameters=flow_run.parameters)

        assert starts(factory) == EACH_ONCE
        assert rows(release.work / "pipeline.duckdb")[1:] == [("recorded", "2024-01-01")]

    def test_a_public_name_imports_and_keeps_its_arguments(self, release, public_name):
        released = release.stored("names")["arguments"][public_name]
        module, _, attribute = public_name.partition(":")
        value = getattr(import_module(module), attribute)
        if isinstance(value, type) and issubclass(value, Block):
            assert set(released["keyword"]) <= set(value.model_fields)
            return
        signature = inspect.signature(getattr(value, "fn", value))
        by_position = signature.bind(*released["positional"], **{each: each for each in released["keyword"]})

        assert all(argument == given for argument, given in by_position.arguments.items())

    def test_a_module_for_kubernetes_loads(self, release, project):
        assert (
            generated(f"cluster/generated/{release.name}_containers_flow.py").name
            == f"{release.name}-containers"
        )
