"""Steps: each item of a task goes through them in order, by itself."""

import json
import re
import signal
from collections import Counter
from pathlib import Path

import duckdb
import pytest
from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import ArtifactFilter, FlowFilter

from slotwise.engine.overview import Overview, innermost
from slotwise.testing import HELD, active, meanwhile, most_at_once, starts
from tests.support.pipelines import states, write
from tests.support.processes import forked, wait_until

TABLES = [{"name": name} for name in "abc"]


def python(name, /, **keys):
    """A step that records its call as NAME-ITEM."""
    param = {"name": f"{name}-${{{{ item.name }}}}", **keys.pop("param", {})}
    return {"name": name, "python": {"function": "steps.py:note", "param": param}, **keys}


def remote(factory_block, name, /, seconds=0, **keys):
    param = {"name": f"{name}-${{{{ item.name }}}}", "seconds": seconds, **keys.pop("param", {})}
    return {"name": name, "adf": {"pipeline": "marked", "factory": factory_block, "param": param}, **keys}


def load(*steps, items=TABLES, **keys):
    return {"name": "load", "for_each": items, "steps": steps, **keys}


def jobs(factory, step):
    return [job for job in factory.jobs if job.name.startswith(step)]


def test_an_item_goes_on_while_another_is_held_and_reads_its_own_outputs(run, step):
    copy = python("copy", param={"gives": "rows of ${{ item.name }}"})
    merge = python("merge", param={"got": "${{ steps.copy.output }}", "gives": "${{ tasks.first.output }}"})
    tasks = [
        step("first", param={"gives": "day"}),
        load(copy, merge),
        step("report", param={"all": "${{ tasks.load.output }}"}),
    ]
    Path("hold-copy-a").touch()

    def release():
        wait_until(lambda: {"merge-b", "merge-c"} <= {*step.names})
        assert "merge-a" not in step.names
        Path("hold-copy-a").unlink()

    with meanwhile(release):
        result = run(tasks)

    assert result.returncode == 0, result.stderr
    assert {n["name"]: n["got"] for n in step.notes if "got" in n} == {
        f"merge-{name}": f"'rows of {name}'" for name in "abc"
    }
    assert step.notes[-1]["all"] == repr([{"copy": f"rows of {name}", "merge": "day"} for name in "abc"])


def test_a_failed_step_stops_only_its_item_and_a_resume_goes_on_at_that_step(run, step, slotwise):
    lists = {"good": "${{ tasks.load.succeeded }}", "bad": "${{ tasks.load.failed }}"}
    steps = [python("copy"), python("merge"), python("mark")]
    tasks = [load(*steps, retries=1, retry_delay=0.01), step("report", run_on="always", param=lists)]
    Path("fail-merge-b").touch()

    failed = run(tasks)

    assert states(failed) == {"load": "Failed", "report": "Succeeded"}
    assert "name=b: merge: " in failed.stderr and "boom in merge-b" in failed.stderr
    assert Counter(step.names)["merge-b"] == 2 and Counter(step.names)["copy-b"] == 1
    assert (step.notes[-1]["good"], step.notes[-1]["bad"]) == (repr(TABLES[::2]), repr([TABLES[1]]))
    rows = json.loads(slotwise("status", failed.stderr.split()[-1], "--format", "json").stdout)
    assert [(row["task"], row["state"]) for row in rows if row["item"] == "name=b"] == [
        ("load", "Failed"),
        ("load/copy", "Succeeded"),
        ("load/merge", "Failed"),
        ("load/mark", "Skipped"),
    ]

    Path("fail-merge-b").unlink()
    before = len(step.names)
    tasks[0]["for_each"] = [{"name": "new"}, *reversed(TABLES)]
    assert run(tasks, "--resume").returncode == 0

    assert sorted(step.names[before:]) == ["copy-new", "mark-b", "mark-new", "merge-b", "merge-new", "report"]
    assert step.notes[-1]["bad"] == "[]"

    before = len(step.names)
    assert run(tasks, "--from", "load/mark").returncode == 0
    assert sorted(step.names[before:]) == ["mark-a", "mark-b", "mark-c", "mark-new", "report"]


@pytest.mark.parametrize(("allowed", "state"), [(2, "Succeeded"), (1, "Skipped")])
def test_a_number_lets_that_many_items_fail(run, step, caplog, allowed, state):
    each = step("each", param={"name": "${{ item }}"}, for_each=list("abc"), allow_failure=allowed)
    Path("fail-a").touch()
    Path("fail-c").touch()

    result = run([each, step("report", param={"bad": "${{ tasks.each.failed }}"})])

    assert states(result) == {"each": "Failed", "report": state}
    assert [note["bad"] for note in step.notes if "bad" in note] == ["['a', 'c']"] * (allowed == 2)
    assert ("This failure is allowed" in caplog.text) == (allowed == 2)
    assert ("allow_failure lets only 1 item fail" in result.stderr) == (allowed == 1)


