"""A run has one owner at a time."""

import signal
import threading
from contextlib import ExitStack

from prefect import get_client

from slotwise.testing import HELD, active, item, meanwhile, starts
from tests.support.processes import forked, wait_until


def state_of(flow_run_id):
    with get_client(sync_client=True) as client:
        return client.read_flow_run(flow_run_id).state


def test_a_frozen_process_that_was_replaced_starts_nothing_cancels_nothing_and_exits_1(remote, drive):
    items = [item("a", HELD), item("b", HELD), item("c", HELD), item("d")]

    def thaw_while_the_second_runs():
        wait_until(lambda: "c" in starts(remote))
        first.send_signal(signal.SIGCONT)
        first.wait()
        for job in active(remote):
            job.finish()

    with drive.process(items, "--concurrency", 2) as first:
        drive.until(lambda: drive.log.read_text().count("InProgress") == 2)
        first.send_signal(signal.SIGSTOP)
        remote.jobs[0].finish()
        with meanwhile(thaw_while_the_second_runs):
            second = drive(items, "--concurrency", 2, "--resume")

    assert (first.returncode, second.returncode) == (1, 0)
    assert "was taken over by process" in drive.log.read_text()
    assert "Traceback" not in drive.log.read_text()
    assert starts(remote) == {"a": 1, "b": 1, "c": 1, "d": 1}
    assert remote.calls["cancel"] == 0


def test_a_process_that_thaws_after_its_successor_has_finished_exits_1(remote, drive):
    items = [item("a", HELD), item("b")]
    with drive.process(items, "--concurrency", 1) as first:
        drive.until(lambda: "InProgress" in drive.log.read_text())
        first.send_signal(signal.SIGSTOP)
        remote.jobs[0].finish()
        assert drive.slotwise("resume", drive.flow_run_id()).returncode == 0
        first.send_signal(signal.SIGCONT)

        assert first.wait() == 1
    assert starts(remote) == {"a": 1, "b": 1}
    assert state_of(drive.flow_run_id()).is_completed()


def test_a_start_that_arrives_after_its_process_was_replaced_is_cancelled_and_reported(remote, drive):
    answer, held, deliver = remote.answer, threading.Event(), threading.Event()

    def delay_the_first_start(method, target, *rest):
        if "createRun" in target and not held.is_set():
            held.set()
            deliver.wait(120)
        return answer(method, target, *rest)

    def deliver_once_the_item_runs():
        wait_until(lambda: remote.jobs)
        deliver.set()
        first.wait()
        remote.jobs[0].finish()

    remote.answer = delay_the_first_start
    with drive.process([item("a", HELD)]) as first:
        drive.until(held.is_set)
        with meanwhile(deliver_once_the_item_runs):
            assert drive([item("a", HELD)], "--resume").returncode == 0

    assert [(job.succeeded, job.cancelled) for job in remote.jobs] == [(True, False), (False, True)]
    assert f"Run {remote.jobs[1].id} is a second run of its item" in drive.log.read_text()
    assert first.returncode == 1


def test_of_two_resumes_at_once_one_finishes_the_run(remote, drive, tmp_path):
    items = [item("held", HELD), *(item(f"i{n}") for n in range(4))]
    with drive.process(items, "--concurrency", 1):
        drive.until(lambda: "InProgress" in drive.log.read_text())

    with ExitStack() as stack:
        log = stack.enter_context((tmp_path / "resumes.log").open("w"))
        arguments = drive.arguments(items, "--concurrency", 1, "--resume")
        resumes = [stack.enter_context(forked(arguments, stdout=log, stderr=log)) for _ in range(2)]
        wait_until(lambda: any(each.poll() is not None for each in resumes))
        remote.jobs[0].finish()

        assert sorted(each.wait() for each in resumes) == [0, 1]
    assert starts(remote) == {each["name"]: 1 for each in items}


def test_the_same_work_runs_beside_a_live_run_only_when_asked_to_and_ctrl_c_is_a_cancel(remote, drive):
    def end_the_second():
        wait_until(lambda: remote.jobs[1:])[0].finish()

    with drive.process([item("a", HELD)]) as first:
        drive.until(lambda: active(remote))
        refused = drive([item("a", HELD)])
        with meanwhile(end_the_second):
            assert drive([item("a", HELD)], "--run-anyway").returncode == 0
        first.send_signal(signal.SIGINT)

        assert first.wait() == 130
    assert (refused.returncode, len(remote.jobs)) == (1, 2)
    assert f"({drive.flow_run_id()}) has the same work still going" in refused.stderr
    assert state_of(drive.flow_run_id()).is_cancelled()
