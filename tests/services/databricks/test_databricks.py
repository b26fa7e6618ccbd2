import json

import pytest

from slotwise.flows.databricks_job import databricks_job
from slotwise.testing import Promises, item, starts
from tests.support.cloud import Fault
from tests.support.databricks import SECRET, TOKEN, Workspace
from tests.support.environment import ROOT
from tests.support.processes import run

NOTEBOOK = """\
run_name: one-off
tasks:
  - task_key: report
    notebook_task: {notebook_path: /Shared/report, base_parameters: {region: NO}}
    a_field_newer_than_the_sdk: true
"""


@pytest.fixture
def remote(server, unique):
    with Workspace() as workspace:
        workspace.save_block(unique)
        workspace.block = unique
        workspace.command = ["databricks", "nightly", "--credentials", unique]
        yield workspace


@pytest.fixture
def databricks(drive, remote):
    return lambda *arguments: drive.slotwise(
        "databricks", *arguments, "--credentials", remote.block, "--poll", 0.05
    )


class TestDatabricks(Promises):
    pass


def test_the_subflow_returns_every_tasks_output_past_the_first_page(remote, drive):
    remote.task_keys = [f"t{n}" for n in range(103)]

    [result] = databricks_job(11, remote.block, param={"name": "x", "day": 31}, poll=0.05)

    assert result.output == {key: f"{key} of x" for key in remote.task_keys}
    assert remote.jobs[0].parameters == {"name": "x", "day": "31"}
    assert remote.runs[int(result.id)].body["queue"] == {"enabled": True}


def test_a_failure_shows_the_tasks_error_its_trace_and_the_link(remote, drive):
    result = drive([item("bad", fail=1)])

    assert "Task model: ValueError: boom in bad\n    File <command-1>, line 3" in result.stderr
    assert "Task extract" not in result.stderr
    assert f"{remote.url}/jobs/11/runs/1000" in result.stderr


def test_retries_repair_only_the_failed_task_through_a_lost_reply_and_stale_reads(remote, drive):
    remote.stale_reads = 2
    remote.fail("repair", Fault(after=True))

    result = drive([item("flaky", 0.3, fail=2)], "--retries", 2)

    assert result.returncode == 0, result.stderr
    [only] = remote.runs.values()
    assert [request["rerun_tasks"] for request in only.repair_requests] == [["model"], ["model"]]
    assert starts(remote) == {"flaky": 3}


@pytest.mark.parametrize(
    ("state", "word"),
    [
        ({"life_cycle_state": "SKIPPED", "result_state": "MAXIMUM_CONCURRENT_RUNS_REACHED"}, "SKIPPED"),
        (
            {"life_cycle_state": "TERMINATED", "result_state": "SUCCESS_WITH_FAILURES"},
            "SUCCESS_WITH_FAILURES",
        ),
        ({"life_cycle_state": "TERMINATED", "result_state": "SOMETHING_NEW"}, "unknown state"),
        ({"life_cycle_state": "SOMETHING_NEW", "result_state": "SUCCESS"}, "unknown state"),
    ],
)
def test_only_a_plain_success_is_a_success(remote, drive, state, word):
    remote.ending = {"state": state, "status": {}}

    result = drive([item("a")])

    assert result.returncode == 1
    assert word in result.stderr


def test_an_output_that_cannot_be_read_is_not_passed_on_as_empty(remote, drive):
    remote.fail("output", Fault(403))

    result = drive([item("a")])

    assert result.returncode == 1
    assert "its output could not be read" in result.stderr


def test_a_job_that_runs_fewer_at_once_than_asked_gets_a_warning(remote, databricks, tmp_path, caplog):
    (tmp_path / "items.csv").write_text("name\na\nb\n")

    assert databricks("serial", "--items", "items.csv").returncode == 0
    assert "max_concurrent_runs is 1" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["nightlly"], 1, "no job named 'nightlly'"),
        (["99"], 1, "Job 99 does not exist"),
        (["twin"], 1, "Give one of their ids: 13, 14"),
        (["nightly", "--param", "dya=1"], 1, "Did you mean 'day'?"),
        (["--submit", "absent.yaml"], 1, "absent.yaml: No such file"),
        ([], 2, "either a JOB or --submit"),
    ],
)
def test_a_mistake_is_reported_before_anything_starts(remote, databricks, arguments, code, message):
    result = databricks(*arguments)

    assert (result.returncode, remote.jobs) == (code, [])
    assert message in result.stderr


def test_a_submitted_notebook_gets_the_parameters_and_a_lost_reply_starts_it_once(
    remote, databricks, tmp_path
):
    (tmp_path / "spec.yaml").write_text(NOTEBOOK)
    remote.fail("start", Fault(after=True))

    result = databricks("--submit", "spec.yaml", "--param", "name=x", "--format", "json")

    assert json.loads(result.stdout)[0]["output"] == {"report": "report of x"}
    [only] = remote.runs.values()
    assert only.body["tasks"][0]["notebook_task"]["base_parameters"] == {"region": "NO", "name": "x"}
    assert only.body["tasks"][0]["a_field_newer_than_the_sdk"] is True


def test_a_submitted_script_gets_a_parameter_as_text_where_the_spec_names_it(remote, databricks, tmp_path):
    task = {
        "task_key": "s",
        "spark_python_task": {"python_file": "a.py", "parameters": ["{{job.parameters.day}}"]},
    }
    (tmp_path / "spec.json").write_text(json.dumps({"tasks": [task]}))

    assert "takes the parameter 'x'" in databricks("--submit", "spec.json", "--param", "day=1", "x=2").stderr
    assert databricks("--submit", "spec.json", "--param", 'day=", "b\\').returncode == 0
    assert remote.runs[1000].body["tasks"][0]["spark_python_task"]["parameters"] == ['", "b\\']


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tasks:\n  - task_key: a\n   bad: 1\n", "spec.yaml:3: this is not valid YAML"),
        ("name: x\n", "needs a list `tasks`"),
        ("tasks: &t [{task_key: a, again: *t}]\n", "too large"),
    ],
)
def test_a_bad_spec_is_refused_with_its_cause(databricks, tmp_path, text, message):
    (tmp_path / "spec.yaml").write_text(text)

    assert message in databricks("--submit", "spec.yaml").stderr


def test_oauth_tokens_are_renewed_while_a_run_goes_on(remote, drive):
    variables = {"HOST": remote.url, "CLIENT_ID": "made-up-client", "CLIENT_SECRET": SECRET}
    env = {f"DATABRICKS_{name}": value for name, value in variables.items()}
    saved = run("python", ROOT / "blocks/save_databricks.py", remote.block, env=env)
    assert saved.stdout == f"databricks-credentials/{remote.block}\n", saved.stderr
    remote.tokens.clear()
    remote.token_seconds = 1

    result = drive([item("long", 2.5)])

    assert result.returncode == 0, result.stderr
    assert remote.calls["token"] > 1


def test_a_token_that_is_turned_down_is_reported_and_not_shown(remote, drive):
    remote.tokens.clear()

    result = drive([item("a")])

    assert result.returncode == 1
    assert "401" in result.stderr
    assert TOKEN not in result.stderr
