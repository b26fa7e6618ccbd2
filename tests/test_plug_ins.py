"""Services from other packages: the example in docs/, and broken ones."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.support.environment import ROOT
from tests.support.pipelines import states, write
from tests.support.processes import BIN, run, run_forked

EXAMPLE = ROOT / "docs/example-service"
BROKEN = """
[slotwise.services]
absent = no_such_module:SERVICE
exits = exits:SERVICE
wrong = json:loads
adf = slotwise_demo:SERVICE
"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return shutil.copytree(EXAMPLE, tmp_path_factory.mktemp("plug-ins") / "source")


@pytest.fixture(scope="module")
def env(source, server):
    """The variables of an environment that has the example and some broken plug-ins installed."""
    site = source.with_name("site")
    installed = run("uv", "pip", "install", "--python", BIN / "python", "--no-deps", "--target", site, source)
    assert installed.returncode == 0, installed.stderr
    write(site / "broken-1.0.dist-info/METADATA", "Name: broken\nVersion: 1.0\n")
    write(site / "broken-1.0.dist-info/entry_points.txt", BROKEN)
    write(site / "exits.py", "raise SystemExit('No licence.')\n")
    path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    return {"PYTHONPATH": path, "SLOTWISE_TEST_API_URL": server}


@pytest.fixture
def command(env, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: run_forked(*arguments, env=env)


def test_the_example_is_under_150_lines():
    files = [*EXAMPLE.glob("*.toml"), *EXAMPLE.rglob("*.py")]

    assert 50 < sum(len(file.read_text().splitlines()) for file in files) < 150


def test_the_example_keeps_the_promises(source, env):
    result = run("pytest", "-q", "test_promises.py", env=env, cwd=source)

    assert result.returncode == 0, result.stdout
    assert "14 passed, 2 skipped" in result.stdout


def test_one_registration_gives_a_command_and_a_kind_of_task(command, unique):
    write("p.yaml", f"name: {unique}\ntasks:\n  - name: try\n    demo: {{}}\n")
    write("typo.yaml", "name: typo\ntasks:\n  - name: try\n    demo: {foldr: x}\n")

    direct = command("demo", "--param", "seconds=0.1", "--poll", 0.1, "--format", "json")

    assert [row["state"] for row in json.loads(direct.stdout)] == ["Succeeded"], direct.stderr
    assert states(command("pipeline", "run", "p.yaml", "--format", "json")) == {"try": "Succeeded"}
    assert len(list(Path("demo-jobs").glob("*.json"))) == 2
    assert (
        "typo.yaml:4" in (checked := command("pipeline", "check", "typo.yaml").stderr) and "folder" in checked
    )
    assert "Where the made-up service" in command("pipeline", "schema").stdout


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("absent", "No module named 'no_such_module'"),
        ("exits", "No licence."),
        ("wrong", "not a slotwise.service"),
    ],
)
def test_a_broken_plug_in_fails_only_what_needs_it(command, name, cause):
    write("p.yaml", f"name: p\ntasks:\n  - name: try\n    {name}: {{}}\n")

    for result in (command(name, "--any", "flag"), command("pipeline", "check", "p.yaml")):
        assert result.returncode == 1
        assert f"The plug-in {name!r} cannot be loaded" in result.stderr and cause in result.stderr
        assert "Traceback" not in result.stderr


def test_help_and_doctor_list_every_plug_in_and_a_built_in_name_cannot_be_taken(command, env, tmp_path):
    listed = command("--help")
    # On the tests' own server the doctor would wait for the blocks of every stand-in that has stopped.
    alone = {**env, "PREFECT_API_URL": None, "PREFECT_HOME": tmp_path / "home"}
    findings = {
        row["check"]: row
        for row in json.loads(run("slotwise", "doctor", "--format", "json", env=alone).stdout)
    }

    assert listed.returncode == 0 and "demo" in listed.stdout and "absent" in listed.stdout
    assert findings["plug-in demo"]["result"] == "ok"
    assert "another service has that name" in findings["plug-in adf"]["detail"]
    assert "--factory" in command("adf", "--help").stdout
