"""What programs and pipelines are given, and what `check` says before they are."""

import pytest

from slotwise import SlotwiseError
from slotwise.pipelines.language.parameters import Parameter, values_for
from slotwise.pipelines.language.problems import BadFiles
from slotwise.pipelines.language.sources import load
from slotwise.services.azure.pipeline_adapter import PipelineAdapter
from slotwise.services.containers.program import Program
from slotwise.services.databricks.adapter import DatabricksAdapter
from slotwise.services.fabric.adapter import FabricAdapter
from tests.support.pipelines import write

SETTINGS = ["PATH", "LD_PRELOAD", "PYTHONPATH", "HOME", "BASH_ENV", "GIT_SSH_COMMAND", "PIP_INDEX_URL", "TZ"]
SETTINGS += ["https_proxy", "NODE_OPTIONS", "SLOTWISE_OUTPUT", "PREFECT_API_URL", "REQUESTS_CA_BUNDLE"]


def test_data_sets_no_variable_that_changes_how_the_program_is_run():
    ordinary = dict.fromkeys(["path", "FILE_PATH", "TABLE", "REGION", "NODE_ID"], "data")
    program = Program(args=["${{ item.PATH }}"], env={"TZ": "UTC"})

    run = program.for_run({}, ordinary | dict.fromkeys(SETTINGS, "data"), None)

    assert (run["args"], run["env"]) == (["data"], {**ordinary, "TZ": "UTC"})


def test_a_null_field_is_no_variable_and_no_argument():
    item = {"name": "a", "mark": None}

    assert Program().for_run({}, item, None)["env"] == {"name": "a"}
    for program in (Program(args=["${{ item.mark }}"]), Program(env={"SINCE": "${{ item.mark }}"})):
        with pytest.raises(SlotwiseError, match="is null"):
            program.for_run({}, item, None)


@pytest.mark.parametrize("adapter", [PipelineAdapter, DatabricksAdapter, FabricAdapter])
def test_a_service_is_sent_no_null_parameter(adapter):
    with pytest.raises(SlotwiseError, match=r"the parameter since is null.\n.*default"):
        object.__new__(adapter).prepare({"since": None})


def test_a_pipeline_is_given_no_null_parameter():
    with pytest.raises(SlotwiseError, match="since: it is null"):
        values_for({"since": Parameter()}, {"since": None})


@pytest.fixture
def checked(tmp_path):
    def problems(options, items="[{n: 5, m: 10, full: FALSE}]", parameters="{n: 5}"):
        write(tmp_path / "platform.yaml", "vars: {nothing: null}")
        write(tmp_path / "items.csv", "n,m\n5,10\n")
        write(tmp_path / "items.json", '[{"n": 5}]')
        text = f"""
            name: p
            parameters: {parameters}
            tasks:
              - name: t
                for_each: {items}
                base: {{repository: "https://git.example/r.git", main_file: m.py,
                  {options}}}
            """
        try:
            load([write(tmp_path / "p.yaml", text)])
        except BadFiles as error:
            return [f"{each.line}: {each.what}" for each in error.problems]
        return []

    return problems


@pytest.mark.parametrize(
    ("expression", "given", "said"),
    [
        ("item.n * 2", {}, "* needs numbers, and has item.n, which is text"),
        ("item.n * 2", {"items": "items.csv"}, "item.n, which is text"),
        ("item.n < item.m", {}, "by letter"),
        ("parameters.n > 3", {}, "compares 3 with parameters.n"),
        ("'a' + item.n", {}, "+ needs numbers"),
        ("parameters.n or 'x'", {}, "needs true or false"),
        ("item.n | center", {}, "no filter named 'center'"),
        ("item.n.ljust(3)", {}, "no method named 'ljust'"),
        ("vars.nothing", {}, "is null"),
    ],
)
def test_check_names_the_line_of_what_a_run_would_refuse(checked, expression, given, said):
    [problem] = checked(f'args: ["${{{{ {expression} }}}}"]', **given)

    assert problem.startswith("7: ") and said in problem


@pytest.mark.parametrize(
    ("expression", "given"),
    [
        ("'overwrite' if item.full else 'append'", {}),
        ("item.n | int * 2", {}),
        ("item.n * 2", {"items": "items.json"}),
        ("parameters.n * 2", {"parameters": "{n: {type: int, default: 5}}"}),
        ("not parameters.n", {"parameters": "{n: }"}),
        ("item.upper()", {"items": "[a, b]"}),
        ("vars.nothing | default('x')", {}),
        ("item.PATH ~ parameters.no_proxy", {"items": "[{PATH: a}]", "parameters": "{no_proxy: a}"}),
    ],
)
def test_check_accepts_what_a_run_would(checked, expression, given):
    assert checked(f'args: ["${{{{ {expression} }}}}"]', **given) == []


def test_check_names_what_can_only_have_been_meant_as_a_reserved_variable(checked):
    assert [each[:33] for each in checked("args: []", "[{PATH: a}]", "{no_proxy: a}")] == [
        "2: parameters.no_proxy does not b",
        "5: item.PATH does not become a va",
    ]


def test_check_refuses_data_that_would_choose_the_code(checked):
    [problem] = checked('env: {PYTHONPATH: "${{ item.n }}"}', '"${{ parameters.n | from_json }}"')

    assert problem.startswith("7: a run's data cannot set PYTHONPATH")
