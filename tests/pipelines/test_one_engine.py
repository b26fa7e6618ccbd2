"""The promises for a whole pipeline: resumes, edits, policies and the UI, whatever the kinds of its tasks."""

import json
import re
import time
from collections import Counter
from pathlib import Path

import duckdb
import psutil
import pytest
from prefect import get_client
from prefect.client.schemas.actions import GlobalConcurrencyLimitCreate, WorkPoolCreate
from prefect.client.schemas.filters import FlowFilter, FlowRunFilter
from prefect.flows import load_flow_from_entrypoint
from prefect.states import Cancelling, Scheduled
from prefect.workers.process import ProcessWorker

from slotwise.common.errors import SlotwiseError
from slotwise.testing import HELD, active, item, meanwhile, starts
from tests.support.busy_server import busy
from tests.support.pipelines import recorded, states, write
from tests.support.processes import BIN, forked, run_forked, running, wait_until


@pytest.fixture
def client(server):
    with get_client(sync_client=True) as connected:
        yield connected


@pytest.fixture
def run_id(slotwise, unique):
    """Gives the id of the newest run of this test's pipeline."""
    return lambda: json.loads(slotwise("runs", "--pipeline", unique, "--format", "json").stdout)[0]["id"]


@pytest.fixture
def each_table(adf, unique):
    """Makes a task that calls a pipeline for each table. The first `fail` loads of a table fail."""
    table, fail = "${{ parameters.table }}", "${{ parameters.fail }}"
    tasks = [adf("extract", name=f"extract {table}"), adf("load", "extract", name=f"load {table}", fail=fail)]
    child = {"name": f"{unique}-child", "parameters": {"table": None, "fail": 0}, "tasks": tasks}
    write("child.yaml", json.dumps(child))
    return lambda *items: {"name": "each", "for_each": items, "pipeline": {"file": "child.yaml"}}


def sql(name, query, *depends_on, param=None, **keys):
    options = {"connection": "w.duckdb", "query": query, "param": param or {}}
    return {"name": name, "depends_on": depends_on, "sql": options, **keys}


def ask(query):
    with duckdb.connect("w.duckdb") as warehouse:
        return warehouse.execute(query).fetchall()


def planned(result):
    assert result.returncode == 0, result.stderr
    return {(row["task"], row["item"]): row["action"] for row in json.loads(result.stdout)}


def subflows(client, run_id):
    return client.read_flow_runs(flow_run_filter=FlowRunFilter(parent_flow_run_id={"any_": [run_id]}))


def test_a_table_added_at_the_top_is_extracted_and_no_other_is_extracted_twice(run, each_table, factory):
    orders = {"table": "orders", "fail": 1}
    assert run([each_table(orders)]).returncode == 1

    assert run([each_table({"table": "customers"}, orders)], "--resume").returncode == 0

    assert starts(factory) == {
        "extract orders": 1,
        "load orders": 2,
        "extract customers": 1,
        "load customers": 1,
    }


def test_a_resume_repeats_no_write_below_a_clean_up(run, step):
    ask("CREATE TABLE merged (name TEXT)")
    Path("fail-copy").touch()
    tasks = [
        step("copy"),
        step("copied", "copy", param={"gives": [{"name": "a"}, {"name": "b"}]}, run_on="always"),
        sql("merge", "INSERT INTO merged VALUES (:name)", for_each="${{ tasks.copied.output }}"),
    ]
    assert states(run(tasks)) == {"copy": "Failed", "copied": "Succeeded", "merge": "Succeeded"}
    Path("fail-copy").unlink()

    assert run(tasks, "--resume").returncode == 0

    assert step.names == ["copy", "copied", "copy", "copied"]
    assert ask("FROM merged ORDER BY name") == [("a",), ("b",)]


@pytest.fixture
def corrected(run, step):
    """A run has failed to publish the total 1. These are its tasks, whose SQL has since been corrected to 2."""

    def tasks(total):
        return [
            sql("total", f"SELECT {total} AS n"),
            step("publish", param={"n": "${{ tasks.total.output[0].n }}"}),
        ]

    Path("fail-publish").touch()
    assert states(run(tasks(1))) == {"total": "Succeeded", "publish": "Failed"}
    Path("fail-publish").unlink()
    return tasks(2)


def test_corrected_sql_stops_a_resume_and_from_publishes_the_new_number(run, step, corrected):
    refused = run(corrected, "--resume")

    assert refused.returncode == 1
    assert "--from total" in refused.stderr and "--keep-changed" in refused.stderr
    assert len(step.notes) == 1

    assert run(corrected, "--from", "total").returncode == 0
    assert [note["n"] for note in step.notes] == ["1", "2"]


