"""Outputs: what each kind of task hands on, and that a retry sees the same."""

import json
import shutil
from pathlib import Path

import duckdb
import pytest
from prefect.settings import get_current_settings

from slotwise.flows.adf_pipeline import adf_pipeline
from slotwise.flows.sql_script import sql_script
from slotwise.state.ledger import outputs
from tests.support.environment import ROOT
from tests.support.git import commit
from tests.support.pipelines import states, write


def sql(name, query, **keys):
    return {"name": name, "sql": {"connection": "c.duckdb", "query": query}, **keys}


def test_the_shipped_example_runs_as_written_by_hand_and_as_a_backfill(slotwise, factory, unique):
    shutil.copytree(ROOT / "docs/example-pipeline", ".", dirs_exist_ok=True)
    write("platform.yaml", "defaults: {poll: 0.1}")
    factory.pipelines["copy_table"] = dict.fromkeys(["table", "since", "day"], "String")
    text = Path("nightly.yaml").read_text()
    write("nightly.yaml", text.replace("name: nightly", f"name: {unique}").replace("prod", unique))
    slotwise("sql", "control.sql", "--connection", "control.duckdb")

    result = slotwise("pipeline", "run", "nightly.yaml", "--date", "2026-01-31", "--format", "json")
    filled = slotwise("pipeline", "backfill", "nightly.yaml", "--from", "2026-01-30", "--to", "2026-01-31")

    assert set(states(result).values()) == {"Succeeded"}, result.stderr
    assert filled.returncode == 0, filled.stderr
    assert sorted(tuple(job.parameters.values()) for job in factory.jobs) == [
        ("customers", "2026-01-29T08:00:00", "2026-01-30"),
        ("customers", "2026-01-29T08:00:00", "2026-01-31"),
        ("orders", "2026-01-30T23:10:00", "2026-01-30"),
        ("orders", "2026-01-30T23:10:00", "2026-01-31"),
    ]


def test_a_retry_elsewhere_sees_the_same_items_and_values_though_the_table_has_changed(run, step):
    with duckdb.connect("c.duckdb") as database:
        database.sql(
            """CREATE TABLE t AS SELECT 'n' || i AS name, DATE '2026-01-31' AS day, 1.10::DECIMAL(9, 2) AS price,
            170141183460469231731687303715884105::HUGEINT AS big, '${{ run.id }}' AS text FROM range(100000) AS r(i)"""
        )
    each = step("each", for_each="${{ tasks.rows.output[:2] }}", sequential=True)
    each["python"]["param"] = {
        "name": "${{ item.name }}",
        "row": "${{ item }}",
        "gives": "${{ item.price * 2 }}",
    }
    last = step("last", param={"all": "${{ tasks.each.output }}", "n": "${{ tasks.rows.output | length }}"})
    tasks = [sql("rows", "FROM t"), each, last]
    Path("fail-n1").touch()
    assert states(run(tasks)) == {"rows": "Succeeded", "each": "Failed", "last": "Skipped"}
    for lost in ("fail-n1", "c.duckdb"):
        Path(lost).unlink()
    shutil.rmtree(get_current_settings().home / "slotwise/sql-results")

    resumed = run(tasks, "--resume")

    assert resumed.returncode == 0, resumed.stderr
    assert step.names == ["n0", "n1", "n1", "last"]
    assert step.notes[1]["row"] == step.notes[2]["row"]
    for text in (
        "datetime.date(2026, 1, 31)",
        "Decimal('1.10')",
        "170141183460469231731687303715884105",
        "${{ run.id }}",
    ):
        assert text in step.notes[2]["row"]
    assert (step.notes[3]["all"], step.notes[3]["n"]) == ("[Decimal('2.20'), Decimal('2.20')]", "100000")


def test_an_output_past_the_limit_is_an_error_only_where_it_is_read(run, step, monkeypatch):
    monkeypatch.setattr(outputs, "MOST_ROWS", 10)
    reader = step("reader", param={"n": "${{ tasks.read.output }}"})

    result = run([sql("read", "FROM range(11)"), sql("unread", "FROM range(11)"), reader])

    assert states(result) == {"read": "Failed", "unread": "Succeeded", "reader": "Skipped"}
    assert "larger than the limit of 10 rows" in result.stderr


def test_a_missing_field_is_an_error_with_the_file_and_line(slotwise, step, unique):
    write(
        "p.yaml",
        f"""
        name: {unique}
        tasks:
          - {{name: rows, sql: {{connection: c.duckdb, query: select 1 as n}}}}
          - name: use
            for_each: ${{{{ tasks.rows.output }}}}
            python:
              function: steps.py:note
              param: {{name: "table ${{{{ item.m }}}}"}}
        """,
    )

    result = slotwise("pipeline", "run", "p.yaml")

    assert "use: p.yaml:8: ${{ item.m }}: there is no field 'm'. The fields are: n (item 1)." in result.stderr
    assert step.names == []


