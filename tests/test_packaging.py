"""Installed outside the checkout, slotwise runs its main job and litters no site-packages."""

import re
import subprocess
import sysconfig
import tomllib
import zipfile
from pathlib import Path

import pytest

from tests.support.environment import ROOT, missing
from tests.support.processes import BIN, run


def call(*command, cwd=None):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The work tree as a git repository of its own, so that uncommitted changes are tested too."""
    folder = tmp_path_factory.mktemp("repository")
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", f"--git-dir={folder / '.git'}"]
    call("git", "init", "--quiet", folder)
    call(*git, f"--work-tree={ROOT}", "add", "--all", cwd=ROOT)
    call(*git, f"--work-tree={ROOT}", "commit", "--quiet", "--message", "Snapshot", cwd=ROOT)
    call("git", "reset", "--quiet", "--hard", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository):
    call(BIN / "uv", "build", "--quiet", "--wheel", "--python", BIN / "python", cwd=repository)
    return next(repository.glob("dist/*.whl"))


def test_the_wheel_holds_every_file_of_the_package_and_nothing_beside_it(repository, wheel):
    names = set(zipfile.ZipFile(wheel).namelist())
    tracked = call("git", "ls-files", "slotwise", "flows", cwd=repository).split()
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]

    assert {name.split("/")[0] for name in names} == {"slotwise", f"slotwise-{version}.dist-info"}
    assert {re.sub("^flows/", "slotwise/flows/", name) for name in tracked} - names == {"slotwise/flows"}


@pytest.mark.parametrize("origin", ["wheel", "git URL"])
def test_an_installed_copy_runs_the_main_job(server, repository, wheel, tmp_path, origin):
    venv = tmp_path / "venv"
    call(BIN / "uv", "venv", "--quiet", "--python", BIN / "python", venv)
    package = wheel if origin == "wheel" else f"git+file://{repository}"
    call(BIN / "uv", "pip", "install", "--quiet", "--python", venv, "--no-deps", package)
    # The dependencies are borrowed. A folder named in a .pth file has its own .pth files ignored,
    # so the editable install of the checkout does not come with them.
    packages = next(venv.glob("lib/*/site-packages"))
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    result = run(venv / "bin/slotwise", "stocks", "--format", "csv", cwd=tmp_path)

    assert result.stdout.startswith("ticker,month,date,open,volume\n"), result.stderr
    assert len(result.stdout.splitlines()) > 12
    place = call(venv / "bin/python", "-c", "import slotwise.flows as f; print(f.__file__)", cwd=tmp_path)
    assert Path(place.strip()).is_relative_to(packages)
    assert not {"flows", "blocks", "deployments"} & {path.name for path in packages.iterdir()}


def test_the_newest_python_gives_the_main_jobs_result_with_no_server(slotwise, tmp_path):
    command = ROOT / ".tools/newest-python/bin/slotwise"
    if not command.exists():
        missing("The newest Python")
    env = {"PREFECT_API_URL": None, "PREFECT_HOME": tmp_path / "home"}

    newest = run(command, "stocks", "--warehouse", "new.duckdb", "--format", "csv", env=env, cwd=tmp_path)

    assert newest.returncode == 0, newest.stderr
    assert newest.stdout == slotwise("stocks", "--format", "csv").stdout
