"""Deployments that start after other pipelines, or for files."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from pathlib import Path

import pytest
from prefect.client.schemas.filters import FlowRunFilter

from slotwise.pipelines.schedule.dated_runs import files_of
from slotwise.triggers import files
from tests.support.pipelines import problems, write
from tests.support.processes import BIN, running, wait_until


@pytest.fixture
def add(step, unique):
    def pipeline(name, task=None, **keys):
        write(f"{name}.yaml", json.dumps({"name": f"{unique}-{name}", "tasks": [task or step(name)], **keys}))

    return pipeline


def runs_of(client, deployment):
    return client.read_flow_runs(flow_run_filter=FlowRunFilter(deployment_id={"any_": [deployment.id]}))


@pytest.mark.parametrize(
    ("keys", "fault"),
    [
        ("trigger: {after: p}", "triggered by each other in a cycle: p -> p"),
        ("trigger: {after: q}", "triggered by each other in a cycle"),
        ("trigger: {after: r, file: x.csv}", "either `after` or `file`"),
        ("trigger: {after: r, every: 1m}", "`every` goes with `file`"),
        ("trigger: {file: '*/x.csv'}", "only in its last part"),
        ("trigger: {after: r}\nschedule: '@daily'", "both a schedule and a trigger"),
        ("trigger: {after: r}\nparameters: {a: }", "a triggered run has no value"),
    ],
)
def test_a_trigger_that_cannot_work_is_refused(offline, keys, fault):
    write("p.yaml", f"name: p\n{keys}\ntasks: [{{name: t, stocks: }}]")
    write("q.yaml", "name: q\ntrigger: {after: [p]}\ntasks: [{name: t, stocks: }]")

    [(_, _, what)] = problems(offline("check"))

    assert fault in what


def test_a_date_is_started_once_when_all_have_succeeded_for_it(
    add, deploy, deployed, client, slotwise, unique
):
    add("load", schedule={"cron": "0 23 * * *", "timezone": "America/New_York"}, parameters={"mode": "real"})
    add("rates")
    add("outer", {"name": "call", "pipeline": {"file": "rates.yaml"}})
    add("report", trigger={"after": [f"{unique}-load", f"{unique}-rates"]})
    write("other.yml", "environment: other")
    assert deploy("report.yaml") == {"report": "created"}

    def started_after(name, *flags):
        slotwise("pipeline", "run", f"{name}.yaml", "--date", "2026-01-31", *flags)
        return [run.name.split()[1] for run in runs_of(client, deployed()["report"])]

    assert started_after("outer") == []
    assert started_after("load", "--param", "mode=trial") == []
    assert started_after("load", "--platform", "other.yml") == []
    assert started_after("load") == ["2026-01-31"]
    assert started_after("rates") == ["2026-01-31"]


def test_each_version_of_a_file_goes_to_one_run_whatever_befalls_the_looks(
    add, deploy, deployed, client, monkeypatch
):
    monkeypatch.setattr(files, "UNCHANGED_SECONDS", 0.01)
    monkeypatch.setattr(files, "MOST_FILES_IN_A_RUN", 2)
    add("load", trigger={"file": (pattern := str(Path("in/*.csv").absolute())), "every": "1d"})
    deploy("load.yaml")

    def trigger():
        return files.FileTrigger(client, deployed()["load"], pattern)

    def given():
        return sorted(
            Path(path).stem for run in runs_of(client, deployed()["load"]) for path in files_of(run)
        )

    for name in "abc":
        write(f"in/{name}.csv", "1")
    slow, *at_once = (trigger() for _ in range(3))
    with Path("in/open.csv").open("w"), ThreadPoolExecutor() as threads:
        for future in [threads.submit(copy_context().run, each.look, None, None) for each in at_once]:
            future.result()
        assert given() == ["a", "b", "c"]
    write("in/a.csv", "22")
    with monkeypatch.context() as crash, pytest.raises(ZeroDivisionError):
        crash.setattr(files.FileTrigger, "_save", lambda _: 1 / 0)
        trigger().look(None, None)
    slow.look(None, None)
    Path("in").rename("away")
    trigger().look(None, None)
    Path("away").rename("in")
    add("load", trigger={"file": pattern, "every": "2d"})
    assert deploy("load.yaml") != {}
    trigger().look(None, None)

    assert given() == ["a", "a", "b", "c", "open"]
    add("load")
    deploy("load.yaml")
    assert list(deployed()) == ["load"]


def test_a_worker_runs_the_pipeline_for_a_file_and_the_looks_leave_no_trail(
    add, step, deploy, deployed, client, slotwise, unique
):
    write("touch.py", "import pathlib\ndef done(item):\n    pathlib.Path(item + '.done').touch()")
    task = {"name": "each", "for_each": "${{ run.files }}", "python": {"function": "touch.py:done"}}
    add("load", task, trigger={"file": str(Path("in/*.csv").absolute()), "every": "1d"})
    write("in/a.csv", "1")
    deploy("load.yaml")
    [looks] = (each for name, each in deployed().items() if name != "load")

    worker = [BIN / "prefect", "worker", "start", "--pool", unique]
    with (
        Path("log").open("w") as log,
        running(worker, {"PREFECT_WORKER_QUERY_SECONDS": 1}, stdout=log, stderr=log),
    ):
        for _ in range(2):
            look = client.create_flow_run_from_deployment(looks.id)
            wait_until(lambda: client.read_flow_run(look.id).state.is_final())  # noqa: B023
        wait_until(lambda: all(run.state.is_final() for run in runs_of(client, deployed()["load"])))

    assert Path("in/a.csv.done").exists(), Path("log").read_text()
    assert [run.id for run in runs_of(client, looks) if run.start_time] == [look.id]
    listed = [each["name"] for each in json.loads(slotwise("runs", "--format", "json").stdout)]
    assert listed.count(f"{unique}-load a.csv") == 1 and "look for files" not in listed
