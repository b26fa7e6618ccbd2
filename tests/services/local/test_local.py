import json
import os
import signal
from datetime import UTC, datetime
from pathlib import Path

import psutil
import pytest

from slotwise.service import Attempt, NotFound, OutcomeUnknown, Phase
from slotwise.services.containers.program import Program
from slotwise.services.local.adapter import LocalAdapter, reopen
from slotwise.values.references import Scope
from tests.support.git import commit
from tests.support.processes import wait_until

# It starts a process that ignores SIGTERM, leaves the session and loses its parent.
FAMILY = """
import os, signal, sys, time
if os.fork() == 0:
    os.setsid()
    if os.fork():
        os._exit(0)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
with open(sys.argv[1], "a") as file:
    print(os.getpid(), file=file)
time.sleep(300)
"""
SLEEPER = "import os, sys, time; print(os.getpid(), file=open(sys.argv[1], 'a'), flush=True); time.sleep(300)"


@pytest.fixture
def begin(tmp_path, unique):
    """Start a program that writes its processes' ids to a file, and wait for as many as are expected."""
    file = tmp_path / "pids"
    file.touch()

    def start(code, expected):
        checkout = {"repository": commit(tmp_path / "code", {"run.py": code}), "main_file": "run.py"}
        job = LocalAdapter(Program(args=[str(file)], checkout=checkout), Scope({"parameters": {}}))
        attempt = Attempt(unique, job.prepare({}), datetime.now(UTC))
        run = job.start(attempt)
        wait_until(lambda: len(file.read_text().split()) == expected)
        return job, attempt, run, [psutil.Process(int(pid)) for pid in file.read_text().split()]

    return start


def alive(process):
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


def ended(job, run):
    return wait_until(lambda: (status := job.status(run)).phase != Phase.ACTIVE and status)


def test_a_cancel_ends_the_whole_tree_and_removes_the_checkout(begin):
    job, _, run, family = begin(FAMILY, 2)
    checkout = family[0].cwd()

    reopen(**job.address).cancel(run)

    assert ended(job, run).phase == Phase.CANCELLED
    assert not any(map(alive, family))
    assert not os.path.exists(checkout)  # noqa: PTH110


def test_a_start_that_is_repeated_during_or_after_the_run_makes_no_second(begin, tmp_path):
    job, attempt, run, (process,) = begin(SLEEPER, 1)

    assert job.start(attempt) == run
    process.kill()
    assert "signal 9" in ended(job, run).message
    assert job.start(attempt) == run

    assert job.status(run).phase == Phase.FAILED
    assert len((tmp_path / "pids").read_text().split()) == 1


def test_a_program_whose_supervisor_was_killed_still_counts_as_running_and_can_be_cancelled(begin, unique):
    job, _, run, (process,) = begin(SLEEPER, 1)
    with open(f"{job.address['root']}/{unique}/processes") as file:  # noqa: PTH123
        supervisor = psutil.Process(json.load(file)["supervisor"])
    supervisor.send_signal(signal.SIGKILL)
    wait_until(lambda: not alive(supervisor))

    assert job.status(run).phase == Phase.ACTIVE
    job.cancel(run)

    assert ended(job, run).phase == Phase.CANCELLED
    wait_until(lambda: not alive(process))


def test_a_flood_of_output_delays_no_status_and_keeps_its_start_and_its_end(begin, caplog):
    flood = """
import os, sys
print("the first line")
sys.stdout.writelines(["x" * 99 + "\\n"] * 500_000)
print("the last line", flush=True)
print(os.getpid(), file=open(sys.argv[1], "a"), flush=True)
import time; time.sleep(300)
"""
    job, _, run, (process,) = begin(flood, 1)
    process.kill()
    wait_until(lambda: Path(job.address["root"], run.partition("#")[0], "end").exists())

    status = job.status(run)

    assert status.phase == Phase.FAILED and status.message.endswith("the last line")
    logged = "".join(caplog.messages)
    assert (
        "the first line" in logged and "the last line" in logged and "bytes of output are left out" in logged
    )
    assert len(logged) < 15_000_000


def test_a_run_on_another_machine_is_never_taken_for_one_that_did_not_start(tmp_path):
    job = reopen("another-machine", str(tmp_path))

    with pytest.raises(OutcomeUnknown, match="another-machine"):
        job.find(Attempt("sw-1", {}, datetime.now(UTC)))
    with pytest.raises(NotFound, match="another-machine"):
        job.cancel("sw-1#another-machine")
