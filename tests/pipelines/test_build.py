import inspect
import shutil
from pathlib import Path
from pkgutil import resolve_name

import pytest

from slotwise import registry
from slotwise.engine.options import OF_THE_COMMAND
from slotwise.pipelines.build.plan import tasks_of
from slotwise.pipelines.language.kinds import kinds
from slotwise.pipelines.language.sources import load
from slotwise.services.containers.options import POD_DEFAULTS
from tests.support.environment import ROOT
from tests.support.pipelines import write

SIMPLE = "name: {}\ntasks: [{{name: load, stocks: }}]\n"


def parameters(flow):
    return inspect.signature(resolve_name(flow).fn).parameters


@pytest.mark.parametrize("kind", [name for name, each in registry.built_in().items() if each.flow])
def test_a_kinds_options_are_those_of_its_flow(kind):
    model, taken = kinds()[kind], parameters(registry.find(kind).flow)

    assert set(model.model_fields) == set(taken) - {*OF_THE_COMMAND, "format"}
    needed = {name for name, each in taken.items() if each.default is each.empty}
    assert {name for name, field in model.model_fields.items() if field.is_required()} >= needed


def test_the_platforms_defaults_for_pods_are_options_of_the_flow():
    assert set(POD_DEFAULTS) <= set(parameters("slotwise.flows.kubernetes_job:kubernetes_job"))


def test_the_examples_cover_every_kind_and_their_modules_are_the_same_bytes_in_any_folder(offline):
    shutil.copytree(ROOT / "deployments", "elsewhere")

    result = offline("build", "elsewhere", "--check")

    assert result.returncode == 0, result.stderr
    assert {task.kind for each in load([Path("elsewhere")]) for task in each.pipeline.tasks} == {
        name for name, each in registry.built_in().items() if each.options
    }


def test_check_fails_for_a_missing_stale_or_orphaned_module_and_build_mends_it(offline):
    def states(*flags):
        result = offline("build", *flags, "--format", "csv")
        return result.returncode, [line.split(",")[1] for line in result.stdout.splitlines()[1:]]

    write("a.yaml", SIMPLE.format("a"))
    write("b.yaml", SIMPLE.format("b"))
    assert states("--check") == (1, ["missing", "missing"])
    assert not Path("generated").exists()
    assert states() == (0, ["written", "written"])
    assert states("a.yaml", "--check") == (0, ["current"])

    write("platform.yaml", "defaults: {retries: 2}")
    Path("b.yaml").unlink()
    write("generated/own_flow.py", "# Written by hand.")
    assert states("--check") == (1, ["stale", "orphaned"])
    assert states() == (0, ["written", "removed"])
    assert states("--check") == (0, ["current"])
    assert sorted(file.name for file in Path("generated").iterdir()) == ["a_flow.py", "own_flow.py"]


def test_a_module_written_by_hand_is_never_overwritten(offline):
    write("a.yaml", SIMPLE.format("a"))
    own = write("out/a_flow.py", "mine = True")

    assert offline("build", "--output", "out").returncode == 1
    assert own.read_text() == "mine = True"


def test_every_pipeline_follows_the_platforms_template(offline):
    write("platform.yaml", "template: ours.jinja")
    write(
        "ours.jinja",
        '{% extends "flow.py.jinja" %}\n{% block flow_options %}\n    retries=7,\n{% endblock %}',
    )
    for name in "ab":
        write(f"team/{name}.yaml", SIMPLE.format(name))

    assert offline("build").returncode == 0
    assert ["retries=7" in file.read_text() for file in Path("team/generated").iterdir()] == [True, True]


@pytest.mark.parametrize(
    ("template", "said"),
    [
        ("{% if %}", "ours.jinja:1"),
        ("{{ absent }}", "'absent' is undefined"),
        ("def (", "cannot load"),
        ("", "cannot load"),
    ],
)
def test_a_template_that_gives_no_flow_is_named_and_nothing_is_written(offline, template, said):
    write("platform.yaml", "template: ours.jinja")
    write("ours.jinja", template)
    write("a.yaml", SIMPLE.format("a"))

    result = offline("build")

    assert (result.returncode, said in result.stderr) == (1, True), result.stderr
    assert not Path("generated").exists()


@pytest.mark.parametrize(
    ("repository", "url", "token"),
    [
        ("code", "https://git.example.com/team/code", "git/token"),
        ("https://git.example.com/team/code.git", None, "git/token"),
        ("https://git.example.com/team-b/code", None, None),
        ("https://example.org/code", None, None),
        ("git@example.org:team/code.git", None, None),
    ],
)
def test_the_platforms_git_token_goes_to_the_platforms_host_alone(tmp_path, repository, url, token):
    write(tmp_path / "platform.yaml", "git: {host: 'https://git.example.com/team', token: git/token}")
    write(
        tmp_path / "p.yaml",
        f"name: p\ntasks: [{{name: t, base: {{repository: '{repository}', main_file: a}}}}]",
    )

    (task,) = tasks_of(*load([tmp_path]))

    assert task["options"]["checkout"]["repository"] == (url or repository)
    assert task["options"].get("secrets", {}).get("SLOTWISE_GIT_TOKEN") == token


def test_a_tasks_own_settings_beat_the_platforms_defaults(tmp_path):
    defaults = (
        "{retries: 3, timeout: 1h, images: {default: a/b, gpu: a/gpu}, resources: {cpu: 1, memory: 1Gi}}"
    )
    write(tmp_path / "platform.yaml", f"runner: kubernetes\ndefaults: {defaults}")
    write(
        tmp_path / "p.yaml",
        """
        name: p
        tasks:
          - name: own
            retries: 0
            base: {repository: /r, main_file: a, image: gpu, resources: {requests: {memory: 8Gi}}}
          - {name: inner, adf: {pipeline: p, factory: f, retries: 1, param: {n: 1.10, list: [1, "2", 1.10, no]}}}
        """,
    )

    own, inner = ({**task["options"], **task["policy"]} for task in tasks_of(*load([tmp_path])))

    assert (own["image"], own.get("retries", 0), own["timeout"]) == ("a/gpu", 0, 3600)
    assert own["resources"] == {"requests": {"memory": "8Gi", "cpu": "1"}}
    assert (inner["retries"], inner["param"]) == (1, {"n": "1.10", "list": [1, "2", "1.10", "no"]})
