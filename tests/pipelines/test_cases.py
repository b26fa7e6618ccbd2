"""`slotwise pipeline test`."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.support.environment import ROOT
from tests.support.pipelines import problems, write

PIPELINE = """
name: nightly
notify: {block: slack-webhook/alerts, on: [failure, retry]}
parameters: {mode: new}
tasks:
  - name: tables
    sql: {connection: control.duckdb, query: "select unnest(['orders', 'customers']) as name"}
  - name: copy
    for_each: ${{ tasks.tables.output }}
    retries: 2
    retry_delay: 1h
    try_timeout: 3h
    adf: {pipeline: copy, factory: prod, param: {table: "${{ item.name }}", day: "${{ run.date }}"}}
  - name: report
    depends_on: [copy]
    when: ${{ parameters.mode == 'new' }}
    python: {function: "steps.py:count", param: {tables: "${{ tasks.tables.output }}"}}
"""
CASE = """
cases:
  - name: one table fails
    date: 2026-01-31
    given:
      tables: {output: [{name: orders}, {name: customers}]}
      copy: {fail: [{name: customers}]}
    expect:
      state: Failed
      tasks: {copy: Failed, report: UpstreamFailed}
      calls:
        copy: [{table: customers, day: 2026-01-31}, {table: orders, day: 2026-01-31}]
      alerts: [retry, retry, {on: failure, says: customers}]
"""


@pytest.fixture
def test(offline):
    write("nightly.yaml", PIPELINE)
    write("steps.py", "def count(tables):\n    return len(tables)")

    def command(text, *flags):
        write("nightly.test.yaml", text)
        return offline("test", *flags)

    return command


def test_a_case_passes_without_prefect_and_is_no_pipeline_to_the_other_commands(test, offline):
    assert test(CASE).returncode == 0
    assert offline("check", ".", "nightly.test.yaml").stdout == "1 pipeline checked: no problems.\n"
    code = "import sys, slotwise.cli; sys.exit(slotwise.cli.main(['pipeline', 'test']) or 'prefect' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("old", "new", "line", "says"),
    [
        (
            "state: Failed",
            "state: completed",
            8,
            "the run ended as Failed, and not as Succeeded | copy Failed",
        ),
        (
            "report: UpstreamFailed",
            "report: Skipped",
            9,
            "report ended as UpstreamFailed, and not as Skipped",
        ),
        ("{table: orders, day: 2026-01-31}", "{table: orders}", 11, '- expected: {"table": "orders"}'),
        ("retry, retry,", "retry,", 12, "+ sent:     retry of nightly"),
        (
            "tasks: {copy:",
            "tasks: {cpy:",
            9,
            "no task 'cpy', or none that this case comes to | Did you mean 'copy'?",
        ),
        ("[{name: customers}]}", "[customers, custmers]}", 6, 'copy ran no item "custmers" to fail'),
        ("date: 2026-01-31", "parameters: {mod: x}", 2, "no parameter 'mod'"),
        ("expect:", "expected:", 7, "unknown key 'expected'"),
    ],
)
def test_a_miss_names_its_line(test, old, new, line, says):
    [(file, found, what)] = problems(test(CASE.replace(old, new)))

    assert (file, found) == ("nightly.test.yaml", line) and says in what


def test_timeouts_cost_no_time_and_only_what_is_said_to_be_real_runs(test):
    real = {"tables": {"real": True}, "report": {"real": True}}
    cases = [
        {"name": "real", "given": real, "expect": {"outputs": {"report": 2}}},
        {
            "name": "slow",
            "given": {**real, "copy": {"duration": "4h"}},
            "expect": {"tasks": {"copy": "Failed"}},
        },
        {"name": "old", "given": real, "parameters": {"mode": "old"}, "expect": {"calls": {"report": []}}},
        {"name": "<no list>"},
    ]

    result = test(json.dumps({"cases": cases}), "--format", "junit")

    found = {
        each.get("name"): each.findtext("failure") for each in ElementTree.XML(result.stdout).iter("testcase")
    }
    assert "for_each needs a list" in found.pop("<no list>")
    assert (result.returncode, found) == (1, dict.fromkeys(["real", "slow", "old"]))


def test_the_starter_and_every_example_have_tests_that_pass(offline):
    offline("new", "first")
    folders = [".", ROOT / "deployments/pipelines", *ROOT.glob("docs/example-*")]

    result = offline("test", *folders, "--format", "json")

    assert result.returncode == 0, result.stderr
    tested = {row["file"].rpartition("/")[2] for row in json.loads(result.stdout)}
    examples = [
        file for folder in folders[1:] for file in folder.glob("*.yaml") if "\ntasks:" in file.read_text()
    ]
    assert tested == {
        "first.test.yaml",
        *(f"{file.stem}.test.yaml" for file in examples if "test" not in file.stem),
    }
    assert "cases" in json.loads(offline("schema", "--test").stdout)["properties"]


def test_the_calls_of_a_script_are_its_variables(offline):
    write(
        "p.yaml",
        """
        name: p
        tasks:
          - name: export
            for_each: [{table: a}, {table: b}]
            shell: {script: 'echo "$table"', env: {DAY: "${{ run.date }}"}}
        """,
    )
    calls = "[{env: {table: a, DAY: 2026-01-31}}, {env: {table: b, DAY: 2026-01-31}}]"
    write("p.test.yaml", f"cases: [{{name: c, date: 2026-01-31, expect: {{calls: {{export: {calls}}}}}}}]")

    result = offline("test")

    assert result.returncode == 0, result.stdout + result.stderr
