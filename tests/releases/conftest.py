import shutil
from pathlib import Path

import httpx
import pytest
from filelock import FileLock

from tests.releases.restore import V1, Restorer
from tests.support.adf import Factory
from tests.support.processes import wait_until

WORK = Path("/tmp/slotwise-v1")


class RetryWhenBusy(httpx.HTTPTransport):
    """A server on SQLite answers 503 while another request holds its database."""

    def handle_request(self, request):
        def answer():
            reply = httpx.HTTPTransport.handle_request(self, request)
            return reply if reply.status_code != 503 else reply.close()

        return wait_until(answer, "the Prefect server")


@pytest.fixture
def project(slotwise, monkeypatch):
    """The stored project, at the path that its ledgers know. Tests on one machine take turns with it."""
    if WORK.resolve() != WORK:
        pytest.skip(f"the stored ledgers name {WORK}, which is a link here")
    with FileLock(f"{WORK}.lock"):
        shutil.rmtree(WORK, ignore_errors=True)
        shutil.copytree(V1 / "project", WORK)
        monkeypatch.chdir(WORK)
        yield WORK
        shutil.rmtree(WORK)


@pytest.fixture
def restore(server, project):
    with httpx.Client(base_url=server, timeout=60, transport=RetryWhenBusy()) as api:
        restorer = Restorer(api)
        yield restorer
        restorer.remove_all()


@pytest.fixture
def factory(project, monkeypatch):
    with Factory() as factory:
        factory.save_block("v1-factory")
        for name, value in {**factory.env, "SLOTWISE_LISTING_LAG": "1"}.items():
            monkeypatch.setenv(name, value)
        yield factory
