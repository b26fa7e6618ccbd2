import socket
import threading
from pathlib import Path

import duckdb
import pytest
from prefect.blocks.system import Secret
from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import FlowFilter
from prefect.states import Cancelling

from slotwise.testing import HELD, active, meanwhile, starts
from tests.support.databricks import Workspace
from tests.support.environment import ROOT
from tests.support.git import commit
from tests.support.pipelines import AWKWARD, AWKWARD_YAML, RECORDER, logs_with, recorded, states, write
from tests.support.processes import wait_until


def test_the_starter_file_runs_and_is_never_overwritten(slotwise):
    assert slotwise("pipeline", "new", "team/first try").stdout == "team/first try.yaml\n"

    result = slotwise("pipeline", "run", "team", "--format", "json")

    assert states(result) == {"load-sample": "Succeeded"}, result.stderr
    assert slotwise("pipeline", "new", "team/first try.yaml").returncode == 1


def test_a_value_that_a_task_cannot_take_gets_a_message_in_the_yamls_terms(run, caplog):
    tasks = [
        {"name": "months", "stocks": {"months": "${{ parameters.value }}"}},
        {"name": "source", "stocks": {"source": "${{ parameters.value }}"}},
    ]

    result = run(tasks, "--param", "value=six", parameters={"value": "6"})

    assert states(result) == {"months": "Failed", "source": "Failed"}
    assert "months: months cannot be 'six'" in result.stderr
    assert "--source is the task's key `source`" in result.stderr
    assert "cannot be 'six'" in caplog.text
    assert [word for word in ("Traceback", "pydantic", "notify_failure") if word in caplog.text] == []


def test_the_offline_example_reads_beside_its_yaml_and_writes_where_it_runs(slotwise):
    result = slotwise("pipeline", "run", ROOT / "deployments/pipelines/sample.yaml")

    assert result.returncode == 0, result.stderr
    with duckdb.connect("sample.duckdb") as warehouse:
        assert warehouse.sql("SELECT count(*) FROM best_month").fetchall() == [(3,)]


def test_a_task_starts_when_its_own_dependencies_succeed_and_the_ui_has_the_graph(run, adf, factory, unique):
    def end_the_slow_one_last():
        wait_until(lambda: any(job.name == "second" and job.succeeded for job in factory.jobs))
        (slow,) = wait_until(lambda: active(factory))
        slow.finish()

    with meanwhile(end_the_slow_one_last):
        result = run(
            [adf("last", "slow", "second"), adf("slow", seconds=HELD), adf("first"), adf("second", "first")]
        )

    assert result.returncode == 0, result.stderr
    assert factory.jobs[-1].name == "last"
    with get_client(sync_client=True) as client:

        def edges():
            tasks = client.read_task_runs(flow_filter=FlowFilter(name={"any_": [unique]}))
            names = {task.id: task.name for task in tasks}
            needs = {
                task.name: {names.get(i.id) for i in task.task_inputs.get("wait_for", [])} for task in tasks
            }
            return needs.get("last") == {"slow", "second"} and needs.get("second") == {"first"}

        wait_until(edges, "the graph")


def test_a_failure_skips_only_its_dependents_and_a_retry_runs_only_what_did_not_succeed(run, adf, factory):
    def tasks(fail):
        return [adf("flaky", fail=fail), adf("after", "flaky"), adf("later", "after"), adf("apart")]

    # The day before, everything ran: that must not count as today's success.
    assert run(tasks(0)).returncode == 0

    failed = run(tasks(2))
    assert states(failed) == {"flaky": "Failed", "after": "Skipped", "later": "Skipped", "apart": "Succeeded"}
    assert failed.returncode == 1
    assert "boom in flaky" in failed.stderr

    assert run(tasks(2), "--resume").returncode == 0
    assert starts(factory) == {"flaky": 3, "after": 2, "later": 2, "apart": 2}


def test_cancel_in_the_ui_reaches_every_running_task_and_starts_no_other(run, adf, factory, unique):
    def cancel():
        wait_until(lambda: len(active(factory)) == 2)
        with get_client(sync_client=True) as client:
            (root,) = client.read_flow_runs(flow_filter=FlowFilter(name={"any_": [unique]}))
            client.set_flow_run_state(root.id, Cancelling())

    with meanwhile(cancel):
        result = run([adf("a", seconds=HELD), adf("b", seconds=HELD), adf("after", "a")])

    assert (result.returncode, "Cancelled" in result.stderr) == (1, True)
    assert [job.cancelled for job in factory.jobs] == [True, True]


def test_a_stocks_task_stops_at_its_timeout(run):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        stocks = {"tickers": "A", "source": f"http://127.0.0.1:{silent.getsockname()[1]}/{{ticker}}.csv"}
        threading.Timer(4, silent.close).start()
        result = run([{"name": "load", "timeout": 1, "retries": 5, "stocks": stocks}])

    assert "load: Timed out" in result.stderr


