"""Which tasks run: conditions, failures, expectations, attempts, and running part of a run again."""

import json
from pathlib import Path

from prefect.blocks.notifications import CustomWebhookNotificationBlock

from slotwise.testing import HELD, meanwhile, most_at_once, starts
from tests.support.pipelines import states, write
from tests.support.processes import wait_until
from tests.support.webhook import webhook


def test_when_skips_a_branch_and_a_join_after_it_runs(run, step):
    tasks = [
        step("ask", param={"gives": "${{ 1 }}"}),
        step("yes", when="${{ tasks.ask.output == 1 }}"),
        step("no", when="${{ tasks.ask.output != 1 }}"),
        step("after-no", "no"),
        {"name": "join", "depends_on": ["yes", "after-no"]},
        step("end", "join", param={"got": "${{ [tasks.no.state, tasks.no.output | default('none')] }}"}),
        step("handler", "end", run_on="failure"),
    ]

    result = run(tasks)

    assert result.returncode == 0, result.stderr
    assert [name for name, state in states(result).items() if state == "Skipped"] == [
        "no",
        "after-no",
        "handler",
    ]
    assert (step.names, step.notes[-1]["got"]) == (["ask", "yes", "end"], "['Skipped', 'none']")


def test_a_clean_up_hides_no_failure_and_is_due_again_when_the_failed_task_runs_again(run, step):
    tasks = [
        step("work"),
        step("next", "work"),
        step("handler", "next", run_on="failure", param={"error": "${{ tasks.work.error }}"}),
        step("tidy", "next", "handler", run_on="always"),
    ]
    Path("fail-work").touch()
    failed = run(tasks)
    Path("fail-work").unlink()

    resumed = run(tasks, "--resume")

    assert (failed.returncode, list(states(failed).values())) == (
        1,
        ["Failed", "Skipped", "Succeeded", "Succeeded"],
    )
    assert "steps.py:10: ValueError: boom in work" in step.notes[1]["error"]
    assert (resumed.returncode, states(resumed)["handler"]) == (0, "Skipped")
    assert run(tasks, "--resume").returncode == 0
    assert step.names == ["work", "handler", "tidy", "work", "next", "tidy"]


def test_an_allowed_failure_stops_nothing_and_stands_on_a_retry(run, step):
    tasks = [step("optional", allow_failure=True), step("handler", "optional", run_on="failure")]
    tasks += [step("next", "optional", "handler")]
    for name in ("optional", "next"):
        Path(f"fail-{name}").touch()
    assert run(tasks).returncode == 1
    Path("fail-next").unlink()

    resumed = run(tasks, "--resume")

    assert (resumed.returncode, states(resumed)["optional"]) == (0, "Failed")
    assert step.names == ["optional", "handler", "next", "next"]


def test_expect_shows_the_values_and_a_retry_asks_again(run, slotwise):
    slotwise("sql", "--query", "CREATE TABLE t AS FROM range(3)", "--connection", "c.duckdb")
    audit = {"connection": "c.duckdb", "query": "SELECT count(*) AS n FROM t"}
    tasks = [{"name": "audit", "sql": audit, "expect": "${{ output[0].n == 0 }}"}]

    failed = run(tasks)
    slotwise("sql", "--query", "DELETE FROM t", "--connection", "c.duckdb")

    assert failed.returncode == 1 and "3 == 0 is false" in failed.stderr and '[{"n": 3}]' in failed.stderr
    assert run(tasks, "--resume").returncode == 0


def test_an_item_waits_for_its_retry_outside_its_slot(run, adf, factory):
    items = [{"name": "flaky", "fail": 1}, {"name": "other"}]

    result = run([{**adf("copy"), "for_each": items, "concurrency": 1, "retries": 1, "retry_delay": 2}])

    assert result.returncode == 0, result.stderr
    assert [job.name for job in factory.jobs] == ["flaky", "other", "flaky"]
    assert factory.jobs[2].start - factory.jobs[0].end >= 2


def test_each_attempt_has_its_own_time_limit(run, adf, step, factory):
    Path("hold-function").touch()
    limits = {"retries": 1, "try_timeout": 0.5, "retry_delay": 0.1}
    query = {
        "connection": "c.duckdb",
        "query": "SELECT count(*) FROM range(1000000000000) WHERE random() < 0",
    }

    result = run(
        [
            {**adf("remote", seconds=HELD), **limits},
            step("function", **limits),
            {"name": "q", "sql": query, **limits},
        ]
    )

    assert set(states(result).values()) == {"Failed"}
    assert result.stderr.lower().count("timed out after 0.5 s") >= 3
    assert [job.cancelled for job in factory.jobs] == [True, True] and most_at_once(factory.jobs) == 1


