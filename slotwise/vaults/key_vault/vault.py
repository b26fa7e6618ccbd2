"""Reading a secret through Microsoft's SDK, with an error for each way in which it cannot be used."""

from contextlib import suppress
from datetime import UTC, datetime
from urllib.parse import urlsplit

from azure.core.exceptions import (
    AzureError,
    ClientAuthenticationError,
    HttpResponseError,
    ResourceNotFoundError,
)
from azure.keyvault.secrets import SecretClient

from slotwise.blocks import KeyVault
from slotwise.common.errors import SlotwiseError
from slotwise.secrets import load_block
from slotwise.service import Busy, Unreachable
from slotwise.services.azure.sign_in import HTTP, credential, sign_in_error

ROLE = "Give the block's identity the role Key Vault Secrets User, and let it through the vault's firewall."


class MissingSecret(SlotwiseError):
    """The vault has no secret of that name."""


def read_secret(block_name: str, path: str) -> str:
    name, _, version = path.partition("/")
    what = f"The secret keyvault://{block_name}/{path}"
    if not name:
        raise SlotwiseError(f"{what} has no name.", "Write keyvault://BLOCK/SECRET.")
    try:
        with _client(load_block(KeyVault, block_name)) as client:
            secret = client.get_secret(name, version or None)
    except (AzureError, ValueError) as error:
        raise _explained(error, what) from None
    # Key Vault hands a secret out whatever its dates say.
    now, properties = datetime.now(UTC), secret.properties
    if properties.expires_on and properties.expires_on <= now:
        raise SlotwiseError(
            f"{what} expired on {properties.expires_on:%Y-%m-%d %H:%M} UTC.", "Add a new version."
        )
    if properties.not_before and properties.not_before > now:
        raise SlotwiseError(f"{what} is not valid before {properties.not_before:%Y-%m-%d %H:%M} UTC.")
    return secret.value or ""


def check_vault(name: str) -> None:
    """Only an identity that may read secrets is told that one is missing."""
    with suppress(MissingSecret):
        read_secret(name.removeprefix("key-vault/"), "slotwise-doctor")


def _client(block: KeyVault) -> SecretClient:
    identity = credential(block.tenant_id, block.client_id, block.client_secret, block.authority, **HTTP)
    # The check keeps a token from going to a false vault. It cannot pass for a stand-in on this very machine.
    is_remote = urlsplit(block.vault_url).hostname != "127.0.0.1"
    # A read is safe to repeat, so the SDK's own retries stay on.
    return SecretClient(block.vault_url, identity, verify_challenge_resource=is_remote, retry_total=3)


def _explained(error: Exception, what: str) -> SlotwiseError:
    if isinstance(error, ResourceNotFoundError):
        return MissingSecret(f"{what} is missing: the vault has none of that name.")
    if isinstance(error, ClientAuthenticationError):
        return sign_in_error(error)
    if not isinstance(error, HttpResponseError):
        kind = Unreachable if isinstance(error, AzureError) else SlotwiseError
        return kind(f"{what} cannot be read: {error}", "Check the block's vault_url, and the network.")
    if (
        error.status_code == 403
        and error.error
        and (error.error.innererror or {}).get("code") == "SecretDisabled"
    ):
        return SlotwiseError(f"{what} is disabled.", "Enable it, or add a new version.")
    if error.status_code == 403:
        return SlotwiseError(f"{what} is forbidden to this identity.", ROLE)
    is_passing = error.status_code == 429 or (error.status_code or 0) >= 500
    return (Busy if is_passing else SlotwiseError)(
        f"{what} cannot be read: Key Vault answered {error.status_code}."
    )
