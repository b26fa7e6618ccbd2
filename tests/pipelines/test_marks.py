"""`slotwise mark`, and how `status` and `logs` name tasks and items. The model has the rules between resumes."""

import json
from contextlib import contextmanager
from pathlib import Path

import pytest

from slotwise.engine.overview import StatusRow, places_marked_as_passed
from slotwise.testing import HELD, active, item, meanwhile, starts
from tests.support.pipelines import write
from tests.support.processes import forked, wait_until

TABLES = [{"name": name, "since": "2026-01-30 02:00"} for name in "abc"]


@pytest.fixture
def of_the_run(slotwise, unique):
    """A command on the run of 2026-01-31."""
    return lambda verb, *words: slotwise(verb, f"{unique} 2026-01-31", *words)


@pytest.fixture
def live(run, unique):
    @contextmanager
    def running(tasks):
        write("p.yaml", json.dumps({"name": unique, "tasks": tasks}))
        command = ["pipeline", "run", "p.yaml", "--date", "2026-01-31"]
        with Path("log").open("w") as log, forked(command, stdout=log, stderr=log) as process:
            yield process

    return running


def states(of_the_run):
    result = of_the_run("status", "--format", "json")
    return {(row["task"], row["item"]): row["state"] for row in json.loads(result.stdout or "[]")}


def steps(step, *names):
    return [
        {
            key: each
            for key, each in step(n, param={"name": f"{n}-${{{{ item.name }}}}"}).items()
            if key != "depends_on"
        }
        for n in names
    ]


def test_a_hopeless_table_is_skipped_for_good_and_a_failed_mark_runs_one_again(run, step, of_the_run):
    load = {"name": "load", "for_each": TABLES, "key": ["name"], "steps": steps(step, "copy", "merge")}
    tasks = [load, step("report", param={"tables": "${{ tasks.load.succeeded | map(attribute='name') }}"})]
    Path("fail-merge-b").touch()
    assert run(tasks, "--date", "2026-01-31").returncode == 1

    table = [line.split() for line in of_the_run("status").stdout.splitlines()]
    assert table[4] == [
        "load/merge",
        "Failed",
        "3",
        "2",
        "1",
    ]
    assert [words[:2] for words in table[9:]] == [["load/merge", "name=b"]]
    assert len(of_the_run("status", "--failed", "--format", "csv").stdout.split("boom in")) == 2
    assert "fits 3 items" in of_the_run("mark", "load.merge", "--as", "skipped").stderr
    assert (
        "has no item '2026-01-30 02:00'"
        in of_the_run("mark", "load", TABLES[0]["since"], "--as", "skipped").stderr
    )
    wait_until(lambda: "boom in merge-b" in of_the_run("logs", "load.merge", "b").stdout)
    assert "boom" not in of_the_run("logs", "load", "name=a").stdout

    assert of_the_run("mark", "load", "b", "--as", "skipped", "--note", "It is gone.").returncode == 0
    assert "Marked as skipped by" in (shown := of_the_run("status").stdout) and "It is gone." in shown
    assert "boom" not in shown
    assert of_the_run("resume").returncode == 0
    assert "Failed" not in (shown := of_the_run("status")).stdout + shown.stderr
    assert (step.names[6:], step.notes[-1]["tables"]) == (["report"], "['a', 'c']")

    assert of_the_run("mark", "load.merge", "c", "--as", "failed").returncode == 0
    assert run(tasks, "--date", "2026-01-31").returncode == 0
    assert step.names[7:] == ["merge-c", "report"]


def test_a_task_that_is_marked_as_succeeded_hands_on_the_given_output(run, step, of_the_run):
    Path("fail-rates").touch()
    run(
        [step("rates"), step("convert", param={"rate": "${{ tasks.rates.output.eur }}"})],
        "--date",
        "2026-01-31",
    )

    assert of_the_run("mark", "rates", "--as", "succeeded").returncode == 0
    assert "Mark it again with --output JSON" in of_the_run("resume").stderr
    assert of_the_run("mark", "rates", "--as", "succeeded", "--output", "{eur").returncode == 2
    assert of_the_run("mark", "rates", "--as", "succeeded", "--output", '{"eur": 1.25}').returncode == 0
    assert of_the_run("resume").returncode == 0
    assert [(each["name"], each.get("rate")) for each in step.notes] == [("rates", None), ("convert", "1.25")]


def test_marks_on_a_live_run_cancel_what_they_name_and_let_the_rest_go_on(
    live, step, factory, unique, of_the_run
):
    jobs = [item("hung", HELD), item("slow", HELD), item("queued")]
    copy = {
        "name": "copy",
        "for_each": jobs,
        "concurrency": 2,
        "adf": {"pipeline": "marked", "factory": unique},
    }
    load = {"name": "load", "for_each": TABLES[:2], "steps": steps(step, "read", "write")}
    tasks = [
        copy,
        load,
        step("broken"),
        step("below", "broken"),
        step("stuck"),
        step("last", "stuck", "copy"),
    ]
    for name in ("fail-broken", "hold-stuck", "fail-read-a", "hold-read-b"):
        Path(name).touch()

    with live(tasks) as process:
        wait_until(lambda: len(active(factory)) == 2 and {"stuck", "read-b"} <= {*step.names})
        wait_until(lambda: [*states(of_the_run).values()].count("Failed") >= 4)
        for words in (["copy", "queued"], ["copy", "hung"], ["load.read", "a"]):
            assert of_the_run("mark", *words, "--as", "skipped").returncode == 0
        assert [job.name for job in active(factory)] == ["slow"]
        for task in ("broken", "stuck"):
            assert of_the_run("mark", task, "--as", "succeeded").returncode == 0
        wait_until(lambda: {"below", "write-a"} <= {*step.names})
        assert "last" not in step.names
        Path("hold-read-b").unlink()
        active(factory)[0].finish()

        assert process.wait() == 0, Path("log").read_text()
    assert starts(factory) == {"hung": 1, "slow": 1}
    assert len(step.names) == len({*step.names}) == 8


def test_a_mark_after_a_kill_cancels_the_job_of_a_command(factory, slotwise, unique):
    write("items.json", json.dumps([item("a", HELD), item("b", HELD)]))
    command = ["adf", "marked", "--factory", unique, "--items", "items.json", "--poll", 0.1]
    with Path("log").open("w") as log, forked(command, stdout=log, stderr=log):
        wait_until(lambda: Path("log").read_text().count("InProgress") == 2)
    run = Path("log").read_text().partition("/flow-run/")[2][:36]

    assert slotwise("mark", run, "adf marked", "a", "--as", "skipped").returncode == 0
    [left] = active(factory)
    left.finish()
    assert slotwise("resume", run).returncode == 0
    assert slotwise("mark", run, "adf marked", "b", "--as", "failed").returncode == 0
    with meanwhile(lambda: wait_until(lambda: active(factory))[0].finish()):
        resumed = slotwise("resume", run, "--format", "json")

    assert [row["state"] for row in json.loads(resumed.stdout)] == ["Skipped", "Succeeded"]
    assert starts(factory) == {"a": 1, "b": 2}


def test_a_mark_on_one_of_many_equal_items_does_not_cover_those_whose_keys_begin_the_same():
    marked = StatusRow("load", "a", "Skipped", mark="Marked as skipped", path="p/load", key="abcx1")

    places = places_marked_as_passed([marked])

    assert [f"p/load/{key}/copy".startswith(places) for key in ("abcx1", "abcx10")] == [True, False]