def test_max_active_tasks_counts_items_and_sequential_keeps_the_listed_order(run, adf, factory):
    items = [{"name": f"i{n}", "seconds": 0.3} for n in range(3)]
    ordered = {
        **adf("ordered"),
        "for_each": [{"name": "short"}, {"name": "long", "seconds": 0.3}],
        "sequential": True,
    }

    assert run([ordered]).returncode == 0
    assert (
        run(
            [ordered, {**adf("many"), "for_each": items}, adf("one", seconds=0.3)], max_active_tasks=2
        ).returncode
        == 0
    )

    assert most_at_once(factory.jobs) == 2
    assert [job.name for job in factory.jobs if job.name in ("short", "long")] == ["short", "long"] * 2


def test_from_and_only_run_part_of_a_finished_run_again(run, adf, factory, slotwise, unique):
    tasks = [adf("a"), adf("b", "a"), adf("c", "b")]
    assert "Run the whole pipeline first" in run(tasks, "--from", "b").stderr
    assert run(tasks).returncode == 0

    assert run(tasks, "--from", "b").returncode == 0
    assert run(tasks, "--only", "b").returncode == 0

    assert starts(factory) == {"a": 1, "b": 3, "c": 2}
    assert run(tasks, "--only", "bb").returncode == 2
    [listed] = json.loads(slotwise("runs", "--pipeline", unique, "--format", "json").stdout)
    rows = json.loads(slotwise("status", listed["id"], "--format", "json").stdout)
    assert [(row["task"], row["id"]) for row in rows if row["id"]] == [
        (job.name, job.id) for job in (factory.jobs[0], factory.jobs[-1], factory.jobs[-2])
    ]


def test_notify_tells_of_a_start_a_retry_and_a_success(run, step, unique):
    Path("fail-flaky").touch()
    with webhook() as (url, received):
        CustomWebhookNotificationBlock(
            name=unique, url=url, json_data={"subject": "{{subject}}", "text": "{{body}}"}
        ).save(unique)
        block = f"custom-webhook/{unique}"
        own = {"block": block, "on": "success", "message": "It gave ${{ output }}."}
        tasks = [step("flaky", retries=999, retry_delay=0.2, notify=own, param={"gives": "7"})]

        with meanwhile(lambda: wait_until(lambda: len(received) == 2) and Path("fail-flaky").unlink()):
            result = run(tasks, notify={"block": block, "on": ["start", "retry", "success"]})

    assert result.returncode == 0, result.stderr
    received = list(map(json.loads, received))
    assert [each["subject"].partition(":")[0].removeprefix(unique) for each in received] == [
        *(" Started", " Retrying", "/flaky Completed", " Completed")
    ]
    assert received[2]["text"].startswith("It gave 7.")


def test_another_pipeline_runs_for_the_same_date_and_a_retry_keeps_its_finished_tasks(run, step, unique):
    inner = [step("first", param={"gives": "${{ [parameters.n, run.date] }}"}), step("second", "first")]
    write(
        "inner.yaml",
        json.dumps({"name": f"{unique}-inner", "parameters": {"n": {"type": "int"}}, "tasks": inner}),
    )
    tasks = [
        {"name": "inner", "pipeline": {"file": "inner.yaml", "param": {"n": "7"}}},
        step("after", param={"got": "${{ tasks.inner.output.first }}"}),
    ]
    Path("fail-second").touch()
    assert "boom in second" in run(tasks, "--date", "2026-01-31", max_active_tasks=1).stderr
    Path("fail-second").unlink()

    resumed = run(tasks, "--resume")

    assert resumed.returncode == 0, resumed.stderr
    assert step.names == ["first", "second", "second", "after"]
    assert step.notes[-1]["got"] == "[7, datetime.date(2026, 1, 31)]"


def test_the_graph_is_drawn_for_a_terminal_and_in_mermaid(offline):
    needs = {"a": [], "b": ["a"], "c": ["a"], "d": ["b", "c"]}
    tasks = [{"name": name, "depends_on": each, "stocks": {}} for name, each in needs.items()]
    tasks[-1] |= {"run_on": "always", "when": '${{ "<b>" != "" }}'}
    write("p.yaml", json.dumps({"name": "p", "tasks": tasks}))

    assert offline("graph", "p.yaml").stdout.splitlines() == [
        *("●    a  stocks", "│", "├─●  b  stocks", "│ │", "● │  c  stocks", "│ │"),
        '●─╯  d  stocks, always, when "<b>" != ""',
    ]
    mermaid = offline("graph", "p.yaml", "--format", "mermaid").stdout
    assert "t0 --> t1" in mermaid and "t2 -. always .-> t3" in mermaid and "<b>" not in mermaid
