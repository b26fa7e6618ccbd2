"""Signing in to Azure, with a service principal's secret or with the machine's own identity."""

import re
from typing import Any

from azure.core.exceptions import ClientAuthenticationError
from azure.identity import ClientSecretCredential, DefaultAzureCredential
from pydantic import SecretStr

from slotwise.common.errors import SlotwiseError
from slotwise.service import Unreachable

REMEDY = "Check the block's tenant, client id and secret."
# Entra's codes for an unknown tenant or client, a disabled client, and a wrong or expired secret.
_WRONG_IDENTITY = re.compile(r"AADSTS(90002|900023|700016|7000112|7000215|7000222)\b")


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


def sign_in_error(error: ClientAuthenticationError) -> SlotwiseError:
    """No request ran without a token. Only a wrong id or secret is permanent, so the rest are worth a retry."""
    kind = SlotwiseError if _WRONG_IDENTITY.search(error.message) else Unreachable
    return kind(f"Azure sign-in failed: {error.message}", REMEDY)