def test_an_allowed_failure_is_tried_again_alone_once_it_is_marked_as_failed(run, step, slotwise, unique):
    tasks = [load(python("copy"), python("merge"), allow_failure=1), step("report", "load")]
    Path("fail-merge-b").touch()
    assert run(tasks, "--date", "2026-01-31").returncode == 0
    Path("fail-merge-b").unlink()
    before, name = len(step.names), f"{unique} 2026-01-31"

    marked = slotwise("mark", name, "load.merge", "b", "--as", "failed")
    resumed = slotwise("resume", name)

    assert (marked.returncode, resumed.returncode) == (0, 0), marked.stderr + resumed.stderr
    assert step.names[before:] == ["merge-b", "report"]


def test_a_resumed_run_remembers_the_whole_time_of_what_it_has_kept(run, factory, step, unique, slotwise):
    first = {"name": "first", "adf": {"pipeline": "marked", "factory": unique, "param": {"seconds": 1}}}
    tasks = [first, load(remote(unique, "copy", 2), python("merge"), depends_on=["first"])]
    for name in "abc":
        Path(f"fail-merge-{name}").touch()
    run_id = run(tasks).stderr.split()[-1]
    for name in "abc":
        Path(f"fail-merge-{name}").unlink()

    assert run(tasks, "--resume").returncode == 0

    planned = {row["task"]: row["end"] - row["start"] for row in json.loads(run(tasks, "--plan").stdout)}
    assert planned["first"] >= 0.9 and planned["load"] >= 1.9
    rows = json.loads(slotwise("status", run_id, "--format", "json").stdout)
    assert [row["duration"] >= 1.9 for row in rows if row["task"] == "load" and row["item"]] == [True] * 3


def test_a_step_takes_when_expect_and_run_on_for_its_own_item(run, step):
    steps = [
        python(
            "copy",
            when="${{ item.name != 'a' }}",
            param={"gives": "${{ item.name }}"},
            expect="${{ output != 'c' }}",
        ),
        python("merge"),
        python("undo", run_on="failure", param={"why": "${{ steps.copy.state }}"}),
    ]

    result = run([load(*steps, sequential=True)])

    assert step.names == ["merge-a", "copy-b", "merge-b", "copy-c", "undo-c"]
    assert step.notes[-1]["why"] == "'Failed'" and "name=c: copy: " in result.stderr


def test_the_tasks_slots_and_a_steps_own_both_hold_and_all_items_share_a_connection(
    run, factory, unique, step
):
    steps = [remote(unique, "copy", 0.5, concurrency=4), remote(unique, "merge", 0.5, concurrency=2)]
    items = [{"name": f"t{number}"} for number in range(12)]
    ids = python("ids", param={"id": "${{ steps.copy.id }}"})

    result = run([load(*steps, ids, items=items, concurrency=5)])

    assert result.returncode == 0, result.stderr
    assert len(starts(factory)) == 24 and set(starts(factory).values()) == {1}
    assert most_at_once(jobs(factory, "copy")) == 4 and most_at_once(jobs(factory, "merge")) <= 2
    assert most_at_once(factory.jobs) <= 5
    assert {note["id"] for note in step.notes} == {repr(job.id) for job in jobs(factory, "copy")}


def test_after_a_kill_each_step_is_rejoined_and_a_cancel_reaches_it(run, factory, unique, slotwise):
    steps = [remote(unique, "copy", "${{ item.copy }}"), remote(unique, "merge", HELD)]
    items = [{"name": "a", "copy": "0"}, {"name": "b", "copy": HELD}, {"name": "c", "copy": HELD}]
    write("p.yaml", json.dumps({"name": unique, "tasks": [load(*steps, items=items)]}))

    def running():
        return sorted(job.name for job in active(factory))

    with Path("log").open("w") as log:
        with forked(["pipeline", "run", "p.yaml"], stdout=log, stderr=log) as process:
            wait_until(lambda: running() == ["copy-b", "copy-c", "merge-a"])
            run_id = re.search(r"/flow-run/([0-9a-f-]{36})", Path("log").read_text())[1]
            with get_client(sync_client=True) as client:
                rows = innermost(Overview(client.read_flow_run(run_id)).rows())
            watched = [(row.task, row.item[:6]) for row in rows if row.state == "Running"]
            assert watched == [("load/copy", "name=b"), ("load/copy", "name=c"), ("load/merge", "name=a")]
            process.kill()
        with forked(["pipeline", "run", "p.yaml", "--resume"], stdout=log, stderr=log) as process:
            jobs(factory, "copy-b")[0].finish()
            wait_until(lambda: running() == ["copy-c", "merge-a", "merge-b"])
            process.send_signal(signal.SIGINT)
            process.wait()

    assert not running() and set(starts(factory).values()) == {1} and len(factory.jobs) == 5


