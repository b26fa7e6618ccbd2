"""The `python` and `wait` tasks."""

import json
import signal
from pathlib import Path

import psutil
import pytest

from slotwise.testing import meanwhile
from tests.stocks.helpers import Site
from tests.support.pipelines import states, write
from tests.support.processes import forked, wait_until


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT], ids=["kill", "ctrl-c"])
def test_a_function_ends_with_its_flow_and_a_retry_calls_it_again(run, step, unique, number):
    tasks = [step("done"), step("held", "done")]
    write("p.yaml", json.dumps({"name": unique, "tasks": tasks}))
    Path("hold-held").touch()
    with (
        Path("log").open("w") as log,
        forked(["pipeline", "run", "p.yaml"], stdout=log, stderr=log) as process,
    ):
        wait_until(lambda: "held" in step.names)
        function = psutil.Process(step.notes[1]["pid"])
        process.send_signal(number)
        wait_until(lambda: not function.is_running() or function.status() == psutil.STATUS_ZOMBIE, seconds=30)
        process.wait()
    Path("hold-held").unlink()

    assert run(tasks, "--resume").returncode == 0
    assert step.names == ["done", "held", "held"]


def test_a_function_gets_its_item_imports_its_neighbours_and_may_return_a_frame(run, step):
    write("lib/helper.py", "def twice(n):\n    return 2 * int(n)")
    write(
        "lib/own.py",
        """
        import helper
        async def double(n):
            return helper.twice(n)
        def frame(numbers):
            import pandas
            return pandas.DataFrame({"n": numbers})
        def die():
            print("last words")
            raise SystemExit(3)
        """,
    )
    tasks = [
        {"name": "plain", "for_each": ["1", "2"], "python": {"function": "lib/own.py:double"}},
        {"name": "fields", "for_each": [{"n": "3"}], "python": {"function": "lib/own.py:double"}},
        {
            "name": "frame",
            "python": {
                "function": "lib/own.py:frame",
                "param": {"numbers": "${{ tasks.plain.output + tasks.fields.output }}"},
            },
        },
        step("sink", param={"got": "${{ tasks.frame.output }}"}),
        {"name": "die", "python": {"function": "lib/own.py:die"}},
    ]

    result = run(tasks)

    assert step.notes[0]["got"] == "[{'n': 2}, {'n': 4}, {'n': 6}]"
    assert "exited with code 3" in result.stderr and "last words" in result.stderr


def test_what_a_function_prints_just_before_it_ends_is_logged(run, slotwise, unique):
    write(
        "own.py",
        "import os, time\ndef end(n):\n    time.sleep(int(n) / 50)\n    print('last', n)\n    os._exit(0)",
    )

    run([{"name": "end", "for_each": list(range(10)), "python": {"function": "own.py:end"}}])

    [listed] = json.loads(slotwise("runs", "--pipeline", unique, "--format", "json").stdout)
    wait_until(lambda: slotwise("logs", listed["id"]).stdout.count(": last ") == 10, seconds=30)


def test_each_wait_ends_when_its_condition_holds_and_hands_on_what_it_found(run, step, slotwise, caplog):
    slotwise("sql", "--query", "CREATE TABLE t (n int)", "--connection", "c.duckdb")
    with Site() as site:
        site.replies["/ready"] = [(404, {}, b"")]
        waits = {
            "row": {"query": "FROM t WHERE n = :n", "connection": "c.duckdb", "param": {"n": "${{ 7 }}"}},
            "file": {"file": "in/${{ run.date }}-*.csv", "unchanged_for": 0.1},
            "url": {"url": f"{site.url}/ready?key=hush"},
            "time": {"time": "06:30"},
        }
        site.replies["/ready?key=hush"] = [(404, {}, b""), b'{"rows": 3}']
        found = {f"the_{name}": f"${{{{ tasks.{name}.output }}}}" for name in waits}
        fill = {"connection": "c.duckdb", "query": "INSERT INTO t VALUES (7)"}
        tasks = [{"name": name, "wait": each} for name, each in waits.items()]
        tasks += [{"name": "fill", "depends_on": ["file"], "sql": fill}, step("sink", param=found)]

        def deliver():
            wait_until(lambda: "gives no row" in caplog.text and "There is no file" in caplog.text)
            write("in/2026-01-31-a.csv", "")

        with meanwhile(deliver):
            result = run(tasks, "--date", "2026-01-31", max_active_tasks=1)

    assert result.returncode == 0, result.stderr
    [got] = step.notes
    assert (got["the_row"], got["the_url"]) == ("[{'n': 7}]", "{'rows': 3}")
    assert "in/2026-01-31-a.csv" in got["the_file"] and "2026, 1, 31, 6, 30" in got["the_time"]
    assert "hush" not in caplog.text


def test_a_wait_for_another_pipeline_goes_by_its_date_and_task(run, step, unique):
    other = f"{unique}-other"
    Path("fail-late").touch()
    run([step("early"), step("late", "early")], "--date", "2026-01-30", name=other, schedule="0 22 * * *")

    def wait(name, **keys):
        return {"name": name, "wait": {"pipeline": other, "timeout": 2, **keys}}

    tasks = [
        wait("task", task="early", offset="-1d"),
        wait("whole", offset="-1d"),
        wait("today", task="early"),
    ]
    result = run(tasks, "--date", "2026-01-31", schedule="0 2 * * *")

    assert states(result) == {"task": "Succeeded", "whole": "Failed", "today": "Failed"}
    assert (
        f"Timed out after 2.0 s. {other} has not succeeded for 2026-01-30: its run is Failed" in result.stderr
    )


def test_status_and_logs_show_each_item_of_a_python_task(run, slotwise, unique):
    write("own.py", "def say(n):\n    print(f'item {n} speaks')\n    assert n != 'b', 'b is bad'")
    task = {"for_each": [{"n": "a"}, {"n": "b"}], "python": {"function": "own.py:say"}}
    run([{"name": "one", **task}, {"name": "two", **task}])
    [listed] = json.loads(slotwise("runs", "--pipeline", unique, "--format", "json").stdout)

    rows = json.loads(slotwise("status", listed["id"], "--format", "json").stdout)

    own = [row for row in rows if row["task"] == "one"]
    assert [(row["item"], row["state"]) for row in own] == [
        (None, "Failed"),
        ("n=a", "Succeeded"),
        ("n=b", "Failed"),
    ]
    assert "b is bad" in own[2]["error"]
    # The server learns of task runs through events, a moment after they have ended.
    wait_until(lambda: slotwise("logs", listed["id"], "one").stdout.count("speaks") == 2, seconds=30)


def test_a_tasks_encoding_holds_for_the_files_that_it_reads(run):
    Path("items.csv").write_text("city\nZürich\n", "cp1252")
    Path("q.sql").write_text("SELECT 'Besançon' || :city AS both", "cp1252")
    Path("A.csv").write_text("Datum;Eröffnung\n1710428400;1,5\n", "cp1252")
    write("own.py", "def note(city):\n    assert city == 'Zürich'")
    sql = {"file": "q.sql", "connection": "a.duckdb", "output": "both.csv"}
    tasks = [
        {"name": "sql", "sql": sql},
        {"name": "python", "python": {"function": "own.py:note"}},
        {"name": "stocks", "stocks": {"source": "A.csv", "timezone": "Asia/Tokyo"}},
    ]

    result = run([{**task, "for_each": "items.csv", "encoding": "cp1252"} for task in tasks])

    assert result.returncode == 0, result.stderr
    assert Path("both.csv").read_text("utf-8").split() == ["both", "BesançonZürich"]
