"""A one-off run's spec arrives as the Jobs API takes it."""

import json
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slotwise.common.errors import SlotwiseError
from slotwise.services.databricks.submit_spec import load_spec, with_parameters

TEXTS = ["010", "1.10", "NO", "12:30", "2026-01-31", "2026-01-31T08:00:00Z", "1e3", "0x1F", "1_000", "True"]
TEXTS += ["null", "~", "", ".inf", "+1", "=", "2026-13-45", "123456789012345678901234567890.10"]


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    def load(text, name="spec.yaml"):
        file = tmp_path_factory.getbasetemp() / name
        file.write_text(text)
        return load_spec(str(file))

    return load


def notebook(*lines):
    head = "tasks:\n  - task_key: a\n    notebook_task:\n      base_parameters:\n"
    return head + "".join(f"        {line}\n" for line in lines)


def base_parameters(spec):
    return spec["tasks"][0]["notebook_task"]["base_parameters"]


def test_text_stays_as_typed(load):
    spec = load(notebook(*(f"p{n}: {text}" for n, text in enumerate(TEXTS)), "007: key"))

    assert base_parameters(spec) == {**{f"p{n}": text for n, text in enumerate(TEXTS)}, "007": "key"}


@given(st.from_regex(r"[-+]?[0-9][0-9_.eExo:TZ-]{0,12}[0-9]", fullmatch=True))
def test_whatever_looks_like_a_number_or_a_time_stays_as_typed(load, text):
    assert base_parameters(load(notebook(f"p: {text}"))) == {"p": text}


def test_numbers_and_flags_are_typed_where_the_api_has_them(load):
    spec = load("""
        run_name: 2026
        timeout_seconds: "3600"
        tasks:
          - &first
            task_key: 01
            retry_on_timeout: yes
            description:
            spark_python_task: {python_file: a.py, parameters: [--n, 010, true]}
            new_cluster:
              spark_version: 14.10
              num_workers: 08
              spark_conf: {spark.speculation: true, spark.sql.shuffle.partitions: 8}
              azure_attributes: {spot_bid_max_price: -1}
            newer_than_the_sdk: [true, 3, 0.5, null, "3", 010, 1.10, 2026-01-31]
          - {<<: *first, task_key: 02}
    """)

    task = {
        "task_key": "01",
        "retry_on_timeout": True,
        "description": None,
        "spark_python_task": {"python_file": "a.py", "parameters": ["--n", "010", "true"]},
        "new_cluster": {
            "spark_version": "14.10",
            "num_workers": 8,
            "spark_conf": {"spark.speculation": "true", "spark.sql.shuffle.partitions": "8"},
            "azure_attributes": {"spot_bid_max_price": -1.0},
        },
        "newer_than_the_sdk": [True, 3, 0.5, None, "3", "010", "1.10", "2026-01-31"],
    }
    expected = {"run_name": "2026", "timeout_seconds": 3600, "tasks": [task, {**task, "task_key": "02"}]}
    assert json.dumps(spec, sort_keys=True) == json.dumps(expected, sort_keys=True)


def test_json_and_a_mapping_are_typed_in_the_same_way(load):
    text = '{"tasks": [{"task_key": "a", "notebook_task": {"base_parameters": {"v": 1.10, "b": true}}}], "x": 1.10}'
    given = {
        "tasks": [{"task_key": "a", "notebook_task": {"base_parameters": {"n": 5, "d": date(2026, 1, 31)}}}]
    }

    spec = load(text, "spec.json")

    assert (base_parameters(spec), spec["x"]) == ({"v": "1.10", "b": "true"}, 1.1)
    assert base_parameters(load_spec(given)) == {"n": "5", "d": "2026-01-31"}


def test_a_parameter_becomes_a_number_where_the_api_has_one(load):
    spec = load("timeout_seconds: '{{job.parameters.limit}}'\ntasks: [{task_key: a}]")

    assert with_parameters(spec, {"limit": "60"})["timeout_seconds"] == 60
    with pytest.raises(SlotwiseError, match="timeout_seconds must be a whole number, not 'soon'"):
        with_parameters(spec, {"limit": "soon"})


def test_the_task_inside_a_for_each_gets_the_parameters(load):
    spec = load(
        "tasks: [{task_key: a, for_each_task: {task: {task_key: b, notebook_task: {base_parameters: }}}}]"
    )

    [task] = with_parameters(spec, {"day": "1"})["tasks"]

    assert task["for_each_task"]["task"]["notebook_task"] == {"base_parameters": {"day": "1"}}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("spec.yaml", "tasks:\n  - task_key: a\n   bad: 1\n", "spec.yaml:3: this is not valid YAML"),
        ("spec.yaml", "name: x\n", "needs a list `tasks`"),
        ("spec.yaml", "", "needs a list `tasks`"),
        ("spec.yaml", "tasks: &t [{task_key: a, again: *t}]\n", "too large"),
        (
            "spec.yaml",
            "tasks:\n  - task_key: a\n    timeout_seconds: 1h\n",
            "spec.yaml:3: tasks.0.timeout_seconds must",
        ),
        (
            "spec.yaml",
            "tasks:\n  - task_key: a\n    notebook_task: /n\n",
            "spec.yaml:3: .* must be a mapping",
        ),
        ("spec.yaml", notebook("a: 1", "day: {{job.parameters.day}}"), r"(?s)spec.yaml:6: .* in quotes"),
        ("spec.yaml", notebook("days: [1, 2]"), "spec.yaml:5: .* must be text"),
        (
            "spec.json",
            '{\n\t"tasks": [{"task_key": "a",\n\t"retry_on_timeout": 2}]}',
            "spec.json:3: .* true or false",
        ),
    ],
)
def test_a_bad_spec_is_refused_with_its_line_and_cause(load, name, text, message):
    with pytest.raises(SlotwiseError, match=message):
        load(text, name)
