import json
import uuid
from datetime import UTC, datetime

import pytest

from slotwise.common.errors import SlotwiseError
from slotwise.flows.databricks_job import databricks_job
from slotwise.service import Attempt, NotFound, Phase
from slotwise.services.databricks.adapter import DatabricksAdapter
from slotwise.testing import Promises, item, starts
from slotwise.values.references import Scope
from tests.support.cloud import Fault
from tests.support.databricks import Workspace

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


@pytest.fixture
def adapter(remote, drive):
    return DatabricksAdapter(remote.block, 11)


def attempt():
    return Attempt(uuid.uuid4().hex, {}, datetime.now(UTC))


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
def test_only_a_plain_success_is_a_success(remote, adapter, state, word):
    remote.ending = {"state": state, "status": {}}
    run_id = adapter.start(attempt())

    status = adapter.status(run_id)

    assert status.phase == Phase.FAILED
    assert word in adapter.explain(run_id, status)


def test_an_output_that_cannot_be_read_is_not_passed_on_as_empty(remote, drive):
    remote.fail("output", Fault(403))

    result = drive([item("a")], "--format", "json")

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


def test_a_run_that_databricks_has_forgotten_is_not_found(adapter):
    with pytest.raises(NotFound, match="doesn't exist"):
        adapter.status("77")


def test_a_task_that_has_no_output_gives_none(remote, adapter):
    run_id = adapter.start(attempt())
    remote.fail("output", Fault(400))

    assert adapter.output(run_id) == {"extract": None, "model": "model of None"}


SCRIPT = {"spark_python_task": {"python_file": "a.py"}}
DAY = ["--day", "{{ job.parameters.day }}"]


@pytest.mark.parametrize(
    ("tasks", "taken"),
    [
        ([SCRIPT], False),
        ([{"spark_jar_task": {"parameters": ["{{job.parameters.days}}"]}}], False),
        ([{"spark_submit_task": {"parameters": ["day"]}}], False),
        ([{"python_wheel_task": {"package_name": "p", "entry_point": "e", "parameters": ["x"]}}], False),
        ([{"for_each_task": {"inputs": "[1]", "task": {"task_key": "inner", **SCRIPT}}}], False),
        ([{"spark_jar_task": {"parameters": DAY}}], True),
        ([{"spark_jar_task": {"parameters": ["{{job.parameters.`day`}}"]}}], True),
        ([{"python_wheel_task": {"package_name": "p", "entry_point": "e"}}], True),
        ([SCRIPT, {"notebook_task": {"notebook_path": "/n"}}], True),
        ([{"a_task_newer_than_the_sdk": {}}], True),
    ],
)
def test_a_parameter_that_no_task_of_the_job_would_get_is_refused(remote, adapter, tasks, taken):
    for declared in ([], [{"name": "day", "default": ""}]):
        named = [{"task_key": f"t{n}", **task} for n, task in enumerate(tasks)]
        remote.definitions[11] = {"name": "nightly", "tasks": named, "parameters": declared}
        adapter.check(1)

        assert adapter.prepare({}) == {}
        if taken and declared:
            assert adapter.prepare({"day": 1}) == {"day": "1"}
        elif taken:
            with pytest.raises(SlotwiseError, match="does not declare"):
                adapter.prepare({"day": 1})
        else:
            with pytest.raises(SlotwiseError, match=r"Write \{\{job.parameters.day\}\}"):
                adapter.prepare({"day": 1})


def test_a_script_job_never_runs_with_its_defaults_in_place_of_our_parameters(remote, databricks):
    remote.definitions[15] = {"name": "script", "tasks": [{"task_key": "s", **SCRIPT}]}

    result = databricks("script", "--param", "day=2026-01-31")

    assert (result.returncode, remote.jobs) == (1, [])
    assert "parameter 'day'" in result.stderr


def test_a_parameter_that_the_job_does_not_declare_is_refused(remote, adapter):
    del remote.definitions[11]["parameters"]
    adapter.check(1)

    with pytest.raises(SlotwiseError, match="does not declare the parameter 'day'"):
        adapter.prepare({"day": 1})


def test_an_output_that_databricks_cut_is_an_error_where_it_is_read(remote, adapter):
    remote.truncates = True
    adapter.check(1)

    output = adapter.output(adapter.start(attempt()))

    with pytest.raises(SlotwiseError, match="at 5 MB"):
        Scope({"output": output}).evaluate(f"output['{next(iter(output))}']")