def test_two_tasks_that_are_alike_both_run(run, adf, factory):
    assert run([adf("twin"), {**adf("twin"), "name": "other"}]).returncode == 0
    assert starts(factory) == {"twin": 2}


def test_items_are_a_services_parameters_unless_param_picks_from_them(run, adf, factory):
    write("tables.csv", "name\nfrom-file\n")
    whole = {**adf("whole", day="${{ parameters.day }}"), "for_each": "tables.csv"}
    items = [{"table": "a", "rows": 1}, {"table": "b", "rows": 9}]
    picked = {**adf("picked", "whole", name="copy ${{ item.table }}"), "for_each": items}

    result = run(
        [whole, {**picked, "weight": "rows", "concurrency": 1}],
        "--param",
        "day=${{ item.name }}",
        parameters={"day": None},
    )

    assert result.returncode == 0, result.stderr
    assert [job.name for job in factory.jobs] == ["from-file", "copy b", "copy a"]
    assert factory.jobs[0].parameters["day"] == "${{ item.name }}"


def test_a_databricks_task_runs_its_job(run, unique, monkeypatch):
    with Workspace() as workspace:
        workspace.save_block(unique)
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", workspace.env["REQUESTS_CA_BUNDLE"])
        result = run(
            [{"name": "t", "databricks": {"job": 11, "credentials": unique, "param": ["name=1.10"]}}]
        )

    assert result.returncode == 0, result.stderr
    assert starts(workspace) == {"1.10": 1}


def test_a_stocks_task_fans_out_and_a_retry_keeps_the_items_that_loaded(run):
    write("prices/A.csv", "date,open,volume\n2024-01-02,1.5,10\n")
    stocks = {
        "source": "prices/{ticker}.csv",
        "tickers": ["${{ item.t }}"],
        "warehouse": "${{ item.t }}.duckdb",
    }
    tasks = [
        {
            "name": "load",
            "for_each": [{"t": "A", "n": 1}, {"t": "ON", "n": 2}],
            "weight": "n",
            "retries": 1,
            "stocks": stocks,
        }
    ]
    failed = run(tasks)
    assert (failed.returncode, "1 item failed" in failed.stderr) == (1, True), failed.stderr

    Path("A.duckdb").unlink()
    write("prices/ON.csv", "date,open,volume\n2024-01-02,2.5,10\n")
    assert run(tasks, "--resume").returncode == 0

    assert [file.name for file in Path().glob("*.duckdb")] == ["ON.duckdb"]


def test_a_base_task_gets_its_arguments_as_typed_and_its_secrets_stay_out_of_the_log(
    slotwise, tmp_path, unique
):
    commit(tmp_path / "git/docker-test", {"job/exec.py": RECORDER})
    Secret(value={"password": f"{unique}-hunter2"}).save(unique)
    write("platform.yaml", f"git: {{host: '{(tmp_path / 'git').as_uri()}'}}")
    write(
        "p.yaml",
        f"""
        name: {unique}
        parameters: {{day: 2024-05-01}}
        tasks:
          - name: base-pod
            for_each: [a, b]
            base:
              repository: docker-test
              workdir: job
              main_file: exec.py
              args: {AWKWARD_YAML}
              env: {{RECORD: {tmp_path}/record, WHO: {unique}}}
              secrets: {{SAY: {unique}/password}}
        """,
    )

    result = slotwise("pipeline", "run", "p.yaml")

    assert result.returncode == 0, result.stderr
    first, second = recorded(tmp_path / "record")
    assert first["args"] == AWKWARD
    assert (first["env"]["day"], first["env"]["SAY"]) == ("2024-05-01", f"{unique}-hunter2")
    assert first["cwd"] != second["cwd"]
    assert wait_until(lambda: logs_with('"recorded ***"'))
    assert logs_with(f"{unique}-hunter2") == []


def test_what_the_local_runner_lacks_is_said_plainly(run):
    short = {"name": "short", "base": {"repository": "docker-test", "main_file": "a.py"}}

    result = run([short, {"name": "report", "custom": {"image": "example.com/report:1"}}])

    assert result.returncode == 1
    assert "runner: kubernetes" in result.stderr
    assert "no git host is set" in result.stderr


@pytest.mark.parametrize(
    ("flags", "said"), [([], "--param day=VALUE"), (["--param", "dya=1"], "no parameter 'dya'")]
)
def test_a_wrong_parameter_is_wrong_usage(run, flags, said):
    result = run([{"name": "t", "stocks": {}}], *flags, parameters={"day": None})

    assert (result.returncode, said in result.stderr) == (2, True)
