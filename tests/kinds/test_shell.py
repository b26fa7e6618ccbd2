"""The `shell` task. The local runner's own tests cover the rest of its promises."""

import json
import os
import shutil
import signal
from pathlib import Path

import duckdb
import psutil
import pytest
from prefect.blocks.system import Secret

from slotwise.pipelines.build.deploy import prepare
from slotwise.pipelines.build.plan import plan_of
from slotwise.pipelines.bundle import STEP, unpack
from slotwise.pipelines.language.sources import load
from tests.support.environment import ROOT, missing
from tests.support.git import commit
from tests.support.pipeline_driver import PipelineDriver
from tests.support.pipelines import problems, states, write
from tests.support.processes import wait_until

DBT = ROOT / ".tools/dbt"
HOSTILE = "$(touch hacked); `touch hacked` 'it' ${{ run.id }}"


@pytest.fixture
def run(slotwise, unique):
    def command(tasks, *flags):
        write("p.yaml", json.dumps({"name": unique, "tasks": tasks}))
        return slotwise("pipeline", "run", "p.yaml", "--format", "json", *flags)

    return command


def lines(name):
    return Path(name).read_text().splitlines() if Path(name).exists() else []


def is_alive(process):
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


def test_data_goes_in_through_variables_and_out_as_json_on_the_worker_whatever_the_runner(run, tmp_path):
    write("platform.yaml", "runner: kubernetes")
    write("bin/list.sh", '#!/bin/sh\ncat data/names.json > "$SLOTWISE_OUTPUT"\nfind . -type f | sort > "$1"')
    write("data/names.json", json.dumps([{"name": HOSTILE}, {"name": "b"}]))
    for name in ("data/.hidden", "bin/other.txt", "beside.txt"):
        write(name, "")
    first = {"command": ["bin/list.sh", f"{tmp_path}/found"], "files": ["bin/*.sh", "data"]}
    measure = {"script": 'echo "${#name}" > "$SLOTWISE_OUTPUT"'}
    note = {
        "script": 'echo "$name $SIZE" >> "$NOTES"',
        "env": {"SIZE": "${{ steps.measure.output }}", "NOTES": f"{tmp_path}/notes"},
    }
    steps = [{"name": "measure", "shell": measure}, {"name": "note", "shell": note}]

    result = run(
        [
            {"name": "list", "shell": first},
            {"name": "each", "for_each": "${{ tasks.list.output }}", "steps": steps},
        ]
    )

    assert result.returncode == 0, result.stderr
    assert lines("found") == ["./bin/list.sh", "./data/names.json"]
    assert sorted(lines("notes")) == [f"{HOSTILE} {len(HOSTILE)}", "b 1"]


def test_a_failing_line_or_pipe_fails_the_task_and_a_secret_shows_in_no_log_or_error(run, unique, caplog):
    Secret(value={"password": "hush-made-up"}).save(unique)
    secrets = {"secrets": {"PASSWORD": f"{unique}/password"}}
    write(
        "steps.py",
        """
        import os

        def leak():
            print("function says", os.environ["PASSWORD"])
            raise ValueError(f"{os.environ['WHO']} was refused {os.environ['PASSWORD']}")
        """,
    )
    tasks = {
        "line": {"shell": {"script": 'echo "script says $PASSWORD"\n(exit 3)\necho went-on', **secrets}},
        "pipe": {"shell": {"script": "false | cat\necho went-on"}},
        "absent": {"shell": {"command": ["no-such-program"]}},
        "function": {"python": {"function": "steps.py:leak", "env": {"WHO": "ann"}, **secrets}},
    }

    result = run([{"name": name, **task} for name, task in tasks.items()])

    assert states(result) == dict.fromkeys(tasks, "Failed")
    errors = result.stdout + result.stderr
    for said in (
        "script says ***",
        "line 2: exit code 3",
        "no program 'no-such-program'",
        "ann was refused ***",
    ):
        assert said in errors
    assert "script says ***" in caplog.text and "function says ***" in caplog.text
    assert "hush" not in errors + caplog.text and "went-on" not in errors + caplog.text


def test_a_resume_takes_a_change_of_the_script_or_of_its_files_for_an_edit(run):
    def tasks(script):
        done = {"name": "done", "shell": {"script": script, "files": "data"}}
        return [done, {"name": "fails", "depends_on": "done", "shell": {"command": ["false"]}}]

    write("data/a.txt", "first")
    assert states(run(tasks("true"))) == {"done": "Succeeded", "fails": "Failed"}

    assert "has since been edited" in run(tasks("true; true"), "--resume").stderr
    write("data/a.txt", "second")
    assert "has since been edited" in run(tasks("true"), "--resume").stderr
    write("data/a.txt", "first")
    assert states(run(tasks("true"), "--resume")) == {"done": "Succeeded", "fails": "Failed"}


@pytest.fixture
def held(slotwise, tmp_path, unique):
    """Drives a task that starts a child, waits for the file `go`, and then reads its bundled file."""
    script = """
        setsid sleep 60 &
        echo $$ $! >> "$BOARD/started"
        until [ -e "$BOARD/go" ]; do sleep 0.05; done
        cat data/a.txt >> "$BOARD/read"
    """
    write("data/a.txt", "bundled\n")
    shell = {"script": script, "files": ["data"], "env": {"BOARD": str(tmp_path)}}
    yield PipelineDriver(None, slotwise, tmp_path, unique, {"shell": shell})
    (tmp_path / "go").touch()