def test_keep_changed_on_the_flag_resume_publishes_the_old_number(run, step, corrected):
    assert run(corrected, "--resume", "--keep-changed").returncode == 0

    assert [note["n"] for note in step.notes] == ["1", "1"]


def test_keep_changed_on_the_command_resume_publishes_the_old_number(
    slotwise, step, corrected, unique, run_id
):
    write("p.yaml", json.dumps({"name": unique, "tasks": corrected}))
    assert planned(slotwise("resume", run_id(), "--plan", "--format", "json"))["total", None] == "changed"
    assert slotwise("resume", run_id()).returncode == 1

    assert slotwise("resume", run_id(), "--keep-changed").returncode == 0

    assert [note["n"] for note in step.notes] == ["1", "1"]


def test_after_only_on_an_upstream_task_a_resume_loads_every_item_with_the_new_value(run, step):
    ask("CREATE TABLE rates AS SELECT 1 AS n")
    param = {"name": "${{ item.name }}", "n": "${{ tasks.rate.output[0].n }}"}
    tasks = [sql("rate", "FROM rates"), step("load", param=param, for_each=[{"name": "a"}, {"name": "b"}])]
    Path("fail-b").touch()
    assert run(tasks).returncode == 1
    Path("fail-b").unlink()
    ask("UPDATE rates SET n = 2")

    run(tasks, "--only", "rate")
    assert len(step.notes) == 2
    assert run(tasks, "--resume").returncode == 0

    assert sorted((note["name"], note["n"]) for note in step.notes[2:]) == [("a", "2"), ("b", "2")]


def test_only_a_task_whose_dependency_failed_runs_nothing_and_says_why(run, step, caplog):
    tasks = [step("a"), step("b", "a")]
    Path("fail-a").touch()
    run(tasks)
    Path("fail-a").unlink()

    result = run(tasks, "--only", "b")

    assert (result.returncode, step.names) == (1, ["a"])
    assert states(result) == {"a": "Failed", "b": "Skipped"}
    assert "b was asked to run, but it depends on a, which did not succeed" in result.stderr
    assert "NoneType" not in result.stderr + caplog.text


def test_errors_and_a_failed_expect_share_one_count_of_retries(run, adf, factory):
    task = adf("count", fail=1) | {
        "expect": "${{ output == 'never' }}",
        "retries": 2,
        "retry_delay": 0.1,
    }

    assert states(run([task])) == {"count": "Failed"}

    assert [job.succeeded for job in factory.jobs] == [False, True, True]


def test_one_timeout_covers_all_the_attempts_of_a_task_with_expect(run, adf, factory):
    # Each attempt is well within the timeout, and a fourth could begin only after it.
    task = adf("count", seconds=1) | {
        "expect": "${{ output == 'never' }}",
        "retries": 9,
        "timeout": "3s",
    }

    result = run([task | {"retry_delay": 0.1}])

    assert result.returncode == 1
    assert "Timed out after 3" in result.stderr
    assert len(factory.jobs) <= 3 and not active(factory)


def test_after_a_kill_the_same_command_is_refused_until_the_run_is_cancelled(slotwise, factory, unique):
    write("items.json", json.dumps([item("a", HELD), item("b", HELD)]))
    command = ["adf", "marked", "--factory", unique, "--items", "items.json", "--poll", 0.1]
    with forked(command):
        wait_until(lambda: len(factory.jobs) == 2)

    refused = slotwise(*command, "--timeout", 20)

    assert (refused.returncode, starts(factory)) == (1, {"a": 1, "b": 1})
    assert slotwise(*re.search(r"slotwise (cancel \S+)", refused.stderr)[1].split()).returncode == 0
    with forked(command):
        wait_until(lambda: starts(factory) == {"a": 2, "b": 2}, seconds=60)


def test_a_resume_of_sql_items_counts_those_that_it_keeps(run, caplog):
    ask("CREATE TABLE t (n INT CHECK (n < 4))")
    tasks = [sql("add", "INSERT INTO t VALUES (:n)", for_each=[{"n": n} for n in (1, 2, 3, 4)])]
    assert run(tasks).returncode == 1
    ask("CREATE OR REPLACE TABLE t (n INT)")

    assert run(tasks, "--resume").returncode == 0

    assert ask("FROM t") == [(4,)]
    assert set(re.findall(r"keeping (\d+)", caplog.text)) == {"3"}


def test_a_resume_leaves_the_durations_of_kept_python_items_as_they_were(run, step):
    items = [{"name": "short"}, {"name": "long"}]
    tasks = [step("work", param={"name": "${{ item.name }}"}, for_each=items, concurrency=1)]
    Path("fail-short").touch()
    Path("hold-long").touch()

    def let_the_long_one_take_its_time():
        wait_until(lambda: "long" in step.names)
        time.sleep(4)
        Path("hold-long").unlink()

    with meanwhile(let_the_long_one_take_its_time):
        assert run(tasks).returncode == 1
    Path("fail-short").unlink()
    assert run(tasks, "--resume").returncode == 0

    assert run(tasks).returncode == 0
    assert step.names == ["short", "long", "short", "long", "short"]


