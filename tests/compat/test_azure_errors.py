"""What slotwise assumes of the texts of Azure's errors."""

import pytest
from azure.core.exceptions import ClientAuthenticationError
from azure.identity import ClientSecretCredential

from slotwise.compat.azure_errors import is_wrong_identity
from tests.support.adf import SECRET, Factory
from tests.support.cloud import Fault


@pytest.mark.parametrize(("secret", "faults", "wrong"), [("wrong", [], True), (SECRET, [Fault(503)], False)])
def test_azure_identity_still_puts_entras_number_in_its_message(monkeypatch, secret, faults, wrong):
    with Factory() as factory:
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", factory.env["REQUESTS_CA_BUNDLE"])
        factory.fail("token", *faults)
        credential = ClientSecretCredential(
            "tenant", "client", secret, authority=factory.url, disable_instance_discovery=True, retry_total=0
        )

        with pytest.raises(ClientAuthenticationError) as caught:
            credential.get_token(f"{factory.url}/.default")

    assert is_wrong_identity(caught.value) == wrong
