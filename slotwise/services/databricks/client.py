"""A Databricks workspace's client, which sends each request once and raises the loop's errors."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import requests
from databricks.sdk import WorkspaceClient
from databricks.sdk.config import Config
from pydantic import SecretStr

from slotwise.common.errors import SlotwiseError
from slotwise.common.http import never_sent
from slotwise.runs.options import MOST_SLOTS
from slotwise.service import Busy, NotFound, ReplyLost, Unreachable

SIGN_IN = "Check the block's host, and its token or client id and secret."


class TokenRefused(Unreachable):
    pass


class Workspace:
    """Use as `with workspace.client() as client:`, around every call and every walk through a listing."""

    def __init__(
        self,
        host: str,
        token: SecretStr | None = None,
        client_id: str | None = None,
        client_secret: SecretStr | None = None,
        tenant_id: str | None = None,
    ) -> None:
        self.host = host.removeprefix("https://").split("/")[0]
        self.url = f"https://{self.host}"
        secret = client_secret.get_secret_value() if client_secret else None
        # Naming the type keeps the SDK from trying other credentials that it finds on the machine.
        self._sign_in: dict[str, Any]
        if token:
            self._sign_in = {"auth_type": "pat", "token": token.get_secret_value()}
        elif tenant_id:
            azure = {
                "azure_tenant_id": tenant_id,
                "azure_client_id": client_id,
                "azure_client_secret": secret,
            }
            self._sign_in = {"auth_type": "azure-client-secret", **azure}
        else:
            discovery = f"{self.url}/oidc/.well-known/oauth-authorization-server"
            self._sign_in = {
                "auth_type": "oauth-m2m",
                "client_id": client_id,
                "client_secret": secret,
                "discovery_url": discovery,
            }
        self._client: WorkspaceClient | None = None
        self._lock = threading.Lock()

    @contextmanager
    def client(self) -> Iterator[WorkspaceClient]:
        try:
            yield self._built()
        except TokenRefused:
            # The SDK renews a token by the clock alone. A new client signs in again.
            self._client = None
            raise
        except requests.JSONDecodeError:
            raise ReplyLost(f"{self.host} answered with something other than JSON.", SIGN_IN) from None
        except (ValueError, OSError) as error:
            # The transport below handles every API request, so this came from fetching a token.
            cause = str(error.__cause__ or error).partition(". Config:")[0]
            kind = SlotwiseError if "invalid_client" in cause else Unreachable
            raise kind(f"Databricks sign-in failed: {cause}", SIGN_IN) from None

    def _built(self) -> WorkspaceClient:
        # Building a client already calls the workspace.
        with self._lock:
            if self._client is None:
                transport = _SendOnce(pool_maxsize=MOST_SLOTS)
                config = Config(
                    host=self.url, http_adapter=transport, retry_timeout_seconds=5, **self._sign_in
                )
                self._client = WorkspaceClient(config=config)
            return self._client


class _SendOnce(requests.adapters.HTTPAdapter):
    """The SDK resends a POST after a 503 or a reset, and has no switch for that. It lets our errors pass."""

    def send(self, request: requests.PreparedRequest, *args: Any, **options: Any) -> requests.Response:
        try:
            reply = super().send(request, *args, **options)
            if not options.get("stream"):
                _ = reply.content
        except requests.RequestException as error:
            if never_sent(error):
                remedy = "Check the network, the block's host and REQUESTS_CA_BUNDLE."
                raise Unreachable(f"Databricks cannot be reached: {error}", remedy) from None
            raise ReplyLost(f"No whole reply came from Databricks: {error}") from None
        if reply.status_code >= 400:
            raise _error(reply)
        return reply


def _error(reply: requests.Response) -> SlotwiseError:
    try:
        body = dict(reply.json())
    except (ValueError, TypeError):
        body = {}
    status, code, text = reply.status_code, body.get("error_code") or reply.reason, body.get("message", "")
    message = f"Databricks answered {status} {code}: {text}"
    if status == 429:
        return Busy(message).after(reply.headers.get("Retry-After"))
    if status == 408 or status >= 500:
        return ReplyLost(message)
    # A missing job or run is a 400.
    if status == 404 or code == "RESOURCE_DOES_NOT_EXIST" or (status == 400 and "does not exist" in text):
        return NotFound(message)
    if status == 401 or (status == 403 and "expired" in text.lower()):
        return TokenRefused(message, SIGN_IN)
    return SlotwiseError(message, f"{SIGN_IN} Check its permissions too." if status == 403 else "")
