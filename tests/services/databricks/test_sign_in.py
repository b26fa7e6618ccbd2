"""Each way to sign in, for jobs and for SQL. Every token comes from the stand-in on loopback."""

import json
import os
import runpy
import sys
import uuid
from datetime import UTC, datetime

import pytest
from prefect_databricks import DatabricksCredentials

from slotwise.common.errors import SlotwiseError
from slotwise.service import Attempt, Busy, Phase
from slotwise.services.databricks.adapter import DatabricksAdapter
from slotwise.services.sql.engines import connect
from tests.support.cloud import Fault
from tests.support.databricks import CLIENT_ID, ID_TOKEN, MACHINE_SECRET, SECRET, TOKEN
from tests.support.databricks_sql import PATHS, SqlWorkspace
from tests.support.environment import ROOT
from tests.support.processes import free_port

SCRIPTS = ["save_databricks.py", "save_databricks_sql.py"]
# It answers as the Databricks CLI does after `databricks auth login --profile laptop`.
CLI_TOKEN = json.dumps({"access_token": TOKEN, "token_type": "Bearer", "expiry": "2999-01-01T00:00:00Z"})
CLI = f"""#!/bin/sh
case "$*" in
  version*) echo '{{"Major": 0, "Minor": 296, "Patch": 0}}' ;;
  "auth token --profile laptop"*) echo '{CLI_TOKEN}' ;;
  *) echo 'Error: the refresh token is invalid' >&2; exit 1 ;;
esac
"""


@pytest.fixture
def workspace(server, monkeypatch, tmp_path):
    """A workspace, and a machine that has each kind of identity for it and no other."""
    for name in [name for name in os.environ if name.startswith(("DATABRICKS_", "ARM_", "IDENTITY_"))]:
        monkeypatch.delenv(name)
    with SqlWorkspace() as stand_in:
        url = stand_in.url
        (tmp_path / "id-token").write_text(f"{ID_TOKEN}\n")
        (tmp_path / "databricks").write_text(CLI)
        (tmp_path / "databricks").chmod(0o755)
        (tmp_path / "profiles").write_text(
            f"[DEFAULT]\nhost = {url}\ntoken = {TOKEN}\n"
            f"[robot]\nhost = {url}/\nclient_id = {CLIENT_ID}\nclient_secret = {SECRET}\n"
            f"[laptop]\nhost = {url}\nauth_type = databricks-cli\n"
            f"[signed-out]\nhost = {url}\n"
            f"[vm]\nhost = {url}\nazure_use_msi = true\nazure_client_id = {CLIENT_ID}\n"
        )
        devops = dict.fromkeys(
            ["SYSTEM_TEAMPROJECTID", "SYSTEM_PLANID", "SYSTEM_JOBID", "SYSTEM_HOSTTYPE"], "x"
        )
        machine = {
            "DATABRICKS_CONFIG_FILE": tmp_path / "profiles",
            "DATABRICKS_CLI_PATH": tmp_path / "databricks",
            "DATABRICKS_OIDC_TOKEN": ID_TOKEN,
            "DATABRICKS_OIDC_TOKEN_FILEPATH": tmp_path / "id-token",
            "ACTIONS_ID_TOKEN_REQUEST_URL": f"{url}/github/id-token?api-version=2.0",
            "ACTIONS_ID_TOKEN_REQUEST_TOKEN": MACHINE_SECRET,
            "SYSTEM_TEAMFOUNDATIONCOLLECTIONURI": f"{url}/devops/",
            "SYSTEM_ACCESSTOKEN": MACHINE_SECRET,
            "IDENTITY_ENDPOINT": f"{url}/azure/identity",
            "IDENTITY_HEADER": MACHINE_SECRET,
        }
        for name, value in {**stand_in.env, **devops, **machine}.items():
            monkeypatch.setenv(name, str(value))
        yield stand_in


@pytest.fixture
def save(workspace, unique, capsys):
    """Run a block script with these DATABRICKS_ variables. Returns the block's TYPE/NAME, or the error."""

    def save(script=SCRIPTS[0], **variables):
        host = {} if "CONFIG_PROFILE" in variables else {"HOST": workspace.url}
        with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit):
            for name, value in {**host, "HTTP_PATH": PATHS["warehouse"], **variables}.items():
                patch.setenv(f"DATABRICKS_{name}", value)
            patch.setattr(sys, "argv", [script, unique])
            runpy.run_path(str(ROOT / "blocks" / script), run_name="__main__")
        output = capsys.readouterr()
        return (output.out or output.err).strip()

    return save