def test_an_empty_cell_and_a_weight_mean_the_same_for_sql_and_python(run, step):
    ask("CREATE TABLE seen (name TEXT, mode TEXT)")
    write("items.csv", "name,mode,size\nlight,,1\nheavy,full,9\n")
    write("own.py", "import steps\n\ndef note(name, mode):\n    steps.note(name, mode=mode)")
    keys, param = {"for_each": "items.csv", "weight": "size", "concurrency": 1}, {"mode": "usual"}
    function = {"name": "function", "python": {"function": "own.py:note", "param": param}, **keys}

    result = run([sql("query", "INSERT INTO seen VALUES (:name, :mode)", param=param, **keys), function])

    assert result.returncode == 0, result.stderr
    assert ask("FROM seen") == [("heavy", "full"), ("light", "usual")]
    assert [(note["name"], note["mode"]) for note in step.notes] == [
        ("heavy", "'full'"),
        ("light", "'usual'"),
    ]


def test_a_busy_server_fails_no_task_and_each_is_a_subflow_in_the_end(
    run, adf, factory, server, client, unique, run_id
):
    names = [f"t{number}" for number in range(20)]
    write("p.yaml", json.dumps({"name": unique, "tasks": list(map(adf, names))}))

    with busy(server, share=0.2) as proxy:
        result = run_forked("pipeline", "run", "p.yaml", env={"PREFECT_API_URL": proxy.url})

    assert result.returncode == 0, result.stderr
    assert len(proxy.refused) >= 10
    assert starts(factory) == Counter(names)
    shown = subflows(client, run_id())
    assert sorted((each.name, each.state_name) for each in shown) == sorted((n, "Completed") for n in names)


def test_the_plan_of_a_pipelines_resume_starts_nothing_and_is_what_then_happens(
    run, adf, factory, slotwise, run_id, client
):
    items = [{"name": "good"}, {"name": "flaky", "fail": 1}]
    assert run([adf("copy") | {"for_each": items}, adf("report", "copy")]).returncode == 1

    plan = planned(slotwise("resume", run_id(), "--plan", "--format", "json"))

    assert plan == {
        ("copy", "name=good"): "keep",
        ("copy", "name=flaky fail=1"): "run",
        ("report", None): "run",
    }
    assert starts(factory) == {"good": 1, "flaky": 1}
    assert client.read_flow_run(run_id()).run_count == 1
    assert slotwise("resume", run_id()).returncode == 0
    assert starts(factory) == {"good": 1, "flaky": 2, "report": 1}


def test_the_plan_of_a_fan_outs_resume_reads_the_edited_list_and_starts_nothing(slotwise, factory, unique):
    write("items.csv", "name,fail\ngood,0\nflaky,1\n")
    failed = slotwise("adf", "marked", "--factory", unique, "--items", "items.csv", "--poll", 0.1)
    write("items.csv", "name,fail\nadded,0\nflaky,1\ngood,0\n")

    plan = planned(slotwise("resume", failed.stderr.split()[-1], "--plan", "--format", "json"))

    assert {label: action for (_, label), action in plan.items()} == {
        "name=added fail=0": "run",
        "name=flaky fail=1": "run",
        "name=good fail=0": "keep",
    }
    assert starts(factory) == {"good": 1, "flaky": 1}


def test_from_names_a_task_of_a_called_pipeline(run, each_table, adf, factory, slotwise, run_id):
    assert (
        run([each_table({"table": "a"}, {"table": "b"}), adf("report", "each"), adf("apart")]).returncode == 0
    )

    result = slotwise("resume", run_id(), "--from", "each/load")

    assert result.returncode == 0, result.stderr
    assert starts(factory) == {
        "extract a": 1,
        "extract b": 1,
        "load a": 2,
        "load b": 2,
        "report": 2,
        "apart": 1,
    }


TIMED = """
import json, time

def work(name):
    start = time.time()
    time.sleep(0.4)
    with open("spans", "a") as file:
        print(json.dumps([start, time.time()]), file=file)
"""


@pytest.mark.parametrize(
    "kind", [{"python": {"function": "timed.py:work"}}, {"pipeline": {"file": "child.yaml"}}], ids=min
)
def test_a_limit_holds_for_each_item_of_any_kind_and_is_given_back(run, client, unique, kind):
    client.create_global_concurrency_limit(GlobalConcurrencyLimitCreate(name=unique, limit=1))
    write("timed.py", TIMED)
    work = {
        "name": "work",
        "python": {"function": "timed.py:work", "param": {"name": "${{ parameters.name }}"}},
    }
    write(
        "child.yaml", json.dumps({"name": f"{unique}-child", "parameters": {"name": None}, "tasks": [work]})
    )

    result = run([{"name": "each", "for_each": [{"name": n} for n in "abc"], "limit": unique, **kind}])

    assert result.returncode == 0, result.stderr
    times = [time for span in sorted(recorded(Path("spans"))) for time in span]
    assert len(times) == 6 and times == sorted(times)
    assert client.read_global_concurrency_limit_by_name(unique).active_slots == 0


