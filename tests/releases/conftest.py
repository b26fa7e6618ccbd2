import shutil

import httpx
import pytest
from filelock import FileLock

from tests.releases.restore import Restorer
from tests.support.adf import Factory
from tests.support.processes import wait_until

pytest.register_assert_rewrite("tests.releases.every_release")


class RetryWhenBusy(httpx.HTTPTransport):
    """A server on SQLite answers 503 while another request holds its database."""

    def handle_request(self, request):
        def answer():
            reply = httpx.HTTPTransport.handle_request(self, request)
            return reply if reply.status_code != 503 else reply.close()

        return wait_until(answer, "the Prefect server")


def pytest_generate_tests(metafunc):
    if "public_name" in metafunc.fixturenames:
        metafunc.parametrize("public_name", metafunc.module.RELEASE.stored("names")["arguments"])


@pytest.fixture
def release(request):
    return request.module.RELEASE


@pytest.fixture
def project(slotwise, release, monkeypatch):
    """The stored project, at the path that its ledgers know. Tests on one machine take turns with it."""
    work = release.work
    if work.resolve() != work:
        pytest.skip(f"the stored ledgers name {work}, which is a link here")
    with FileLock(f"{work}.lock"):
        shutil.rmtree(work, ignore_errors=True)
        shutil.copytree(release.folder / "project", work)
        monkeypatch.chdir(work)
        yield work
        shutil.rmtree(work)


@pytest.fixture
def restore(server, release, project):
    with httpx.Client(base_url=server, timeout=60, transport=RetryWhenBusy()) as api:
        restorer = Restorer(api, release)
        yield restorer
        restorer.remove_all()


@pytest.fixture
def factory(release, project, monkeypatch):
    with Factory() as factory:
        factory.save_block(f"{release.name}-factory")
        for name, value in {**factory.env, "SLOTWISE_LISTING_LAG": "1"}.items():
            monkeypatch.setenv(name, value)
        yield factory
