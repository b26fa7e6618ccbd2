"""Each way in which the manual writes one of Airflow's trigger rules runs its task just when Airflow would."""

import json
import re
from itertools import product
from pathlib import Path

import pytest

from tests.support.environment import ROOT

OK, FAILED, SKIPPED, BLOCKED = "Succeeded", "Failed", "Skipped", "UpstreamFailed"
# For each rule, the states that all dependencies must be among, and those that at least one must be among.
ANY = {OK, FAILED, SKIPPED, BLOCKED}
RULES = {
    "all_success": ({OK}, ANY),
    "none_failed_min_one_success": ({OK, SKIPPED}, {OK}),
    "none_failed": ({OK, SKIPPED}, ANY),
    "none_skipped": (ANY - {SKIPPED}, ANY),
    "all_done": (ANY, ANY),
    "all_done_min_one_success": (ANY - {SKIPPED}, {OK}),
    "all_failed": ({FAILED, BLOCKED}, ANY),
    "all_skipped": ({SKIPPED}, ANY),
    "one_failed": (ANY, {FAILED, BLOCKED}),
    "one_success": (ANY, {OK}),
    "one_done": (ANY, {OK, FAILED}),
}


def keys_in_the_manual(rule):
    [row] = re.findall(rf"^\| `{rule}` \|(.*)\|$", (ROOT / "docs/airflow.md").read_text(), re.M)
    cells = [cell.strip(" `").replace("STATES", "[tasks.a.state, tasks.b.state]") for cell in row.split("|")]
    return {key: cell for key, cell in zip(["run_on", "when"], cells, strict=True) if cell}


def task_that_ends_as(name, state):
    keys = {SKIPPED: {"when": "${{ false }}"}, BLOCKED: {"depends_on": ["broken"]}}
    return {"name": name, "shell": {"command": ["true"]}, **keys.get(state, {})}


@pytest.mark.parametrize("states", list(product(sorted(ANY), repeat=2)), ids="-".join)
def test_each_rule_runs_its_task_when_airflow_would(offline, states):
    ends = dict(zip("ab", states, strict=True))
    tasks = [task_that_ends_as(name, state) for name, state in {"broken": FAILED, **ends}.items()]
    tasks += [
        task_that_ends_as(rule, OK) | {"depends_on": ["a", "b"], **keys_in_the_manual(rule)} for rule in RULES
    ]
    given = {name: {"fail": True} for name, state in {"broken": FAILED, **ends}.items() if state == FAILED}
    calls = {
        rule: [{"command": ["true"]}] if {*states} <= every and {*states} & some else []
        for rule, (every, some) in RULES.items()
    }
    case = {"name": "rules", "given": given, "expect": {"tasks": ends, "calls": calls}}
    Path("p.yaml").write_text(json.dumps({"name": "p", "tasks": tasks}))
    Path("p.test.yaml").write_text(json.dumps({"cases": [case]}))

    result = offline("test", "p.test.yaml")

    assert result.returncode == 0, result.stdout + result.stderr
