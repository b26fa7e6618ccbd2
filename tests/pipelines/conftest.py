import json
import subprocess
from pathlib import Path

import pytest

from slotwise.cli import main
from tests.support.adf import Factory
from tests.support.pipelines import recorded, write


@pytest.fixture
def offline(capsys, tmp_path, monkeypatch):
    """`slotwise pipeline ...` in this process and an empty folder, for the commands that need no server."""
    monkeypatch.chdir(tmp_path)

    def command(*arguments):
        capsys.readouterr()
        code = main(["pipeline", *map(str, arguments)])
        return subprocess.CompletedProcess(arguments, code, *capsys.readouterr())

    return command


@pytest.fixture
def factory(server, unique, monkeypatch):
    with Factory() as service:
        service.save_block(unique)
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", service.env["REQUESTS_CA_BUNDLE"])
        yield service


@pytest.fixture
def run(slotwise, unique):
    """Run a pipeline of these tasks."""
    write("platform.yaml", "defaults: {poll: 0.1}")

    def command(tasks, *flags, **more):
        write("p.yaml", json.dumps({"name": unique, "tasks": tasks, **more}))
        return slotwise("pipeline", "run", "p.yaml", "--format", "json", *flags)

    return command


@pytest.fixture
def adf(factory, unique):
    def task(title, /, *depends_on, **param):
        options = {"pipeline": "marked", "factory": unique, "param": {"name": title, **param}}
        return {"name": title, "depends_on": depends_on, "adf": options}

    return task


STEPS = """
import json, os, pathlib, time

def note(name, gives=None, **values):
    '''Record the call. It fails while the file fail-NAME exists, and runs for as long as hold-NAME does.'''
    with open("notes", "a") as file:
        print(json.dumps({"name": str(name), "pid": os.getpid(), **{k: repr(v) for k, v in values.items()}}), file=file)
    while pathlib.Path(f"hold-{name}").exists():
        time.sleep(0.02)
    if pathlib.Path(f"fail-{name}").exists():
        raise ValueError(f"boom in {name}")
    return gives
"""


class Steps:
    """Makes `python` tasks that record their calls."""

    def __call__(self, title, /, *depends_on, param=(), **keys):
        python = {"function": "steps.py:note", "param": {"name": title, **dict(param)}}
        return {"name": title, "depends_on": depends_on, "python": python, **keys}

    @property
    def notes(self):
        return recorded(Path("notes"))

    @property
    def names(self):
        return [each["name"] for each in self.notes]


@pytest.fixture
def step(run):
    write("steps.py", STEPS)
    return Steps()
