"""Signing in to Azure, with a service principal's secret or with the machine's own identity."""

from typing import Any

from azure.core.exceptions import ClientAuthenticationError
from azure.identity import ClientSecretCredential, DefaultAzureCredential, ManagedIdentityCredential
from pydantic import SecretStr

from slotwise.common.errors import SlotwiseError
from slotwise.compat.azure_errors import is_wrong_identity
from slotwise.service import Unreachable

REMEDY = "Check the block's tenant, client id and secret."
# Azure's SDKs would resend a start after a 5xx, and so make a second run. The loop does all retrying.
HTTP: dict[str, Any] = {"retry_total": 0, "connection_timeout": 15, "read_timeout": 60}


def credential(
    tenant_id: str | None,
    client_id: str | None,
    client_secret: SecretStr | None,
    authority: str | None = None,
    **http: Any,
) -> ClientSecretCredential | DefaultAzureCredential:
    """With no secret this is Azure's default credential, and `client_id` picks a managed identity."""
    cloud = {"authority": authority, "disable_instance_discovery": True} if authority else {}
    try:
        if client_secret:
            secret = client_secret.get_secret_value()
            return ClientSecretCredential(tenant_id or "", client_id or "", secret, **cloud, **http)
        identity = {"managed_identity_client_id": client_id} if client_id else {}
        return DefaultAzureCredential(**cloud, **identity)
    except ValueError as error:
        raise SlotwiseError(f"The block cannot sign in: {error}", REMEDY) from None


def managed_identity(client_id: str | None) -> ManagedIdentityCredential:
    """The machine's managed identity and no other credential. `client_id` picks a user-assigned one."""
    return ManagedIdentityCredential(client_id=client_id)


def sign_in_error(error: ClientAuthenticationError) -> SlotwiseError:
    """A wrong id or secret is permanent. After any other failure nothing was sent, so the request can be retried."""
    kind = SlotwiseError if is_wrong_identity(error) else Unreachable
    return kind(f"Azure sign-in failed: {error.message}", REMEDY)
