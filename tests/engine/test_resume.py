"""`--resume` goes by item, and so does the duration history."""

import pytest
from prefect import get_client

from slotwise.testing import HELD, active, item, meanwhile, most_at_once, starts
from tests.support.processes import wait_until


def test_after_a_kill_and_an_edit_each_item_runs_once_and_a_removed_one_is_followed(remote, drive, caplog):
    done, kept, removed = item("done"), item("kept", HELD), item("removed", HELD)
    with drive.process([done, kept, removed, item("dropped")], "--concurrency", 2):
        drive.until(lambda: drive.log.read_text().count("InProgress") == 2)

    def end_the_removed_one_last():
        wait_until(lambda: caplog.text.count("Re-attached") == 2)
        next(job for job in remote.jobs if job.name == "kept").finish()
        wait_until(lambda: "added" in starts(remote))
        next(job for job in remote.jobs if job.name == "removed").finish()

    with meanwhile(end_the_removed_one_last):
        result = drive([item("added"), kept, done], "--concurrency", 2, "--resume")

    assert result.returncode == 0, result.stderr
    assert starts(remote) == {"done": 1, "kept": 1, "removed": 1, "added": 1}
    assert not active(remote) and most_at_once(remote.jobs) == 2
    assert (
        f"({drive.flow_run_id()}): keeping 1 item that succeeded, re-attaching to 1, starting 1 (1 new), "
        "following 1 removed item to the end." in caplog.text
    )


def test_with_nothing_to_continue_it_says_so(remote, drive, caplog):
    assert drive([item("a")], "--resume").returncode == 0

    assert "There is no unfinished run of this target and parameters to continue" in caplog.text


def test_a_finished_run_with_other_items_is_not_continued(remote, drive):
    drive([item("a")])
    drive([item("a"), item("b")], "--resume")

    assert starts(remote) == {"a": 2, "b": 1}


def test_a_chain_of_resumes_survives_the_deletion_of_its_first_run(remote, drive):
    items = [item("good"), item("flaky", fail=2)]
    first = drive(items).stderr.split("slotwise resume ")[1].split()[0]
    assert drive(items, "--resume").returncode == 1
    with get_client(sync_client=True) as client:
        client.delete_flow_run(first)

    assert drive(items, "--resume").returncode == 0
    assert starts(remote) == {"good": 1, "flaky": 3}


@pytest.mark.parametrize("flags", [[], ["--key", "name"]], ids=["no key", "key"])
def test_an_item_whose_watermark_has_moved_keeps_its_duration(remote, drive, flags):
    remote.durations = {"short": 0.1, "long": 0.5, "middle": 0.3}

    drive([{"name": name, "day": "1"} for name in remote.durations], *flags)
    drive([{"name": name, "day": "2"} for name in remote.durations], "--concurrency", 1, *flags)

    assert [job.name for job in remote.jobs[3:]] == ["long", "middle", "short"]


def test_a_key_that_the_items_lack_is_refused_before_anything_starts(remote, drive):
    result = drive([item("a")], "--key", "table")

    assert result.returncode != 0 and "'table'" in result.stderr
    assert not remote.jobs
