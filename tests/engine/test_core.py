"""What the loop, the ledger and the fan-out do for every adapter, shown on Data Factory."""

import json
import re
import threading
from contextlib import ExitStack

import pytest
from prefect import flow, get_client, task
from prefect.blocks.notifications import CustomWebhookNotificationBlock
from prefect.client.schemas.actions import GlobalConcurrencyLimitCreate
from prefect.client.schemas.filters import ArtifactFilter
from prefect.runtime import flow_run
from prefect.settings import PREFECT_API_URL, temporary_settings
from prefect.states import Cancelling

from slotwise import RunsFailed
from slotwise.flows.adf_pipeline import adf_pipeline
from slotwise.testing import HELD, active, item, meanwhile, most_at_once, starts
from tests.support.cloud import Fault
from tests.support.processes import free_port, prefect_server, wait_until
from tests.support.webhook import webhook


@pytest.fixture
def call(remote, drive):
    return lambda *items, **options: adf_pipeline(
        "marked", remote.block, items=list(items), poll=0.05, **options
    )


def test_a_users_flow_gets_each_runs_id_state_and_duration(remote, call):
    runs = flow(lambda: call(item("a", 0.25), item("b"), concurrency=1))()

    assert [(run.item["name"], run.id, run.state, run.duration) for run in runs] == [
        ("a", remote.jobs[0].id, "Succeeded", 0.25),
        ("b", remote.jobs[1].id, "Succeeded", 0),
    ]


def test_a_failure_carries_every_items_outcome(call):
    with pytest.raises(RunsFailed) as failure:
        call(item("bad", fail=1), item("good"))

    assert [run.state for run in failure.value.runs] == ["Failed", "Succeeded"]


@pytest.mark.parametrize("retried", ["root", "subflow", "task"])
def test_an_equal_call_is_new_work_but_a_retry_is_not(remote, call, retried):
    def work():
        call(item("twice"))
        call(item("twice"))
        call(item("flaky", fail=1), item("good"))

    inner = (task if retried == "task" else flow)(work, retries=int(retried != "root"))
    flow(lambda: inner(), retries=int(retried == "root"))()

    assert starts(remote) == {"twice": 2, "flaky": 2, "good": 1}


def test_a_cached_tasks_call_is_not_taken_for_a_later_equal_one(remote, call, unique):
    @task(persist_result=True, cache_key_fn=lambda *_: unique)
    def first():
        call(item("x"))

    @flow(retries=1)
    def parent():
        first()
        call(item("flaky", fail=1))
        call(item("x"))

    parent()

    assert starts(remote) == {"x": 2, "flaky": 2}


def test_a_poll_that_gets_no_answer_does_not_hold_up_the_cancel(remote, drive):
    answer = threading.Event()
    remote.fail("read", Fault(503, until=answer))

    def answer_once_cancelled():
        try:
            wait_until(lambda: remote.jobs and remote.jobs[0].cancelled, seconds=45)
        finally:
            answer.set()

    with meanwhile(answer_once_cancelled):
        assert drive([item("a", HELD)], "--timeout", 5).returncode == 1


def test_a_slow_listing_does_not_keep_ended_runs_in_their_slots(remote, drive):
    never = threading.Event()
    remote.fail("list", None, None, Fault(503, until=never))

    def end_the_runs():
        wait_until(lambda: remote.calls["list"] == 3)
        for job in remote.jobs:
            job.finish()
        try:
            wait_until(lambda: len(remote.jobs) == 11, seconds=45)
        finally:
            never.set()

    with meanwhile(end_the_runs):
        items = [item(f"i{n}", HELD if n < 6 else 0) for n in range(11)]
        remote.lag = 60
        assert drive(items, "--concurrency", 6, "--poll", 1).returncode == 0


def test_after_a_kill_cancels_are_honoured_and_reported_for_runs_with_and_without_a_slot(remote, drive):
    items = [item(f"i{n}", HELD) for n in range(3)]
    with drive.process(items) as process:
        drive.until(lambda: drive.log.read_text().count("InProgress") == 3)
        process.kill()
    reads = remote.calls["read"]

    def cancel_the_first_by_hand():
        wait_until(lambda: remote.calls["read"] > reads + 1)
        next(job for job in remote.jobs if job.name == "i0").cancel()

    with meanwhile(cancel_the_first_by_hand):
        result = drive(items, "--resume", "--concurrency", 1, "--timeout", 8, "--format", "json")

    assert [row["state"] for row in json.loads(result.stdout)] == ["Cancelled"] * 3
    assert (len(remote.jobs), active(remote)) == (3, [])


def test_cancel_reaches_a_step_that_the_resuming_run_has_not_come_to(remote, drive, call):
    ids = []

    @flow
    def nightly(resume):
        ids.append(flow_run.id)
        call(item("first"), resume=resume)
        assert not resume
        call(item("second", HELD), timeout=4)

    # The first run leaves its job behind, as the service refuses the cancel.
    remote.fail("cancel", Fault(403))
    nightly(resume=False, return_state=True)
    nightly(resume=True, return_state=True)
    assert active(remote)

    assert drive.slotwise("cancel", ids[1]).returncode == 0
    assert not active(remote)


