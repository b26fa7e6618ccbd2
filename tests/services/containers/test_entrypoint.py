import ast
import io
import json
import os
import subprocess
import sys
import zipfile
from importlib.util import find_spec
from pathlib import Path

import pytest

from slotwise.services.containers import entrypoint
from tests.support.environment import ROOT
from tests.support.git import commit, git, git_host
from tests.support.pipelines import AWKWARD

TOKEN = "made-up-git-token"


@pytest.fixture
def enter(tmp_path_factory):
    def run(repository, *options, env=()):
        scratch = tmp_path_factory.mktemp("scratch")
        command = [
            sys.executable,
            "-P",
            entrypoint.__file__,
            f"--repository={repository}",
            f"--scratch={scratch}",
        ]
        done = subprocess.run(
            [*command, *options], env={**os.environ, **dict(env)}, capture_output=True, text=True
        )
        done.scratch, done.last = scratch, (done.stdout.splitlines() or [""])[-1]
        return done

    return run


def test_only_the_workdir_is_checked_out_and_arguments_arrive_as_given(enter, tmp_path):
    files = {"top.txt": "", "a/beside.txt": "", "a/[b] c/data.txt": "", "a/b c/other.txt": ""}
    url = commit(tmp_path, {**files, "a/[b] c/run.py": "import json, sys; print(json.dumps(sys.argv[1:]))"})

    done = enter(url, "--workdir=./a/[b] c/", "--main-file=run.py", "--", *AWKWARD)

    assert json.loads(done.last) == AWKWARD, done.stderr
    present = {file.name for file in done.scratch.rglob("*") if file.is_file() and ".git" not in file.parts}
    assert present == {"data.txt", "run.py"}


@pytest.mark.parametrize("ref", ["HEAD", "old", "1.10", "whole", "short"])
def test_a_ref_is_a_branch_a_tag_or_a_commit(enter, tmp_path, ref):
    commit(tmp_path, {"run.py": "print('first')"})
    git(tmp_path, "branch", "old")
    git(tmp_path, "tag", "-a", "1.10", "-m", "Release")
    first = git(tmp_path, "rev-parse", "HEAD")
    url = commit(tmp_path, {"run.py": "print('second')"})

    done = enter(url, "--main-file=run.py", f"--ref={ {'whole': first, 'short': first[:8]}.get(ref, ref) }")

    assert done.last == ("second" if ref == "HEAD" else "first"), done.stderr


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--ref=nope", "couldn't find remote ref nope"),
        ("--workdir=jbo", "no folder 'jbo'. Its top folders are: job."),
        ("--main-file=exec.py", "no file 'exec.py'. It holds: run.py."),
        ("--requirements=requirements.txt", "no file 'requirements.txt'"),
        ("--workdir=../job", "no '..'"),
        ("--repository=file:///nowhere", "Could not check out HEAD of file:///nowhere"),
    ],
)
def test_a_mistake_is_named_with_no_traceback(enter, tmp_path, option, message):
    done = enter(commit(tmp_path, {"job/run.py": ""}), "--workdir=job", "--main-file=run.py", option)

    assert done.returncode == 1
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_requirements_go_into_an_environment_of_their_own_on_top_of_the_base_and_on_the_path(enter, tmp_path):
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("made_up.py", "def main(): import jinja2; print(42)")
        archive.writestr("made_up-1.dist-info/entry_points.txt", "[console_scripts]\nmade-up = made_up:main")
        archive.writestr("made_up-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: made-up\nVersion: 1\n")
        archive.writestr("made_up-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("made_up-1.dist-info/RECORD", "")
    files = {
        "made_up-1-py3-none-any.whl": wheel.getvalue(),
        "requirements.txt": "--no-index\n./made_up-1-py3-none-any.whl\n",
        "run.py": "import jinja2, made_up, os; os.execlp('made-up', 'made-up')",
    }

    done = enter(commit(tmp_path, files), "--main-file=run.py", "--requirements=requirements.txt")

    assert done.last == "42", done.stderr
    assert find_spec("made_up") is None


def test_a_token_opens_the_repository_and_is_in_no_output_file_or_command_line(enter, tmp_path):
    commit(tmp_path / "private", {"job/run.py": "import os; print(dict(os.environ)); print('ran')"})
    trace = {"GIT_TRACE": str(tmp_path / "commands.txt")}
    with git_host(tmp_path, TOKEN) as host:
        options = [f"{host}/private", "--workdir=job", "--main-file=run.py"]
        done = enter(*options, env={**trace, entrypoint.TOKEN: f"{TOKEN}\n"})
        refused = enter(*options, env={entrypoint.TOKEN: "made-up-wrong-token"})

    assert done.last == "ran", done.stderr
    written = [file.read_bytes() for file in done.scratch.rglob("*") if file.is_file()]
    assert TOKEN.encode() not in b"".join(written)
    assert TOKEN not in done.stdout + done.stderr + (tmp_path / "commands.txt").read_text()
    assert "Authentication failed" in refused.stderr
    assert "wrong-token" not in refused.stderr


def test_the_base_image_has_this_entrypoint_which_needs_only_the_standard_library():
    nodes = list(ast.walk(ast.parse(Path(entrypoint.__file__).read_text())))
    imported = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    imported += [name.name for node in nodes if isinstance(node, ast.Import) for name in node.names]

    assert {name.partition(".")[0] for name in imported} <= sys.stdlib_module_names
    assert (
        "COPY slotwise/services/containers/entrypoint.py "
        in (ROOT / "deployments/base-image/Dockerfile").read_text()
    )