def test_a_plan_of_a_newer_version_starts_nothing_and_asks_for_an_upgrade(slotwise, step, unique):
    write("p.yaml", json.dumps({"name": unique, "tasks": [step("a")]}))
    assert slotwise("pipeline", "build", "p.yaml").returncode == 0
    [module] = Path("generated").glob("*_flow.py")
    module.write_text(re.sub(r'"version": \d+', '"version": 999', module.read_text()))
    [function] = re.findall(r"^def (\w+)", module.read_text(), re.M)

    with pytest.raises(SlotwiseError, match=r"(?s)version 999.*Upgrade slotwise"):
        load_flow_from_entrypoint(f"{module}:{function}", use_placeholder_flow=False)()

    assert step.names == []


@pytest.mark.parametrize("kind", ["adf", "pipeline"])
def test_cancel_on_one_tasks_subflow_stops_that_task_and_no_other(run, adf, factory, client, unique, kind):
    unwanted = adf("unwanted", seconds=HELD)
    if kind == "pipeline":
        write("child.yaml", json.dumps({"name": "unwanted", "tasks": [unwanted]}))
        unwanted = {"name": "unwanted", "pipeline": {"file": "child.yaml"}}

    def shown():
        roots = client.read_flow_runs(flow_filter=FlowFilter(name={"any_": [unique]}))
        return [each for root in roots for each in subflows(client, root.id) if "unwanted" in each.name]

    def cancel_one_then_end_the_other():
        try:
            wait_until(lambda: len(active(factory)) == 2 and shown() and shown()[0].state.is_running())
            client.set_flow_run_state(shown()[0].id, Cancelling())
            wait_until(lambda: len(active(factory)) < 2, seconds=60)
        finally:
            for job in factory.jobs:
                job.finish()

    # The timeout only ends a retry, of which there should be none.
    tasks = [unwanted | {"retries": 1, "timeout": 180}, adf("below", "unwanted")]
    with meanwhile(cancel_one_then_end_the_other):
        result = run([*tasks, adf("other", seconds=HELD), adf("after", "other")])

    assert starts(factory) == {"unwanted": 1, "other": 1, "after": 1}
    assert [job.name for job in factory.jobs if job.cancelled] == ["unwanted"]
    assert result.returncode == 1
    assert list(states(result).values()) == ["Failed", "Skipped", "Succeeded", "Succeeded"]
    assert [each.state_name for each in shown()] == ["Cancelled"]


def test_after_a_redeploy_retry_goes_on_with_the_old_sql_and_resume_takes_the_new(
    slotwise, client, tmp_path, unique
):
    template = ProcessWorker.get_default_base_job_template()
    client.create_work_pool(WorkPoolCreate(name=unique, type="process", base_job_template=template))
    write("platform.yaml", f"work_pool: {unique}")
    task = {"name": "write", "sql": {"file": "write.sql", "connection": str(tmp_path / "w.duckdb")}}
    write("yaml/p.yaml", json.dumps({"name": unique, "tasks": [task]}))

    def deploy(query):
        write("yaml/write.sql", query)
        assert slotwise("pipeline", "deploy", "yaml").returncode == 0

    def end_of(attempt):
        def ended():
            now = client.read_flow_run(flow_run.id)
            return now.run_count == attempt and now.state.is_final() and now.state

        state = wait_until(ended)
        # The worker ignores a run for as long as that run's last process lives.
        wait_until(lambda: not psutil.Process(worker.pid).children())
        return state

    deploy("SELECT error('the old SQL')")
    flow_run = client.create_flow_run_from_deployment(client.read_deployment_by_name(f"{unique}/{unique}").id)
    command = [BIN / "prefect", "worker", "start", "--pool", unique]
    (elsewhere := tmp_path / "elsewhere").mkdir()
    with running(command, {"PREFECT_WORKER_QUERY_SECONDS": 1}, cwd=elsewhere) as worker:
        assert "the old SQL" in end_of(1).message
        deploy("CREATE TABLE t AS SELECT 'new'")

        client.set_flow_run_state(flow_run.id, Scheduled(name="AwaitingRetry"), force=True)
        assert "the old SQL" in end_of(2).message

        result = slotwise("resume", flow_run.id)

    assert result.returncode == 0, result.stderr
    assert ask("FROM t") == [("new",)]