def run_job(credentials, **target):
    adapter = DatabricksAdapter(credentials, **(target or {"job": "nightly"}))
    adapter.check(1)
    run_id = adapter.start(Attempt(uuid.uuid4().hex, {}, datetime.now(UTC)))
    assert adapter.status(run_id).phase == Phase.SUCCEEDED
    return adapter, run_id


@pytest.mark.parametrize(
    ("variables", "identities"),
    [
        ({"TOKEN": f"{TOKEN}\n"}, []),
        ({"CLIENT_ID": CLIENT_ID, "CLIENT_SECRET": SECRET, "AUTH_TYPE": "oauth-m2m"}, []),
        ({"CONFIG_PROFILE": "DEFAULT"}, []),
        ({"CONFIG_PROFILE": "robot"}, []),
        ({"CONFIG_PROFILE": "laptop"}, []),
        ({"CONFIG_PROFILE": "vm"}, [CLIENT_ID]),
        ({"AUTH_TYPE": "azure-msi"}, [None]),
        ({"AUTH_TYPE": "azure-msi", "CLIENT_ID": CLIENT_ID, "TOKEN": "left-in-the-shell"}, [CLIENT_ID]),
        ({"AUTH_TYPE": "github-oidc", "CLIENT_ID": CLIENT_ID}, [CLIENT_ID]),
        ({"AUTH_TYPE": "azure-devops-oidc", "CLIENT_ID": CLIENT_ID}, [CLIENT_ID]),
        ({"AUTH_TYPE": "env-oidc", "CLIENT_ID": CLIENT_ID}, [CLIENT_ID]),
        ({"AUTH_TYPE": "file-oidc"}, [None]),
    ],
    ids=lambda value: " ".join(value.values()).strip() if isinstance(value, dict) else "",
)
def test_a_saved_block_signs_in_for_jobs_sql_and_doctor(
    workspace, save, slotwise, unique, variables, identities
):
    blocks = [save(script, **variables) for script in SCRIPTS]

    run_job(unique)
    # One token serves all of the job's requests.
    assert workspace.identities == identities
    findings = json.loads(slotwise("doctor", *blocks, "--format", "json").stdout)

    assert [(row["check"], row["result"]) for row in findings] == [(block, "ok") for block in blocks]


def test_a_block_decides_the_workspace_whatever_the_environment_holds(workspace, save, monkeypatch):
    profile, token = save(CONFIG_PROFILE="robot"), save(TOKEN=TOKEN)
    monkeypatch.setenv("DATABRICKS_HOST", f"https://127.0.0.1:{free_port()}")
    monkeypatch.setenv("DATABRICKS_TOKEN", "another-token")
    monkeypatch.setenv("DATABRICKS_CONFIG_PROFILE", "absent")

    run_job(profile)
    run_job(token)

    assert len(workspace.jobs) == 2


def test_a_name_that_two_types_of_block_have_is_refused(save, unique):
    blocks = save(TOKEN=TOKEN), save(CONFIG_PROFILE="robot")

    with pytest.raises(SlotwiseError, match=" or ".join(blocks)):
        run_job(unique)


@pytest.mark.parametrize(
    ("variables", "machine", "message"),
    [
        ({"TOKEN": "made-up-wrong"}, {}, "403.*Invalid access token"),
        ({"TOKEN": "made-up\nwrong"}, {}, "cannot be sent"),
        ({"CLIENT_ID": CLIENT_ID, "CLIENT_SECRET": "made-up-wrong"}, {}, "invalid_client"),
        ({"CONFIG_PROFILE": "robt"}, {}, "no profile 'robt'.*robot"),
        ({"CONFIG_PROFILE": "robot", "HOST": "127.0.0.1:1"}, {}, "the block is for 127.0.0.1:1"),
        ({"CONFIG_PROFILE": "signed-out"}, {}, "refresh token is invalid.*databricks auth login"),
        ({"AUTH_TYPE": "env-oidc"}, {"DATABRICKS_OIDC_TOKEN": "made-up-wrong"}, "No federation policy"),
        ({"AUTH_TYPE": "env-oidc"}, {"DATABRICKS_OIDC_TOKEN": ""}, "no credentials.*DATABRICKS_OIDC_TOKEN"),
        (
            {"AUTH_TYPE": "github-oidc", "CLIENT_ID": CLIENT_ID},
            {"ACTIONS_ID_TOKEN_REQUEST_TOKEN": "made-up-wrong"},
            "id-token: write",
        ),
        ({"AUTH_TYPE": "azure-msi"}, {"IDENTITY_HEADER": "made-up-wrong"}, "has a managed identity"),
    ],
)
def test_a_sign_in_that_fails_says_why_and_shows_no_secret(save, monkeypatch, variables, machine, message):
    block = save(**variables)
    for name, value in machine.items():
        monkeypatch.setenv(name, value)

    with pytest.raises(SlotwiseError, match=f"(?s){message}") as caught:
        run_job(block)

    assert "wrong" not in str(caught.value)


