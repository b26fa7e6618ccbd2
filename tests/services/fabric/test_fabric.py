import json
from datetime import UTC, datetime

import pytest

from slotwise import SlotwiseError
from slotwise.service import Attempt, Busy, Phase, ReplyLost
from slotwise.services.fabric.adapter import FabricAdapter
from slotwise.testing import Fault, Promises, item, starts
from tests.support.fabric import NOTEBOOK, Fabric

NO_TRACE = "A run does not show its parameters, so a start whose reply nobody heard is left in doubt."


@pytest.fixture
def remote(server, unique):
    with Fabric() as fabric:
        fabric.save_block(unique)
        fabric.command = ["fabric", "copy", "--workspace", unique]
        yield fabric


class TestFabric(Promises):
    cannot_hold = dict.fromkeys(
        [
            "test_a_lost_reply_to_a_start_never_makes_a_second_run",
            "test_after_a_kill_resume_reattaches_keeps_what_succeeded_and_runs_the_rest",
            "test_cancel_reaches_what_a_killed_run_left_even_a_start_it_never_heard_back_from",
        ],
        NO_TRACE,
    )


def test_after_a_lost_reply_the_item_stays_in_doubt_and_the_error_names_the_run(remote, drive):
    remote.fail("start", Fault(503, after=True))
    items = [item("lost"), item("heard")]

    first, again = drive(items, "--concurrency", 1, "--retries", 2), drive(items, "--resume")

    assert starts(remote) == {"lost": 1, "heard": 1}
    assert f"It may be one of these runs: {remote.jobs[0].id}." in first.stderr
    assert (again.returncode, "1 Unknown" in again.stderr) == (1, True)


def test_after_a_kill_a_run_whose_id_was_heard_is_followed(remote, drive):
    items = [item("heard", "inf")]
    with drive.process(items) as process:
        drive.until(lambda: "InProgress" in drive.log.read_text())
        process.kill()
    remote.jobs[0].finish()

    assert drive(items, "--resume").returncode == 0
    assert starts(remote) == {"heard": 1}


def test_a_deduped_run_is_no_success(remote, drive):
    remote.dedupes = True

    result = drive([item("a")])

    assert (result.returncode, "Fabric skipped this run" in result.stderr) == (1, True)


def test_a_notebook_by_its_id_gets_typed_parameters_is_first_read_when_asked_and_gives_its_exit_value(
    remote, drive, unique, tmp_path
):
    remote.retry_after = 1
    (tmp_path / "typed.json").write_text('[{"name": "a", "rows": 10, "full": true}]')
    flags = ["--workspace", unique, "--items", "typed.json", "--poll", 0.05, "--format", "json"]

    [row] = json.loads(drive.slotwise("fabric", NOTEBOOK, *flags).stdout)

    assert row["output"] == "done a"
    assert [each["type"] for each in remote.jobs[0].body.values()] == ["string", "int", "bool"]
    assert remote.calls["read"] == 2
    assert drive.slotwise("doctor", f"fabric-workspace/{unique}").returncode == 0


def test_a_name_must_be_one_items(remote, drive, unique):
    remote.items.append({"id": "twin", "displayName": "copy", "type": "Notebook"})

    assert "More than one pipeline or notebook" in drive.slotwise(*remote.command).stderr
    assert "There are: model" in drive.slotwise("fabric", "modle", "--workspace", unique).stderr


@pytest.fixture
def started(remote, unique, monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", remote.env["REQUESTS_CA_BUNDLE"])
    return lambda name: FabricAdapter(unique, name).start(Attempt("key", {}, datetime.now(UTC)))


def test_a_full_capacity_is_busy_as_a_reply_and_as_a_notebooks_failure(remote, started, unique):
    remote.fail("start", Fault(430))
    with pytest.raises(Busy):
        started("model")

    remote.failure = {"errorCode": "TooManyRequestsForCapacity", "message": "HTTP Response code 430"}

    assert FabricAdapter(unique, "model").status(started("model")).phase == Phase.NOT_STARTED
    # A pipeline may have done work before one of its notebooks was turned away.
    assert FabricAdapter(unique, "copy").status(started("copy")).phase == Phase.FAILED


@pytest.mark.parametrize("code", ["NotFound", "RequestExecutionFailed"])
def test_a_new_notebook_run_that_reads_as_failed_is_not_believed_at_first(remote, started, unique, code):
    run, resumed = started("model"), FabricAdapter(unique, "model")
    remote.failure = {"errorCode": code, "message": "No notebook execution state found."}

    assert resumed.status(run).phase == Phase.ACTIVE
    with pytest.raises(ReplyLost):
        resumed.cancel(run)
    resumed.listing_lag = 0
    assert resumed.status(run).phase == Phase.FAILED


def test_an_exit_value_that_is_needed_and_missing_is_an_error(remote, started, unique):
    remote.has_exit_value = False

    adapter = FabricAdapter(unique, "model")
    adapter.output_is_needed = True

    with pytest.raises(SlotwiseError, match="exit value"):
        adapter.output(started("model"))
