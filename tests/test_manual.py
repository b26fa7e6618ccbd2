"""The manual's commands parse, its Python runs, and its links lead somewhere."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

from slotwise.cli import build_app
from tests.support.adf import Factory
from tests.support.databricks import Workspace
from tests.support.environment import ROOT

app = build_app()
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, *languages):
    return re.findall(rf"^```(?:{'|'.join(languages)})\n(.*?)^```", page.read_text(), re.M | re.S)


def commands():
    for page in PAGES:
        for block in blocks(page, "sh", "console"):
            lines = re.findall(r"^(?:\$ )?slotwise (.*)", block.replace("\\\n", " "), re.M)
            yield from (
                pytest.param(line.partition(" > ")[0], id=f"{page.name}: {line[:40]}") for line in lines
            )


def leaves(command, path=()):
    names = [name for name in command if not name.startswith("-")]
    return [leaf for name in names for leaf in leaves(command[name], (*path, name))] or [path]


@pytest.mark.parametrize("line", list(commands()))
def test_a_command_in_the_manual_is_one_that_slotwise_takes(line):
    command, _, _ = app.parse_args(shlex.split(line, comments=True), exit_on_error=False, print_error=False)

    assert command.__module__.startswith("slotwise.")


@pytest.mark.parametrize("path", leaves(app), ids=" ".join)
def test_each_commands_help_has_an_example_that_it_takes(path):
    command = app
    for name in path:
        command = command[name]
    [example, *_] = re.findall(r"slotwise ([^`\n]+)", command.default_command.__doc__.partition("Example")[2])

    parsed, _, _ = app.parse_args(
        shlex.split(example.partition(" > ")[0]), exit_on_error=False, print_error=False
    )

    assert parsed is command.default_command


@pytest.mark.parametrize(
    "code",
    [
        pytest.param(code, id=f"{page.name} {n}")
        for page in PAGES
        for n, code in enumerate(blocks(page, "python"))
    ],
)
def test_the_manuals_python_runs(code, server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("prices").mkdir()
    for name in ("prices/AAPL.csv", "prices/CVX.csv", "SAP.csv"):
        Path(name).write_text("date,open,volume\n13/01/2024,1.5,7\n")
    Path("example.py").write_text(code)
    with Factory() as factory, Workspace() as workspace:
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", factory.env["REQUESTS_CA_BUNDLE"])
        factory.pipelines["copy_table"] = {"table": "String", "slotwise_key": "String"}
        declared = [{"name": name, "default": ""} for name in ("day", "region")]
        workspace.definitions[1] = {
            "name": "nightly-model",
            "max_concurrent_runs": 10,
            "parameters": declared,
        }
        factory.save_block("prod")
        workspace.save_block("prod")

        runpy.run_path("example.py", run_name="__main__")

        assert bool(factory.jobs) == ("adf_pipeline(" in code)
        assert bool(workspace.jobs) == ("databricks_job(" in code)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], (
                target
            )
