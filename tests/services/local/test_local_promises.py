"""The shared promises on the local runner, whose command is a pipeline of one `base` task."""

import json
import time

import pytest

from slotwise.testing import Promises
from tests.support.git import commit
from tests.support.pipeline_driver import PipelineDriver

TIMER = """
import json, os, pathlib, signal, sys, time
name, board = os.environ["name"], pathlib.Path(os.environ["BOARD"])
job = {"name": name, "start": time.time()}
file = board / f"{time.time_ns()}-{os.getpid()}.json"

def note(**facts):
    job.update(facts)
    file.with_suffix(".new").write_text(json.dumps(job))
    file.with_suffix(".new").replace(file)

signal.signal(signal.SIGTERM, lambda *_: note(end=time.time(), cancelled=True) or sys.exit(143))
note()
while time.time() < job["start"] + float(os.environ["seconds"]) and not file.with_suffix(".finish").exists():
    time.sleep(0.02)
tries = sum(json.loads(each.read_text())["name"] == name for each in board.glob("*.json"))
note(end=time.time(), succeeded=tries > int(os.environ["fail"]))
sys.exit(0 if job["succeeded"] else f"boom in {name}")
"""


class Process:
    """One run of TIMER, as tests.support.cloud.Job shows one."""

    cancelled = succeeded = False

    def __init__(self, file):
        self.file, facts = file, json.loads(file.read_text())
        vars(self).update({"end": time.time(), "active": "end" not in facts, **facts})

    def finish(self):
        self.file.with_suffix(".finish").touch()


class Machine:
    def __init__(self, folder):
        self.board = folder / "board"
        self.board.mkdir()
        self.repository = commit(folder / "code", {"timer.py": TIMER})

    @property
    def jobs(self):
        return [Process(file) for file in sorted(self.board.glob("*.json"))]

    def fail(self, kind, *faults):
        """No network lies between the flow and its processes."""


@pytest.fixture
def remote(server, tmp_path):
    machine = Machine(tmp_path)
    yield machine
    for job in machine.jobs:
        job.finish()


@pytest.fixture
def drive(remote, slotwise, tmp_path, unique):
    base = {"repository": remote.repository, "main_file": "timer.py", "env": {"BOARD": str(remote.board)}}
    return PipelineDriver(remote, slotwise, tmp_path, unique, {"base": base})


class TestLocal(Promises):
    cannot_hold = {
        "test_a_lost_reply_to_a_start_never_makes_a_second_run": "The local runner sends no requests.",
        "test_throttling_and_failed_polls_fail_nothing": "The local runner sends no requests.",
    }
