import pytest

from slotwise.flows.synapse_pipeline import synapse_pipeline
from slotwise.testing import Promises
from tests.support.adf import SECRET
from tests.support.environment import ROOT
from tests.support.processes import run
from tests.support.synapse import Synapse


@pytest.fixture
def remote(server, unique):
    with Synapse() as workspace:
        workspace.save_block(unique)
        workspace.command = ["synapse", "marked", "--workspace", unique]
        workspace.env["SLOTWISE_LISTING_LAG"] = "3"
        yield workspace


class TestSynapse(Promises):
    pass


def test_the_script_saves_a_block_that_the_doctor_and_the_flow_can_use(remote, drive, unique):
    variables = {
        "SYNAPSE_ENDPOINT": remote.url,
        "AZURE_AUTHORITY_HOST": remote.url,
        "AZURE_CLIENT_SECRET": SECRET,
    }
    variables |= {"AZURE_TENANT_ID": "tenant", "AZURE_CLIENT_ID": "client"}
    remote.activity_rows = lambda _: [{"activityName": "Copy", "status": "Succeeded", "output": {"rows": 7}}]

    block = run("python", ROOT / "blocks/save_synapse.py", f"{unique}-2", env=variables).stdout.strip()

    assert drive.slotwise("doctor", block).returncode == 0
    assert synapse_pipeline("plain", block, poll=0.1)[0].activities == {"Copy": {"rows": 7}}
    assert remote.scopes == {"https://dev.azuresynapse.net/.default"}
