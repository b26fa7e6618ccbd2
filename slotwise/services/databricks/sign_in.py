"""Signing in to a Databricks workspace, in the one way that a block or its profile names.

The SDK does the signing in, except for an Azure managed identity, for which it has no strategy.
"""

import configparser
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import requests
from databricks.sdk import oauth
from databricks.sdk.config import Config
from databricks.sdk.credentials_provider import CredentialsStrategy, DefaultCredentials
from databricks.sdk.environments import ARM_DATABRICKS_RESOURCE_ID
from pydantic import SecretStr

from slotwise.blocks import DatabricksSignIn, DatabricksWorkspace, split_address
from slotwise.common.errors import SlotwiseError
from slotwise.common.files import file_error, read_text
from slotwise.compat.databricks_errors import is_unconfigured, is_wrong_identity
from slotwise.secrets import MissingBlock, load_block
from slotwise.service import Unreachable

Headers = dict[str, str]
# Keyword arguments of the SDK's Config, which are also the keys of a profile.
Settings = dict[str, str]

MOST_PROFILE_BYTES = 2**20
REMEDY = "Check the block's host, and its token or client id and secret."
REMEDIES = {
    "databricks-cli": "Install the Databricks CLI on this machine, and run `databricks auth login`.",
    "azure-cli": "Install the Azure CLI on this machine, and run `az login`.",
    "azure-msi": "Check that this machine has a managed identity, and that it was added to the workspace.",
    "github-oidc": "Give the workflow the permission `id-token: write`, and check the federation policy.",
    "azure-devops-oidc": "Give the step the variable SYSTEM_ACCESSTOKEN, and check the federation policy.",
    "env-oidc": "Put the ID token in DATABRICKS_OIDC_TOKEN, and check the federation policy.",
    "file-oidc": "Name the ID token's file in DATABRICKS_OIDC_TOKEN_FILEPATH, and check the federation policy.",
}
# Where no auth type is named, the first of these settings that is present decides it.
IMPLIED = {"token": "pat", "azure_client_secret": "azure-client-secret", "client_secret": "oauth-m2m"}
# For these the SDK fetches a new token for every request.
UNCACHED = {"github-oidc", "azure-devops-oidc"}
USES_DISCOVERY = {"oauth-m2m", "env-oidc", "file-oidc", *UNCACHED}


def load_credentials(name: str) -> DatabricksSignIn:
    """The block that `--credentials` names: ours, or prefect-databricks' own, which must hold a secret."""
    found: dict[str, DatabricksSignIn] = {}
    if not name.startswith("databricks-workspace/"):
        from prefect_databricks import DatabricksCredentials

        with suppress(MissingBlock):
            block = load_block(DatabricksCredentials, name)
            host, workspace_id = split_address(block.databricks_instance)
            secrets = {
                key: getattr(block, key) for key in ("token", "client_id", "client_secret", "tenant_id")
            }
            found["databricks-credentials"] = DatabricksSignIn.model_construct(
                host=host, workspace_id=workspace_id, **secrets
            )
    if not name.startswith("databricks-credentials/"):
        with suppress(MissingBlock):
            found["databricks-workspace"] = load_block(DatabricksWorkspace, name)
    if not found:
        wanted = name if "/" in name else f"databricks-credentials/{name} or databricks-workspace/{name}"
        raise MissingBlock(
            f"There is no block {wanted} on this Prefect server.",
            "`prefect block ls` lists the saved blocks; blocks/save_databricks.py saves a new one.",
        )
    if len(found) > 1:
        choices = " or ".join(f"{slug}/{name}" for slug in found)
        raise SlotwiseError(f"Two blocks are named {name}.", f"Write {choices}, or delete one of them.")
    return next(iter(found.values()))


def read_settings(block: DatabricksSignIn) -> Settings:
    """The block's fields laid over its profile. The result always names a host and an auth type.

    The SDK could read the profile itself. But DATABRICKS_HOST would then override the profile's host, and
    without an auth type the SDK would use whichever credentials it found first on the machine.
    """
    settings = _read_profile(block.profile) if block.profile else {}
    host, workspace_id = split_address(settings.get("host") or block.host or "")
    if not host or (
        block.host and block.host.lower().removesuffix(":443") != host.lower().removesuffix(":443")
    ):
        raise SlotwiseError(
            f"The profile {block.profile} is for {host or 'no host'}, and the block is for {block.host or 'none'}.",
            "Give them the same host.",
        )
    for_azure = block.auth_type in ("azure-msi", "azure-cli") or (block.tenant_id and block.client_secret)
    prefix = "azure_" if for_azure else ""
    given = {
        "host": host,
        "workspace_id": block.workspace_id or workspace_id,
        "token": block.token,
        f"{prefix}client_id": block.client_id,
        f"{prefix}client_secret": block.client_secret,
        "azure_tenant_id": block.tenant_id,
        "auth_type": block.auth_type,
    }
    for key, value in given.items():
        if value:
            settings[key] = (value.get_secret_value() if isinstance(value, SecretStr) else value).strip()
    if settings.get("azure_use_msi", "").lower() == "true":
        settings.setdefault("auth_type", "azure-msi")
    settings.setdefault(
        "auth_type", next((IMPLIED[key] for key in IMPLIED if key in settings), "databricks-cli")
    )
    # Only the CLI needs the profile's name. An empty name keeps DATABRICKS_CONFIG_PROFILE from applying.
    settings["profile"] = (block.profile or "") if settings["auth_type"] == "databricks-cli" else ""
    if settings["auth_type"] in ("azure-msi", "env-oidc", "file-oidc"):
        # Here a client id is optional, and one from the environment would choose another identity.
        settings = {"client_id": "", "azure_client_id": "", **settings}
    return settings


