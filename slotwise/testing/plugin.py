"""The pytest plug-in with the fixtures that the promises need.

Loading it points Prefect at a temporary folder and a local server, so that no test can reach a real workspace.
Prefect reads its settings as it is imported, which is why that cannot wait for a fixture.
"""

import atexit
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from subprocess import CompletedProcess

import pytest

from slotwise.testing.driver import Command, Driver
from slotwise.testing.processes import OFFLINE, free_port, prefect_server
from slotwise.testing.remote import Remote

_HOME = tempfile.mkdtemp(prefix="slotwise-tests-")
_PORT = free_port()
_RUNNING_SERVER = os.environ.get("SLOTWISE_TEST_API_URL")
_URL = _RUNNING_SERVER or f"http://127.0.0.1:{_PORT}/api"

atexit.register(shutil.rmtree, _HOME, ignore_errors=True)
for _variable in [name for name in os.environ if name.startswith("PREFECT_")]:
    del os.environ[_variable]
os.environ.update(OFFLINE, PREFECT_HOME=_HOME, PREFECT_API_URL=_URL)


@pytest.fixture(scope="session")
def server() -> Iterator[str]:
    """The URL of a real Prefect server. Set SLOTWISE_TEST_API_URL to use one that is already up."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker
    from prefect.settings import get_current_settings

    if get_current_settings().home != Path(_HOME):
        pytest.fail(
            "Prefect was imported before slotwise.testing.plugin, so the tests would use your own Prefect settings. "
            "Import it later than conftest.py, or run pytest with `-p slotwise.testing.plugin`.",
            pytrace=False,
        )
    with nullcontext() if _RUNNING_SERVER else prefect_server(_HOME, _PORT):
        yield _URL
        EventsWorker.drain_all(timeout=30)
        APILogWorker.drain_all(timeout=30)


@pytest.fixture
def slotwise(
    server: str, capsys: pytest.CaptureFixture[str], tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> Command:
    """A function that runs the command in this process and in an empty folder, and returns a CompletedProcess."""
    from slotwise.cli import main

    monkeypatch.chdir(tmp_path)

    def command(*arguments: object) -> CompletedProcess[str]:
        words = [str(argument) for argument in arguments]
        capsys.readouterr()
        return CompletedProcess(words, main(words), *capsys.readouterr())

    return command


@pytest.fixture
def drive(remote: Remote, slotwise: Command, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Driver:
    """Runs the command of the service under test, which a test module supplies as the fixture `remote`."""
    for name, value in remote.env.items():
        monkeypatch.setenv(name, str(value))
    return Driver(remote, slotwise, tmp_path)
