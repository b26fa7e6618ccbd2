"""What slotwise assumes of the Databricks SDK's private names and texts."""

import pytest
from databricks.sdk import oauth
from databricks.sdk.config import Config
from databricks.sdk.errors.overrides import _ALL_OVERRIDES

from slotwise.compat import databricks_errors as errors
from tests.support.cloud import Fault
from tests.support.databricks import CLIENT_ID, Workspace

MISSING = [
    "Cluster 0101-a does not exist",
    "Job 1 does not exist.",
    "Run 2 does not exist.",
    "Run: 2 in job: 1 doesn't exist",
]


@pytest.fixture
def workspace(monkeypatch):
    with Workspace() as stand_in:
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", stand_in.env["REQUESTS_CA_BUNDLE"])
        yield stand_in


def test_every_wording_that_the_sdk_takes_for_a_missing_object_is_known():
    assert all(any(rule.message_matcher.match(text) for text in MISSING) for rule in _ALL_OVERRIDES)
    assert all(errors.is_missing(400, "INVALID_PARAMETER_VALUE", text) for text in MISSING)
    assert not errors.is_missing(500, "INTERNAL_ERROR", "The shard does not exist.")


def test_a_refused_token_is_told_from_a_missing_permission():
    assert errors.is_token_refused(403, "403", "Invalid access token.")
    assert errors.is_token_refused(403, "Forbidden", "Token is expired")
    assert not errors.is_token_refused(403, "PERMISSION_DENIED", "User does not have Manage Run on job 1")


@pytest.mark.parametrize(("faults", "wrong"), [([], True), ([Fault(503)], False)])
def test_the_sdks_token_error_still_holds_the_status(workspace, faults, wrong):
    workspace.fail("token", *faults)

    with pytest.raises(ValueError) as caught:
        oauth.ClientCredentials(CLIENT_ID, "wrong", f"{workspace.url}/oidc/v1/token", use_header=True).token()

    assert errors.is_wrong_identity(caught.value) == wrong


def test_the_sdk_still_says_when_it_finds_no_credentials(workspace):
    with pytest.raises(ValueError) as caught:
        Config(host=workspace.url, profile="", auth_type="pat", token="")

    assert errors.is_unconfigured(caught.value)
