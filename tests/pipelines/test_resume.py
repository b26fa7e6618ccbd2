"""Continuing a pipeline's run after its file has been edited."""

import json
import signal
from pathlib import Path

import psutil
import pytest
from prefect import flow, get_client
from prefect.states import Completed

from slotwise.testing import HELD, active, meanwhile, starts
from tests.support.git import commit
from tests.support.pipelines import states, write
from tests.support.processes import forked, wait_until

# It records its start, fails while the file `fail-NAME` exists, and runs for as long as `hold-NAME` does.
PROGRAM = """
import os, pathlib, sys, time
folder, name, version = pathlib.Path(sys.argv[1]), *sys.argv[2:]
with open(folder / "starts", "a") as file:
    print(name, version, os.getpid(), file=file)
while (folder / f"hold-{name}").exists():
    time.sleep(0.05)
sys.exit((folder / f"fail-{name}").exists())
"""


@pytest.fixture
def base_task(run, tmp_path):
    repository = commit(tmp_path / "code", {"run.py": PROGRAM})
    Path("starts").touch()

    def task(version):
        options = {
            "repository": repository,
            "main_file": "run.py",
            "args": [str(tmp_path), "${{ item.name }}", version],
        }
        return {"name": "work", "for_each": [{"name": "a"}, {"name": "b"}], "base": options}

    return task


def started():
    return [line.split() for line in Path("starts").read_text().splitlines()]


def in_the_background(tasks, name, log, *flags):
    write("p.yaml", json.dumps({"name": name, "tasks": tasks}))
    return forked(["pipeline", "run", "p.yaml", *flags], stdout=log, stderr=log)


def test_an_edited_task_keeps_its_items_that_succeeded(run, base_task):
    Path("fail-b").touch()
    assert run([base_task("old")]).returncode == 1
    Path("fail-b").unlink()

    assert run([base_task("new")], "--resume").returncode == 0
    assert sorted(line[:2] for line in started()) == [["a", "old"], ["b", "new"], ["b", "old"]]


def test_an_edited_task_waits_for_its_old_copy_and_ctrl_c_stops_that_copy(base_task, unique):
    Path("hold-b").touch()
    with Path("log").open("w") as log:
        with in_the_background([base_task("old")], unique, log):
            wait_until(lambda: len(started()) == 2)
        [old_copy] = [psutil.Process(int(pid)) for name, _, pid in started() if name == "b"]

        with in_the_background([base_task("new")], unique, log, "--resume") as resumed:
            wait_until(lambda: "Re-attached" in Path("log").read_text() or resumed.poll() is not None)
            resumed.send_signal(signal.SIGINT)
            assert resumed.wait() == 130, Path("log").read_text()

    wait_until(lambda: not old_copy.is_running() or old_copy.status() == psutil.STATUS_ZOMBIE, seconds=30)
    assert [line for line in started() if line[:2] == ["b", "new"]] == []


def test_a_renamed_task_starts_only_when_its_old_copy_has_ended(run, adf, factory, unique, caplog):
    with Path("log").open("w") as log, in_the_background([adf("old", seconds=HELD)], unique, log):
        wait_until(lambda: "InProgress" in Path("log").read_text())

    def end_the_old_copy():
        wait_until(lambda: "Re-attached" in caplog.text)
        active(factory)[0].finish()

    with meanwhile(end_the_old_copy):
        assert states(run([adf("new")], "--resume")) == {"new": "Succeeded"}
    assert factory.jobs[0].end <= factory.jobs[1].start


def test_resume_finds_a_run_behind_more_than_a_page_of_others(run, adf, factory, unique):
    tasks, parameters = [adf("good"), adf("flaky", fail=1)], {"day": None}
    assert run(tasks, "--param", "day=0", parameters=parameters).returncode == 1
    with get_client(sync_client=True) as client:
        same_name = flow(lambda day: None, name=unique)
        for day in range(1, 205):
            client.create_flow_run(same_name, parameters={"day": str(day)}, state=Completed())

    assert run(tasks, "--param", "day=0", "--resume", parameters=parameters).returncode == 0
    assert starts(factory) == {"good": 1, "flaky": 2}


def test_the_command_that_a_failure_prints_continues_the_run_from_any_folder(
    run, adf, factory, slotwise, unique, monkeypatch
):
    tasks = [adf("good"), adf("flaky", "good", fail=1, day="${{ parameters.day }}")]
    advice = run(tasks, "--param", "day=2026-01-31", parameters={"day": None}).stderr.split()[-3:]
    monkeypatch.chdir("/")

    [listed] = json.loads(slotwise("runs", "--pipeline", unique, "--format", "json").stdout)
    resumed = slotwise(*advice[1:], "--format", "json")

    assert advice == ["slotwise", "resume", listed["id"]]
    assert listed["name"] == f"{unique} 2026-01-31"
    assert states(resumed) == {"good": "Succeeded", "flaky": "Succeeded"}
    assert starts(factory) == {"good": 1, "flaky": 2}


def test_durations_survive_a_param_that_mixes_item_and_parameter_references(run, adf, factory):
    factory.durations = {"short": 0.1, "long": 0.5}
    task = {
        **adf("copy", name="${{ item.table }}", day="${{ parameters.day }}"),
        "for_each": [{"table": "short"}, {"table": "long"}],
        "concurrency": 1,
    }

    for day in (1, 2):
        assert run([task], "--param", f"day={day}", parameters={"day": None}).returncode == 0

    assert [job.name for job in factory.jobs] == ["short", "long", "long", "short"]