def test_a_broken_profile_file_is_named_by_its_line_and_not_quoted(save, tmp_path):
    (tmp_path / "profiles").write_text(f"[robot]\nhost = h\n{TOKEN}\n")

    with pytest.raises(SlotwiseError, match="profiles:3: ") as caught:
        run_job(save(CONFIG_PROFILE="robot"))

    assert TOKEN not in str(caught.value)


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({}, "needs a token"),
        ({"AUTH_TYPE": "github-oidc"}, "needs a client id"),
        ({"AUTH_TYPE": "oidc"}, "'env-oidc'"),
    ],
)
def test_the_scripts_refuse_a_block_that_cannot_sign_in(save, variables, message):
    assert all(message in save(script, **variables) for script in SCRIPTS)


def test_a_refused_token_is_renewed_once_and_a_personal_one_is_not_waited_for(workspace, unique):
    workspace.save_block(f"{unique}-oauth", oauth=True)
    workspace.save_block(unique)
    (oauth, run_id), (personal, _) = run_job(f"{unique}-oauth"), run_job(unique)
    workspace.tokens.clear()

    assert oauth.status(run_id).phase == Phase.SUCCEEDED
    assert (workspace.calls["refused"], workspace.calls["token"]) == (1, 2)

    workspace.tokens.clear()
    workspace.issue_token = lambda: "never-valid"
    for adapter, refusals in ((oauth, 2), (personal, 1)):
        workspace.calls.clear()
        with pytest.raises(SlotwiseError, match="Invalid access token") as caught:
            adapter.status(run_id)
        assert (isinstance(caught.value, Busy), workspace.calls["refused"]) == (False, refusals)


def test_a_token_that_has_expired_is_renewed_before_it_is_sent(workspace, unique):
    workspace.save_block(unique, oauth=True)
    workspace.token_seconds = 0

    run_job(unique)

    assert (workspace.calls["token"] > 1, workspace.calls["refused"]) == (True, 0)


def test_an_outage_while_signing_in_is_a_wait(workspace, save):
    block = save(CLIENT_ID=CLIENT_ID, CLIENT_SECRET=SECRET)
    workspace.fail("token", Fault(503))
    with pytest.raises(Busy):
        run_job(block)

    with pytest.raises(Busy, match="cannot be reached"):
        run_job(save(HOST=f"127.0.0.1:{free_port()}", CLIENT_ID=CLIENT_ID, CLIENT_SECRET=SECRET))


@pytest.mark.parametrize("query", ["/?o=42", "?w=42", "/jobs/11?o=42#tasks"])
def test_a_job_reaches_its_workspace_on_a_shared_host(workspace, save, unique, query):
    workspace.shared_host_id = "42"
    DatabricksCredentials(databricks_instance=workspace.host + query, token=TOKEN).save(f"{unique}-by-hand")
    saved = save(HOST=workspace.url + query, CLIENT_ID=CLIENT_ID, CLIENT_SECRET=SECRET)

    run_job(f"{unique}-by-hand")
    run_job(saved, submit={"tasks": [{"task_key": "a"}]})

    assert len(workspace.jobs) == 2


@pytest.mark.parametrize(
    ("query", "path"),
    [
        ("/?o=42", PATHS["warehouse"]),
        ("", PATHS["warehouse"] + "?o=42"),
        ("", "sql/protocolv1/o/42/0101-cl1"),
    ],
)
def test_sql_reaches_its_workspace_on_a_shared_host(workspace, save, query, path):
    workspace.shared_host_id = "42"

    connect(save(SCRIPTS[1], HOST=workspace.url + query, HTTP_PATH=path, TOKEN=TOKEN)).check(1)

    assert workspace.calls["definition"] == 1
