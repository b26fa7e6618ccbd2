"""The promises, as one suite of tests."""

import json
import signal
import threading
from collections import Counter
from collections.abc import Callable, Mapping
from typing import ClassVar

import pytest

from slotwise.testing.driver import Driver, Items
from slotwise.testing.remote import HELD, Fault, Job, Remote, active, item, most_at_once, starts
from slotwise.testing.waiting import Gate, meanwhile, wait_until


class Promises:
    """An adapter's test class inherits this one, and its module supplies the fixture `remote`."""

    # For each promise that the service cannot keep, the name of its test and the reason. These tests are skipped.
    cannot_hold: ClassVar[Mapping[str, str]] = {}

    def __init_subclass__(cls) -> None:
        promises = [name for name in vars(Promises) if name.startswith("test_")]
        for name, reason in cls.cannot_hold.items():
            if name not in promises or not reason:
                raise TypeError(
                    f"{cls.__name__}.cannot_hold needs a promise's name and a reason, not {name!r}."
                )
            setattr(cls, name, _skipped(reason))
        for name in promises:
            if not callable(getattr(cls, name)):
                raise TypeError(
                    f"{cls.__name__} switches {name} off. Give the reason in `cannot_hold` instead."
                )

    def test_each_item_runs_once_and_never_more_than_the_limit_at_a_time(
        self, remote: Remote, drive: Driver
    ) -> None:
        items = [item(f"i{n}", 0.3) for n in range(6)] + [item("twin", 0.3)] * 2

        result = drive(items, "--concurrency", 3)

        assert result.returncode == 0, result.stderr
        assert starts(remote) == Counter(each["name"] for each in items)
        assert most_at_once(remote.jobs) <= 3

    def test_a_free_slot_takes_the_next_item_while_a_long_one_runs(
        self, remote: Remote, drive: Driver
    ) -> None:
        def end_the_long_one_last() -> None:
            wait_until(lambda: sum(job.succeeded for job in remote.jobs) == 4)
            active(remote)[0].finish()

        with meanwhile(end_the_long_one_last):
            result = drive([item("long", HELD), *(item(f"i{n}") for n in range(4))], "--concurrency", 2)

        assert result.returncode == 0, result.stderr

    def test_the_heaviest_item_starts_first(self, remote: Remote, drive: Driver) -> None:
        drive(
            [item("light", 0.1), item("heavy", 0.3), item("middle", 0.2)],
            "--concurrency",
            1,
            "--weight",
            "seconds",
        )

        assert [job.name for job in remote.jobs] == ["heavy", "middle", "light"]

    def test_a_failed_item_shows_its_own_error_and_stops_no_other(
        self, remote: Remote, drive: Driver
    ) -> None:
        result = drive([item("bad", fail=9), item("good")], "--concurrency", 1)

        assert result.returncode == 1
        assert "boom in bad" in result.stderr
        assert [job.name for job in remote.jobs if job.succeeded] == ["good"]

    def test_retries_run_only_the_failed_item_again(self, remote: Remote, drive: Driver) -> None:
        result = drive([item("flaky", fail=2), item("good")], "--retries", 2)

        assert result.returncode == 0, result.stderr
        assert starts(remote) == {"flaky": 3, "good": 1}

    def test_resume_runs_only_what_failed_and_without_it_a_run_is_new_work(
        self, remote: Remote, drive: Driver
    ) -> None:
        items = [item("flaky", fail=1), item("good")]
        assert drive(items).returncode == 1

        assert drive(items, "--resume").returncode == 0
        assert drive(items, "--resume").returncode == 0
        assert starts(remote) == {"flaky": 2, "good": 1}

        assert drive(items).returncode == 0
        assert starts(remote) == {"flaky": 3, "good": 2}

    def test_after_a_failure_an_edit_of_the_list_neither_repeats_nor_loses_an_item(
        self, remote: Remote, drive: Driver
    ) -> None:
        flaky, good = item("flaky", fail=1), item("good")
        assert drive([item("removed"), flaky, good]).returncode == 1

        result = drive([item("added"), good, flaky], "--resume")

        assert result.returncode == 0, result.stderr
        assert starts(remote) == {"removed": 1, "flaky": 2, "good": 1, "added": 1}

    def test_a_lost_reply_to_a_start_never_makes_a_second_run(self, remote: Remote, drive: Driver) -> None:
        remote.fail("start", Fault(after=True), Fault(500, after=True), Fault(503, after=True), Fault(504))

        result = drive([item(f"i{n}") for n in range(4)])

        assert result.returncode == 0, result.stderr
        assert starts(remote) == {f"i{n}": 1 for n in range(4)}

    def test_throttling_and_failed_polls_fail_nothing(self, remote: Remote, drive: Driver) -> None:
        remote.fail("start", Fault(429, headers={"Retry-After": "1"}), Fault(429))
        remote.fail("read", Fault(500), Fault(), Fault(502), Fault(429), Fault(401), Fault(503))

        result = drive([item("a", 0.3), item("b", 0.3)])

        assert result.returncode == 0, result.stderr
        assert starts(remote) == {"a": 1, "b": 1}

    def test_a_timeout_cancels_what_runs_and_starts_no_more(self, remote: Remote, drive: Driver) -> None:
        # On a busy machine a short timeout can pass before both slots have started a run, and so test nothing.
        for seconds in (2, 6, 20, 60):
            remote.fail("cancel", Fault(503))
            before = len(remote.jobs)

            result = drive([item(f"i{n}", HELD) for n in range(4)], "--concurrency", 2, "--timeout", seconds)

            assert result.returncode == 1
            assert "Timed out" in result.stderr
            wait_until(lambda: not active(remote), "the runs to end", seconds=30)
            if len(remote.jobs) >= before + 2:
                break
        assert [job.cancelled for job in remote.jobs[before:]] == [True, True]

    @pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["ctrl-c", "sigterm"])
    def test_a_signal_sent_twice_cancels_every_run_and_starts_no_more(
        self, remote: Remote, drive: Driver, number: int
    ) -> None:
        cancelling = Gate()
        remote.fail("cancel", *[Fault(503, until=cancelling)] * 3)
        with drive.process([item(f"i{n}", HELD) for n in range(5)], "--concurrency", 3) as process:
            drive.until(lambda: len(active(remote)) == 3)
            process.send_signal(number)
            # The second signal comes during the clean-up. A stand-in that holds no request has cancelled a run.
            drive.until(lambda: cancelling.reached or len(active(remote)) < 3)
            process.send_signal(number)
            cancelling.set()

            assert process.wait() != 0
        wait_until(lambda: not active(remote), "the runs to end", seconds=30)
        assert [job.cancelled for job in remote.jobs] == [True] * 3
        assert "Traceback" not in drive.log.read_text()

    def test_after_a_kill_resume_reattaches_keeps_what_succeeded_and_runs_the_rest(
        self, remote: Remote, drive: Driver
    ) -> None:
        items = [item("done", HELD), item("held", HELD), item("unheard", HELD), item("rest")]
        killed = threading.Event()
        with drive.process(items, "--concurrency", 2) as process:
            drive.until(lambda: len(active(remote)) == 2)
            remote.fail("start", Fault(after=True, until=killed))
            _latest(remote, "done").finish()
            drive.until(lambda: "unheard" in starts(remote))
            process.kill()
            killed.set()

        with drive.process(items, "--concurrency", 2, "--resume") as process:
            drive.until(lambda: drive.log.read_text().count("Re-attached to run") >= 2)
            _latest(remote, "held").finish()
            drive.until(lambda: "rest" in starts(remote))
            _latest(remote, "unheard").finish()

            assert process.wait() == 0, drive.log.read_text()
        assert most_at_once(remote.jobs) == 2, "the re-attached runs did not hold their slots"
        assert starts(remote) == {"done": 1, "held": 1, "unheard": 1, "rest": 1}

    def test_after_a_kill_an_edit_of_the_list_neither_repeats_nor_loses_an_item(
        self, remote: Remote, drive: Driver
    ) -> None:
        removed, held, done = item("removed", HELD), item("held", HELD), item("done")
        _kill_while_running(remote, drive, [removed, held, done], "--concurrency", 3)

        with drive.process([item("added"), done, held], "--concurrency", 3, "--resume") as process:
            drive.until(lambda: drive.log.read_text().count("Re-attached to run") >= 2)
            for job in active(remote):
                job.finish()

            assert process.wait() == 0, drive.log.read_text()
        assert starts(remote) == {"removed": 1, "held": 1, "done": 1, "added": 1}
        assert all(job.succeeded for job in remote.jobs)

    def test_after_a_kill_the_same_command_starts_nothing_and_says_how_to_go_on(
        self, remote: Remote, drive: Driver
    ) -> None:
        items = [item("held", HELD)]
        killed = _kill_while_running(remote, drive, items)

        with drive.process(items) as process:
            drive.until(lambda: process.poll() is not None or len(remote.jobs) > 1)

            assert starts(remote) == {"held": 1}
            assert process.wait() == 1
        for advice in (f"slotwise resume {killed}", f"slotwise cancel {killed}", "--run-anyway"):
            assert advice in drive.log.read_text()

        with drive.process(items, "--run-anyway"):
            drive.until(lambda: len(active(remote)) == 2)
        for job in active(remote):
            job.finish()

    def test_cancel_reaches_what_a_killed_run_left_even_a_start_it_never_heard_back_from(
        self, remote: Remote, drive: Driver
    ) -> None:
        killed = threading.Event()
        remote.fail("start", Fault(after=True, until=killed))
        with drive.process([item(f"i{n}", HELD) for n in range(3)], "--concurrency", 2) as process:
            drive.until(lambda: len(active(remote)) == 2)
            process.kill()
            killed.set()

        result = drive.slotwise("cancel", drive.flow_run_id())

        assert result.returncode == 0, result.stderr
        wait_until(lambda: not active(remote), "the runs to end", seconds=30)
        assert [job.cancelled for job in remote.jobs] == [True, True]


def _kill_while_running(remote: Remote, drive: Driver, items: Items, *flags: object) -> str:
    """Kill the command once it has recorded the runs of the held items, and the others have ended.

    Returns the id of its flow run.
    """
    held = sum(each["seconds"] == HELD for each in items)

    def recorded() -> int:
        rows = json.loads(drive.slotwise("status", drive.flow_run_id(), "--format", "json").stdout)
        return sum(row["state"] == "Running" and bool(row["id"]) for row in rows)

    with drive.process(items, *flags) as process:
        drive.until(lambda: len(remote.jobs) == len(items) and len(active(remote)) == held)
        drive.until(lambda: recorded() == held)
        process.kill()
    return drive.flow_run_id()


def _latest(remote: Remote, name: str) -> Job:
    return [job for job in remote.jobs if job.name == name][-1]


def _skipped(reason: str) -> Callable[[Promises], None]:
    @pytest.mark.skip(reason=reason)
    def test(self: Promises) -> None: ...

    return test
