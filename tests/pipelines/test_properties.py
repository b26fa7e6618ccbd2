import json
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prefect.client.schemas.schedules import CronSchedule
from pydantic import TypeAdapter, ValidationError

from slotwise.pipelines.build.generate import generate
from slotwise.pipelines.build.modules import load_flow
from slotwise.pipelines.language.problems import BadFiles
from slotwise.pipelines.language.sources import load
from slotwise.pipelines.language.values import Cron
from slotwise.values.references import Scope
from tests.support.environment import ROOT

PIECES = [
    '"',
    "'",
    '"""',
    "\\",
    "\n",
    "\r",
    "${{",
    "}}",
    "{{ x }}",
    "{% x %}",
    "$",
    "$(A)",
    "“",
    "—",
    "${{ item }}",
]
texts = st.lists(
    st.sampled_from(PIECES) | st.text(st.characters(codec="utf-8", min_codepoint=1), max_size=6)
).map("".join)
names = st.from_regex(r"[a-zé0-9][a-zA-Z0-9_.-]{0,12}", fullmatch=True)
# Each of these means something in the generated module, in Python or in pydantic.
LIKELY_CLASHES = [
    "day",
    "flow",
    "pipeline",
    "str",
    "schema",
    "json",
    "copy",
    "args",
    "kwargs",
    "stock_etl",
    "cls",
    "fn",
]

# A template that hands back what the built-in one gives to the graph.
SPY = """{% extends "flow.py.jinja" %}
{% block imports %}
class TaskGraph:
    def __init__(self, plan, folder):
        self.seen = {task["name"]: {**task["options"], "items": task.get("for_each")} for task in plan["tasks"]}
    def run(self, parameters):
        return self.seen, parameters
{% endblock %}
"""


def as_typed(text):
    return text.replace("${{", "$${{")


@pytest.mark.filterwarnings("ignore:Field name")
@settings(max_examples=60)
@given(
    name=names,
    tasks=st.lists(names, min_size=4, max_size=4, unique=True),
    parameter=st.sampled_from(LIKELY_CLASHES),
    runner=st.sampled_from(["local", "kubernetes"]),
    text=texts,
    args=st.lists(texts, max_size=4),
)
def test_any_text_in_a_valid_pipeline_reaches_code_that_loads_and_keeps_it(
    name, tasks, parameter, runner, text, args
):
    typed, typed_args = as_typed(text), [as_typed(arg) for arg in args]
    bodies = [
        {"base": {"repository": "/r", "main_file": "a.py", "image": "a/b", "args": typed_args}},
        {"custom": {"image": "a/b", "env": {"A": typed}, "args": [f"${{{{ parameters.{parameter} }}}}"]}},
        {
            "adf": {"pipeline": f"p{typed}", "factory": "f", "param": {f"k{text}": typed}},
            "depends_on": tasks[:2],
        },
        {"stocks": {"tickers": [f"t{typed}"]}, "for_each": [typed]},
    ]
    document = {
        "name": name,
        "description": f"about {text}",
        "parameters": {parameter: {"default": text, "description": text}},
        "tasks": [{"name": task, **body} for task, body in zip(tasks, bodies, strict=True)],
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "platform.yaml").write_text(f"{{runner: {runner}, template: spy}}")
        Path(folder, "spy").write_text(SPY)
        Path(folder, "p.yaml").write_text(json.dumps(document, indent=1))
        (source,) = load([Path(folder)])
        flow = load_flow(source, generate(source, Path(folder)))

    seen, values = flow.fn(**flow.validate_parameters({parameter: text}))
    base, custom, adf, stocks = (Scope({"parameters": values}).fill(seen[task]) for task in tasks)
    assert (flow.name, flow.description) == (name, f"about {text}")
    assert flow.fn()[1] == values == {parameter: text}
    assert base.get("args", []) == args
    assert (custom["env"], custom["args"]) == ({"A": text}, [text])
    assert (adf["pipeline"], adf["param"]) == (f"p{text}", {f"k{text}": text})
    assert (stocks["tickers"], stocks["items"]) == ([f"t{text}"], [{"item": text}])


EXAMPLES = [file.read_text() for file in sorted((ROOT / "deployments/pipelines").glob("*.yaml"))]
WRONG = [
    "",
    "null",
    "[]",
    "{}",
    "[[]]",
    "[{a: b}]",
    "{a: [b]}",
    "x",
    "[null]",
    "{a: }",
    "-1",
    "*a",
    "&a",
    "? ",
    '"',
    "!x",
]


@settings(max_examples=400)
@given(example=st.sampled_from(EXAMPLES), data=st.data())
def test_a_damaged_file_gets_problems_or_code_and_never_a_crash(example, data):
    lines = example.splitlines()
    for _ in range(data.draw(st.integers(1, 3))):
        at = data.draw(st.integers(0, len(lines) - 1))
        head, wrong = lines[at].partition(":")[0], data.draw(st.sampled_from(WRONG))
        lines[at] = data.draw(
            st.sampled_from([f"{head}: {wrong}", "", lines[at][2:], wrong + lines[at], lines[at - 1]])
        )
        if data.draw(st.booleans()):
            while at + 1 < len(lines) and lines[at + 1].startswith(
                " " * (len(head) - len(head.lstrip(" -")) + 1)
            ):
                del lines[at + 1]
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "p.yaml")).write_text("\n".join(lines))
        try:
            compile(generate(*load([file]), Path(folder)), "generated", "exec")
        except BadFiles as bad:
            assert all(1 <= problem.line <= len(lines) + 1 and problem.remedy for problem in bad.problems)


FIELDS = [
    "*",
    "*/5",
    "1",
    "0",
    "7",
    "31",
    "1-5",
    "5-1",
    "1,2",
    "1/2",
    "1-5/2",
    "L",
    "5L",
    "LW",
    "1#2",
    "MON",
    "jan",
    "?",
    "mon-fri",
    "L,1",
    "1#2,3",
    "*/0",
    "*,1",
]


@pytest.mark.parametrize("position", range(5))
def test_a_cron_string_that_passes_the_check_is_one_that_prefect_takes(position):
    taken = 0
    for field in FIELDS:
        text = " ".join(field if index == position else "*" for index in range(5))
        checked = None
        with suppress(ValidationError):
            checked = TypeAdapter(Cron).validate_python(text)
        if checked:
            taken += CronSchedule(cron=checked).cron == text
    assert taken >= 7
