import json
import subprocess

import pytest

from slotwise.cli import main
from tests.support.adf import Factory
from tests.support.pipelines import write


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