def test_data_stays_data_in_sql_and_in_a_programs_arguments(run, step, tmp_path):
    name = "x\\'; DROP TABLE keep; -- ${{ run }} $(id)"
    program = "import json, os, sys; json.dump(sys.argv[1:], open(os.environ['SLOTWISE_OUTPUT'], 'w'))"
    repository = commit(tmp_path / "code", {"run.py": program})
    given = "${{ tasks.source.output }}"
    write(
        "make.sql",
        "CREATE TABLE keep (n int); CREATE TABLE IDENTIFIER(:t) AS SELECT :t AS v; FROM IDENTIFIER(:t)",
    )
    tasks = [
        step("source", param={"gives": name.replace("${{", "$${{")}),
        {"name": "make", "sql": {"connection": "c.duckdb", "file": "make.sql", "param": {"t": given}}},
        {"name": "echo", "base": {"repository": repository, "main_file": "run.py", "args": [given]}},
        step("sink", param={"got": "${{ [tasks.make.output[0].v] + tasks.echo.output }}"}),
    ]

    result = run(tasks)

    assert result.returncode == 0, result.stderr
    assert step.notes[-1]["got"] == repr([name, name])
    with duckdb.connect("c.duckdb") as database:
        assert database.sql("SHOW TABLES").fetchall() == [("keep",), (name,)]


def test_an_adf_runs_return_value_and_activities_reach_tasks_and_python_callers(
    run, step, adf, factory, unique
):
    lookup = {"count": 1, "value": [{"table": "a"}]}
    factory.activity_rows = lambda job: [
        {"activityName": "List", "activityType": "Lookup", "status": "Succeeded", "output": lookup},
        {
            "activityName": "Return",
            "activityType": "SetVariable",
            "output": {"name": "pipelineReturnValue", "value": {"of": job.name}},
        },
    ]
    reads = {"one": "${{ tasks.one.activities.List.value }}", "many": "${{ tasks.many.output }}"}
    many = {**adf("many"), "for_each": [{"name": "slow", "seconds": 0.5}, {"name": "quick"}]}

    result = run([adf("one"), many, adf("unread"), step("sink", param=reads)])

    assert result.returncode == 0, result.stderr
    assert step.notes[0]["one"] == "[{'table': 'a'}]"
    assert step.notes[0]["many"] == "[{'of': 'slow'}, {'of': 'quick'}]"
    assert factory.calls["activities"] == 3
    [called] = adf_pipeline("marked", unique, param={"name": "x"}, poll=0.1)
    assert (called.output, called.activities["List"]) == ({"of": "x"}, lookup)


def test_a_python_caller_gets_each_items_rows(slotwise):
    result = sql_script(query="SELECT :n AS n", connection="c.duckdb", items=[{"n": 1}, {"n": 2}])

    assert [each.output for each in result.runs] == [[{"n": 1}], [{"n": 2}]]


def test_typed_parameters_and_the_platforms_variables(run, step, factory, unique):
    variables = {"factory": unique, "slots": 2, "full": False}
    write("platform.yaml", json.dumps({"vars": variables, "defaults": {"poll": 0.1}}))
    parameters = {
        "n": {"type": "integer", "default": 1},
        "day": {"type": "date", "default": "2026-01-31"},
        "mode": {"choices": ["a", "b"], "default": "a"},
        "names": {"type": "list", "default": ["x"]},
    }
    copy = {"pipeline": "marked", "factory": "${{ vars.factory }}", "param": {"name": "${{ item }}"}}
    tasks = [
        {
            "name": "copy",
            "for_each": "${{ parameters.names }}",
            "concurrency": "${{ vars.slots }}",
            "adf": copy,
        },
        step("show", param={"all": "${{ [parameters.n + 1, parameters.day, vars.full] }}"}),
    ]

    result = run(tasks, "--param", "n=41", 'names=["y"]', parameters=parameters)

    assert result.returncode == 0, result.stderr
    assert (step.notes[0]["all"], factory.jobs[0].name) == ("[42, datetime.date(2026, 1, 31), False]", "y")
    for wrong, said in [
        ("n=1.5", "a whole number"),
        ("mode=c", "one of: a, b"),
        ("day=31/01/2026", "2026-01-31"),
    ]:
        refused = run(tasks, "--param", wrong, parameters=parameters)
        assert (refused.returncode, said in refused.stderr) == (2, True)


@pytest.mark.parametrize(
    ("gives", "said"), [('"[1]"', "from_json"), ("dict(count=1, value=[1])", "count, value")]
)
def test_items_that_are_no_list_get_a_hint(run, step, gives, said):
    result = run(
        [step("a", param={"gives": f"${{{{ {gives} }}}}"}), step("b", for_each="${{ tasks.a.output }}")]
    )

    assert "for_each needs a list" in result.stderr and said in result.stderr