def test_a_script_outlives_a_killed_flow_and_its_folder_and_is_followed_again(held):
    with held.process(["a"]):
        held.until(lambda: lines("started"))
    Path("data").rename("gone")
    Path("go").touch()
    wait_until(lambda: lines("read"))
    Path("gone").rename("data")

    result = held(["a"], "--resume")

    assert result.returncode == 0, result.stderr
    assert (len(lines("started")), lines("read")) == (1, ["bundled"])


def test_a_cancel_ends_all_that_a_script_has_started(held):
    with held.process(["a"]) as flow:
        held.until(lambda: lines("started"))
        tree = [psutil.Process(int(pid)) for pid in lines("started")[0].split()]
        flow.send_signal(signal.SIGINT)
        flow.wait()

    assert not any(map(is_alive, tree))


def test_a_deployment_carries_the_files_that_a_run_by_hand_finds(slotwise):
    write("p.yaml", "name: p\ntasks: [{name: t, shell: {command: [ls], files: ['**/*.py', .env, 'a [1]']}}]")
    for name in ("lib/a.py", ".env", "a [1]/b.txt", "generated/p_flow.py", "lib/__pycache__/c.py", "d.txt"):
        write(name, "")

    [source] = load([Path("p.yaml")])
    step = prepare(source).fields["pull_steps"][0][STEP]

    assert plan_of(source)["tasks"][0]["options"]["files"] == [".env", "a [1]/b.txt", "lib/a.py"]
    unpack("worker", step["archive"], "", "")
    carried = sorted(str(file.relative_to("worker")) for file in Path("worker").rglob("*") if file.is_file())
    assert carried == [".env", "a [1]/b.txt", "generated/p_flow.py", "lib/a.py"]


def test_check_refuses_data_in_a_script_and_whatever_else_cannot_run(slotwise):
    write("platform.yaml", "vars: {tool: dbt}\npolicy: {kinds: [shell, base]}")
    mistakes = {
        "shell: {script: 'echo ${{ parameters.day }}'}": "would become part of a shell script",
        "shell: {command: [bash, -c, --, 'echo ${{ parameters.day }}']}": "would become part of a shell script",
        "base: {repository: /r, command: [sh, -c], args: ['${{ run.id }}']}": "would become part of a shell script",
        "shell: {command: ['${{ tasks.good.output }}']}": "cannot choose the program",
        "shell: {command: [ls], script: ls}": "exactly one of 'script' and 'command'",
        "shell: {command: []}": "exactly one of 'script' and 'command'",
        "shell: {command: ls -l}": "must be a list",
        "shell: {script: ls, files: ['*.txt']}": "no file matches '*.txt'",
        "shell: {script: ls, files: [../a]}": "not inside the YAML file's folder",
        "shell: {script: ls, files: {a: [b]}}": "must be a list",
        "base: {repository: /r, command: [ls], main_file: a.py}": "exactly one of 'main_file' and 'command'",
    }
    tasks = ["name: good, shell: {script: '${{ vars.tool }} $${{ x }}', files: .}"]
    tasks += [f"name: t{number}, {task}" for number, task in enumerate(mistakes)]
    write("p.yaml", "name: p\nparameters: {day: x}\ntasks:\n" + "".join(f"- {{{each}}}\n" for each in tasks))
    write("tool/settings.yml", "not: a pipeline")

    found = problems(slotwise("pipeline", "check", "."))

    assert [(file, line) for file, line, _ in found] == [("p.yaml", 5 + at) for at in range(len(mistakes))]
    assert all(expected in said for expected, (_, _, said) in zip(mistakes.values(), found, strict=True))
    write("platform.yaml", "policy: {kinds: [sql]}")
    assert "policy does not allow shell tasks" in slotwise("pipeline", "check", ".").stderr


def test_base_runs_a_command_in_its_checkout(run, tmp_path):
    repository = commit(tmp_path / "code", {"job/a.json": "[1]"})
    base = {"repository": repository, "workdir": "job", "command": ["sh", "-c"]}
    base["args"] = ['cp a.json "$SLOTWISE_OUTPUT"']

    result = run([{"name": "t", "base": base, "expect": "${{ output == [1] }}"}])

    assert result.returncode == 0, result.stderr


def test_the_dbt_example_builds_its_warehouse_with_real_dbt(slotwise, tmp_path, unique, monkeypatch):
    if not (DBT / "installed").exists():
        missing("dbt")
    monkeypatch.setenv("PATH", f"{DBT / 'bin'}{os.pathsep}{os.environ['PATH']}")
    shutil.copytree(ROOT / "docs/example-dbt", ".", dirs_exist_ok=True)
    write("platform.yaml", f"environment: {unique}")
    warehouse = tmp_path / "warehouse.duckdb"

    result = slotwise("pipeline", "run", ".", "--date", "2026-01-31", "--param", f"warehouse={warehouse}")

    assert result.returncode == 0, result.stderr
    with duckdb.connect(warehouse) as connection:
        assert connection.sql("FROM revenue ORDER BY 1").fetchall() == [("MADEUP-A", 2000), ("MADEUP-B", 400)]
