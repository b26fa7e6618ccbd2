"""`slotwise runs`, `status`, `logs` and `resume`."""

import csv
import json

from slotwise.testing import HELD, active, item, meanwhile, starts
from tests.support.processes import wait_until


def rows(result):
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def advised_id(result):
    *_, command, run_id = result.stderr.split()
    assert command == "resume", result.stderr
    return run_id


def test_a_failed_run_is_listed_explained_and_resumed_by_the_command_that_it_prints(remote, drive, slotwise):
    failed = drive([item("good"), item("flaky", fail=1)], "--concurrency", 1)
    run_id = advised_id(failed)
    assert failed.stderr.count("boom in flaky") == 1

    [listed] = [row for row in rows(slotwise("runs", "--failed", "--format", "json")) if row["id"] == run_id]
    assert [listed[name] for name in ("name", "state", "items", "succeeded", "failed")] == [
        *("adf marked", "Failed"),
        *(2, 1, 1),
    ]

    good, flaky = rows(slotwise("status", run_id[:8], "--format", "json"))
    assert list(good) == ["task", "item", "state", "id", "duration", "url", "error", "mark"]
    assert (good["state"], good["id"], flaky["state"]) == ("Succeeded", remote.jobs[0].id, "Failed")
    assert "boom in flaky" in flaky["error"] and remote.jobs[1].id in flaky["url"]

    def flakys_log():
        return slotwise("logs", run_id, flaky["item"]).stdout

    wait_until(lambda: f"Started run {remote.jobs[1].id}" in flakys_log(), seconds=60)
    assert remote.jobs[0].id not in flakys_log()

    resumed = slotwise("resume", run_id, "--format", "csv")
    assert [row["state"] for row in csv.DictReader(resumed.stdout.splitlines())] == ["Succeeded"] * 2
    assert slotwise("resume", run_id).returncode == 0
    assert starts(remote) == {"good": 1, "flaky": 2}
    assert run_id not in slotwise("runs", "--failed").stdout


def test_status_is_true_after_a_kill(remote, drive, slotwise):
    with drive.process([item("ends", HELD), item("goes on", HELD), item("waits")], "--concurrency", 2):
        drive.until(lambda: drive.log.read_text().count("InProgress") == 2)
    next(job for job in remote.jobs if job.name == "ends").finish()

    result = slotwise("status", drive.flow_run_id(), "--format", "json")

    assert [row["state"] for row in rows(result)] == ["Succeeded", "Running", "NotStarted"]
    assert "Crashed (its process is gone)" in result.stderr
    assert result.stderr.split()[-3:] == ["slotwise", "resume", drive.flow_run_id()]
    assert len(remote.jobs) == 2


def test_watch_and_follow_last_until_the_run_ends(remote, drive, slotwise):
    with drive.process([item("a", HELD), item("b", HELD)], "--concurrency", 1) as process:
        drive.until(lambda: active(remote))
        reads = remote.calls["read"]

        def end_both():
            wait_until(lambda: remote.calls["read"] > reads + 10)
            remote.jobs[0].finish()
            wait_until(lambda: active(remote))[0].finish()

        with meanwhile(end_both):
            watched = slotwise("status", drive.flow_run_id(), "--watch", "--format", "json")
        process.wait()

    assert [row["state"] for row in rows(watched)] == ["Succeeded"] * 2
    followed = rows(slotwise("logs", drive.flow_run_id(), "--follow", "--format", "json"))
    assert sum(line["message"].startswith("Started run") for line in followed) == 2


def test_an_unknown_run_and_a_wait_out_of_range_are_refused(slotwise):
    for command in ("status", "logs", "resume", "cancel"):
        result = slotwise(command, "no such run")
        assert (result.returncode, result.stderr.count("There is no flow run 'no such run'")) == (1, 1)
    assert slotwise("recovery", "on", "--after", 1).returncode == 2
