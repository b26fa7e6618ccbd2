import gc
import os
import re
import uuid
from pathlib import Path

import pytest
import trustme
from hypothesis import settings

from slotwise.common import masking

# It has the fixtures `server`, `slotwise` and `drive`, and points Prefect away from the user's own settings.
pytest_plugins = ["slotwise.testing.plugin"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


# These files start first, so that none of them is left to run alone at the end.
LONGEST = ["test_deployed.py", "test_soak.py", "test_sql_promises.py", "test_core.py", "test_cloud.py"]
LONGEST += [
    "test_promises.py",
    "test_ticks.py",
    "test_one_engine.py",
    "test_model.py",
    "test_v2.py",
    "test_kubernetes.py",
    "test_engines.py",
    "test_no_server.py",
    "test_deploy.py",
    "test_surviving.py",
    "test_plug_ins.py",
]

# These slow tests repeat on another engine or kind what others cover, and so run only with --thorough.
THOROUGH = re.compile(
    r"test_sql_promises.py::Test(Cluster|Snowflake)::test_after_a_kill_(the_same_command|an_edit)"
    r"|kinds/test_promises.py::TestAdf"
    r"|test_backfills_beside_a_catch_up"
    # The one scheduler keeps these promises for every kind, so three kinds stand for the rest.
    r"|::Test(?!Warehouse::|Pipeline::|Python::)\w+::test_(a_free_slot_takes|the_heaviest_item|retries_run_only"
    r"|resume_runs_only|after_a_failure_an_edit|after_a_kill_the_same_command|a_signal_sent_twice.*ctrl-c)"
)

SERVER_FIXTURES = {"server", "deployed", "first_runs", "evaluate", "cluster", "postgres_url", "fakesnow"}
# These two ask for a server's fixture only when a test runs.
SERVER_FIXTURES |= {"sql", "cloud"}
FILES_THAT_START_SERVERS = {"test_soak.py", "test_packaging.py", "test_tutorial.py"}


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="also run the slow tests that repeat others")


def pytest_configure():
    """The suite is bound by processor time, and these settings save what no test is about."""
    gc.set_threshold(50_000, 50)
    startup = str(Path(__file__).parent / "support/startup")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), startup]))
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    # Each new Prefect client loads every trusted certificate, though the tests' servers speak plain HTTP.
    os.environ["PREFECT_API_SSL_CERT_FILE"] = certificate = (
        f"{os.environ['PREFECT_HOME']}/one-certificate.pem"
    )
    trustme.CA().cert_pem.write_to_path(certificate)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if THOROUGH.search(item.nodeid) and not config.getoption("thorough"):
            item.add_marker(pytest.mark.skip(reason="It runs only with --thorough."))
        if SERVER_FIXTURES & {*item.fixturenames} or item.path.name in FILES_THAT_START_SERVERS:
            item.add_marker(pytest.mark.needs_a_server)
    items.sort(key=lambda item: LONGEST.index(item.path.name) if item.path.name in LONGEST else len(LONGEST))


@pytest.fixture(autouse=True)
def _no_secrets_of_other_tests():
    masking.forget()


@pytest.fixture
def unique():
    """A name that no other test on the same server uses."""
    return f"t{uuid.uuid4().hex[:10]}"