def _read_profile(name: str) -> Settings:
    path = Path(os.environ.get("DATABRICKS_CONFIG_FILE") or "~/.databrickscfg").expanduser()
    # To Databricks' tools [DEFAULT] is a profile like any other, and lends no values to the rest.
    profiles = configparser.ConfigParser(interpolation=None, default_section="")
    try:
        profiles.read_string(read_text(path, MOST_PROFILE_BYTES))
    except configparser.Error as error:
        # The error's own text quotes the line, which may hold a secret.
        line = getattr(error, "lineno", None) or getattr(error, "errors", [[None]])[0][0]
        raise file_error(path, line, "this line is not a new [profile] or a new `key = value`") from None
    if not profiles.has_section(name):
        remedy = f"It has: {', '.join(profiles.sections()) or 'none'}."
        raise file_error(path, None, f"there is no profile {name!r}", remedy)
    return {key: value for key, value in profiles[name].items() if value}


class SignIn(CredentialsStrategy):
    """Gives each request its token, signs in again on demand, and turns every failure into one of our errors."""

    def __init__(self, auth_type: str) -> None:
        self._auth_type = auth_type
        self.remedy = REMEDIES.get(auth_type, REMEDY)
        self.renewable = auth_type != "pat"
        self._provider: Callable[[], Headers] | None = None
        self._lock = threading.RLock()

    def auth_type(self) -> str:
        return self._auth_type

    def __call__(self, cfg: Config) -> Callable[[], Headers]:
        with self._lock:
            self._config, self._provider = cfg, None
        return self.headers

    def headers(self) -> Headers:
        with self._lock:
            try:
                self._provider = self._provider or self._sign_in(self._config)
                return self._provider()
            except Exception as error:
                # The SDKs raise many types here, plain Exception among them.
                self._provider = None
                raise self._translated(error) from None

    def renewed(self, refused: str) -> Headers:
        """Headers to use in place of a refused Authorization. Slots that were refused together share one sign-in."""
        with self._lock:
            if self.headers()["Authorization"] == refused:
                self._provider = None
            return self.headers()

    def _sign_in(self, config: Config) -> Callable[[], Headers]:
        if self._auth_type == "azure-msi":
            from slotwise.services.azure.sign_in import managed_identity

            identity = managed_identity(config.azure_client_id or None)
            scope = f"{ARM_DATABRICKS_RESOURCE_ID}/.default"
            return lambda: {"Authorization": f"Bearer {identity.get_token(scope).token}"}
        if self._auth_type in USES_DISCOVERY:
            own = f"{config.host}/oidc/.well-known/oauth-authorization-server"
            config.discovery_url = config.discovery_url or own
            # The SDK's own request for this document would keep retrying a host that is down for five minutes.
            requests.get(config.discovery_url, auth=lambda request: request, timeout=30).raise_for_status()
        # The config names an auth type, so this tries no other.
        provider = DefaultCredentials()(config)
        if self._auth_type in UNCACHED:
            return _CachedToken(provider.oauth_token).headers  # type: ignore[attr-defined]
        return provider

    def _translated(self, error: Exception) -> SlotwiseError:
        if is_unconfigured(error):
            return SlotwiseError(f"This machine has no credentials for {self._auth_type}.", self.remedy)
        if isinstance(error, requests.ConnectionError):
            remedy = "Check the network, the block's host and REQUESTS_CA_BUNDLE."
            return Unreachable(f"Databricks' sign-in cannot be reached: {error}", remedy)
        kind = SlotwiseError if is_wrong_identity(error.__cause__ or error) else Unreachable
        return kind(f"Databricks sign-in failed: {error}", self.remedy)


class _CachedToken(oauth.Refreshable):
    def __init__(self, fetch: Callable[[], oauth.Token]) -> None:
        super().__init__()
        self._fetch = fetch

    def refresh(self) -> oauth.Token:
        return self._fetch()

    def headers(self) -> Headers:
        return {"Authorization": f"Bearer {self.token().access_token}"}