def test_steps_of_sql_and_of_another_pipeline_and_the_forecast_of_the_next_run(run, step, unique, slotwise):
    duckdb.connect("w.duckdb").execute("CREATE TABLE t (name TEXT)").close()
    inner = {
        "name": "inner",
        "python": {"function": "steps.py:note", "param": {"name": "${{ parameters.t }}"}},
    }
    write("child.yaml", json.dumps({"name": f"{unique}-child", "parameters": {"t": ""}, "tasks": [inner]}))
    insert = {"connection": "w.duckdb", "query": "INSERT INTO t VALUES (:name)"}
    call = {"file": "child.yaml", "param": {"t": "${{ item.name }}"}}
    steps = [{"name": "insert", "sql": insert}, {"name": "call", "concurrency": 1, "pipeline": call}]
    tasks = [load(*steps), step("report", "load"), {"name": "aside", "when": "${{ false }}", **step("aside")}]
    assert "no predicted time" in run(tasks, "--plan").stderr and not step.names

    assert run(tasks).returncode == 0

    assert sorted(step.names) == ["a", "b", "c", "report"]
    assert duckdb.connect("w.duckdb").sql("SELECT list(name ORDER BY name) FROM t").fetchall() == [
        ([*"abc"],)
    ]
    tasks[0]["for_each"] = [{"name": f"t{number}"} for number in range(30)]
    planned = run(tasks, "--plan")
    assert [(row["task"], row["items"], row["critical"]) for row in json.loads(planned.stdout)] == [
        ("load", 30, True),
        ("report", None, True),
        ("aside", None, False),
    ]
    assert re.search(r"Predicted time: \d.*\nCritical path: load -> report\.", planned.stderr)
    assert "the concurrency of load/call: with 2 in place of 1" in planned.stderr
    assert len(step.names) == 4


@pytest.mark.parametrize(
    ("steps", "keys", "message"),
    [
        ([python("a", param={"x": "${{ steps.b.output }}"}), python("b")], {}, "no step before this one"),
        ([python("a"), python("b", param={"x": "${{ tasks.a.output }}"})], {}, "Write steps.a"),
        ([python("a"), python("b", param={"x": "${{ steps.a.id }}"})], {}, "starts no remote run"),
        ([python("a", param={"x": "${{ tasks.load.failed }}"})], {}, "refers to itself"),
        ([python("a", param={"x": "${{ item.nme }}"})], {}, "not every item has a field 'nme'"),
        ([python("a"), python("a")], {}, "duplicate step name 'a'"),
        ([{"name": "a"}], {}, "step 'a' has no kind"),
        ([python("a", depends_on="b")], {}, "It belongs to the task"),
        ([python("a", allow_failure=2)], {}, "allows 2 items to fail"),
        ([python("a", run_on="failure")], {}, "runs on a failure"),
        (
            [{"name": "a", "sql": {"connection": "w.duckdb", "query": "FROM t", "output": "o.csv"}}],
            {},
            "overwrite",
        ),
        ([python("a")], {"for_each": None}, "has steps but no for_each"),
        ([python("a")], {"wait": {"file": "x"}}, "has both steps and the kind wait"),
        ([], {}, "'steps' is empty"),
    ],
)
def test_check_names_a_mistake_in_steps(offline, steps, keys, message):
    write("steps.py", "def note(**values): pass")
    write("p.yaml", json.dumps({"name": "p", "tasks": [load(*steps, **keys)]}, indent=1))

    result = offline("check", "p.yaml")

    assert result.returncode == 1 and message in result.stderr and re.search(r"p\.yaml:\d+", result.stderr)


def test_a_second_run_shows_its_expected_end_and_its_items_progress(run, step, slotwise, unique):
    tasks = [load(python("copy"))]
    assert run(tasks).returncode == 0
    Path("hold-copy-a").touch()

    with get_client(sync_client=True) as client:

        def newest():
            flows = FlowFilter(name={"any_": [unique]})
            return max(client.read_flow_runs(flow_filter=flows), key=lambda each: each.created)

        def release():
            try:
                wait_until(lambda: step.names.count("copy-a") == 2)
                wait_until(lambda: Overview(newest()).contents.expected_end, seconds=30)
            finally:
                Path("hold-copy-a").unlink()

        with meanwhile(release):
            assert run(tasks).returncode == 0
        found = client.read_artifacts(artifact_filter=ArtifactFilter(flow_run_id={"any_": [newest().id]}))

    bars = [each for each in found if each.type == "progress"]
    assert [each.data for each in bars] == [100, 100]
    assert sorted(each.description.partition(": ")[2][:7] for each in bars) == ["3 of 3 ", "It took"]