def test_remembered_durations_set_the_order_and_plan_starts_nothing(remote, drive, caplog):
    items = [item("short", 0.1), item("long", 0.4)]
    drive(items, "--param", "day=1")

    plan = drive([*items, item("new")], "--param", "day=2", "--plan", "--concurrency", 2)
    assert [line.split()[1] for line in plan.stdout.splitlines()[2:5]] == [
        "name=new",
        "name=long",
        "name=short",
    ]
    assert "predicted 0.4 s; ForEach's fixed queues would take 0.4 s" in plan.stdout
    assert len(remote.jobs) == 2
    run_id = re.search(r"View at \S+/v2/runs/flow-run/(\S+)", caplog.text.rpartition("Beginning flow")[2])[1]
    with get_client(sync_client=True) as client:
        [page] = client.read_artifacts(artifact_filter=ArtifactFilter(flow_run_id={"any_": [run_id]}))
    assert re.findall(r"\| \d \| name=(\w+)", page.data) == ["new", "long", "short"]

    drive([*items, item("new")], "--param", "day=2", "--concurrency", 1)
    assert [job.name for job in remote.jobs[2:]] == ["new", "long", "short"]


def test_a_weight_that_the_pipeline_does_not_declare_is_not_sent(remote, drive):
    drive(
        [{"name": "small", "rows": 5}, {"name": "big", "rows": "70"}], "--weight", "rows", "--concurrency", 1
    )

    assert [(job.name, "rows" in job.parameters) for job in remote.jobs] == [("big", False), ("small", False)]


def test_resume_adopts_no_run_with_other_parameters(remote, drive):
    drive([item("a")], "--param", "day=1")
    drive([item("a")], "--param", "day=2", "--resume")

    assert starts(remote) == {"a": 2}


def test_a_step_that_the_resumed_run_never_reached_is_not_taken_from_an_older_run(remote, call):
    @flow
    def nightly(resume=False, crash=False):
        call(item("first"), resume=resume)
        assert not crash
        call(item("second"), resume=resume)

    nightly()
    nightly(crash=True, return_state=True)
    nightly(resume=True)

    assert starts(remote) == {"first": 2, "second": 2}


def test_flow_runs_share_a_global_limit(remote, call, unique):
    with get_client(sync_client=True) as client:
        client.create_global_concurrency_limit(GlobalConcurrencyLimitCreate(name=unique, limit=2))

    def three(prefix):
        call(*(item(f"{prefix}{n}", 0.5) for n in range(3)), limit=unique)

    with meanwhile(lambda: three("a")):
        three("b")

    assert len(remote.jobs) == 6
    assert most_at_once(remote.jobs) <= 2


def test_cancel_in_the_ui_reaches_a_run_that_has_no_worker(remote, drive):
    with drive.process([item(f"i{n}", HELD) for n in range(3)], "--concurrency", 2) as process:
        drive.until(lambda: len(active(remote)) == 2)
        with get_client(sync_client=True) as client:
            run_id = drive.flow_run_id()
            client.set_flow_run_state(run_id, Cancelling())

            assert process.wait() == 1
            assert client.read_flow_run(run_id).state.is_cancelled()
    assert [job.cancelled for job in remote.jobs] == [True, True]
    assert "Traceback" not in drive.log.read_text()


def test_a_flows_own_timeout_cancels_the_runs_of_its_subflow(remote, call):
    with pytest.raises(TimeoutError):
        flow(lambda: call(item("a", HELD), item("b", HELD), concurrency=1), timeout_seconds=5)()

    assert [job.cancelled for job in remote.jobs] == [True]


def test_a_restart_of_the_prefect_server_fails_nothing(remote, drive, tmp_path):
    port, items = free_port(), [item("held", HELD), item("next")]
    with ExitStack() as first:
        url = first.enter_context(prefect_server(tmp_path / "home", port))
        with temporary_settings({PREFECT_API_URL: url}):
            remote.save_block(remote.block)
        with drive.process(items, "--concurrency", 1, env={"PREFECT_API_URL": url}) as process:
            drive.until(lambda: active(remote))
            first.close()
            remote.jobs[0].finish()
            with prefect_server(tmp_path / "home", port):
                assert process.wait() == 0, drive.log.read_text()

    assert starts(remote) == {"held": 1, "next": 1}


def test_a_failed_run_notifies_with_the_real_error_and_a_link(remote, call, unique):
    @flow
    def parent():
        call(item("good"), notify=f"custom-webhook/{unique}")
        call(item("bad", fail=1), notify=f"custom-webhook/{unique}")

    with webhook() as (url, received), pytest.raises(RunsFailed):
        CustomWebhookNotificationBlock(name="n", url=url, json_data={"text": "{{body}}"}).save(unique)
        parent()

    [message] = [json.loads(body)["text"] for body in received]
    assert "boom in bad" in message
    assert "/v2/runs/flow-run/" in message


@pytest.mark.parametrize("method", ["start", "status"])
def test_a_bug_in_an_adapter_fails_the_item_with_its_traceback(method, remote, drive, monkeypatch):
    monkeypatch.setattr(f"slotwise.services.adf.adapter.AdfAdapter.{method}", lambda *_: {}["misspelt"])

    result = drive([item("a")])

    assert result.returncode == 1
    assert "KeyError: 'misspelt'" in result.stderr and "Traceback" in result.stderr
