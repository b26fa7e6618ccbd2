"""A Databricks workspace's client, which never repeats a request that may have arrived, and raises our errors."""

import configparser
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlencode

import requests
from databricks.sdk import WorkspaceClient
from databricks.sdk.config import Config

from slotwise.blocks import DatabricksSignIn
from slotwise.common.errors import SlotwiseError
from slotwise.common.http import Rejected, never_sent, rejected
from slotwise.compat.databricks_errors import is_cluster_not_ready, is_missing, is_token_refused
from slotwise.engine.options import MOST_SLOTS
from slotwise.secrets import surviving_rotation
from slotwise.service import Busy, NotFound, ReplyLost, Unreachable
from slotwise.services.databricks.sign_in import SignIn, read_settings

NETWORK = "Check the network, the block's host and REQUESTS_CA_BUNDLE."


class ServerError(ReplyLost):
    """Databricks answered with a 5xx. Unlike a dropped connection, this shows that it can be reached."""


class ClusterNotReady(Busy):
    """The cluster is not running, so it did not take the request."""


class Workspace:
    """Use as `with workspace.client() as client:`, around every call and every walk through a listing."""

    def __init__(self, block: DatabricksSignIn) -> None:
        self._block, self._settings = block, read_settings(block)
        self.host, self._id = self._settings["host"], self._settings.get("workspace_id")
        self.name = f"{self.host}?o={self._id}" if self._id else self.host
        self._client: WorkspaceClient | None = None
        self._lock = threading.Lock()

    @contextmanager
    def client(self) -> Iterator[WorkspaceClient]:
        try:
            with surviving_rotation(self._block, self._sign_in_anew):
                yield self._connected()
        except requests.RequestException as error:
            # The transport has translated all others, so this is a page that is not JSON, or endless redirects.
            raise ReplyLost(f"{self.host} did not answer as a workspace does: {error}", NETWORK) from None

    def post(self, path: str, body: dict[str, Any]) -> Any:
        """Send a body as it is. The SDK names the workspace only in its typed calls."""
        with self.client() as client:
            workspace_id = client.config.workspace_id
            headers = {"X-Databricks-Workspace-Id": workspace_id} if workspace_id else {}
            return client.api_client.do("POST", path, body=body, headers=headers)

    def link(self, path: str, **query: str) -> str:
        """The URL of a page in the workspace's UI."""
        query |= {"o": self._id} if self._id else {}
        return f"https://{self.host}{path}?{urlencode(query)}".removesuffix("?")

    def _sign_in_anew(self) -> None:
        self._settings, self._client = read_settings(self._block), None

    def _connected(self) -> WorkspaceClient:
        # Building a client already calls the workspace, so it waits until the first request.
        with self._lock:
            if self._client is None:
                sign_in = SignIn(self._settings["auth_type"])
                settings: dict[str, Any] = {
                    **self._settings,
                    "credentials_strategy": sign_in,
                    "http_adapter": _Transport(sign_in),
                    "retry_timeout_seconds": 5,
                }
                try:
                    config = Config(**settings)
                except ValueError as error:
                    raise SlotwiseError(
                        f"The block cannot sign in: {error.__cause__}", sign_in.remedy
                    ) from None
                except configparser.Error:
                    raise SlotwiseError(
                        "Databricks' SDK cannot read the file of profiles.", "Save it as UTF-8 without a BOM."
                    ) from None
                # The client is kept only once it has signed in: a failure may come from a config that
                # was built while the workspace could not be asked where to sign in.
                config.authenticate()
                self._client = WorkspaceClient(config=config)
            return self._client


class _Transport(requests.adapters.HTTPAdapter):
    """Raises our errors, which the SDK does not retry. It would otherwise resend a POST after a 503 or a reset."""

    def __init__(self, sign_in: SignIn) -> None:
        super().__init__(pool_maxsize=MOST_SLOTS)
        self._sign_in = sign_in

    def send(self, request: requests.PreparedRequest, *args: Any, **options: Any) -> requests.Response:
        try:
            return self._send_once(request, *args, **options)
        except Rejected as error:
            token = request.headers.get("Authorization")
            if not (
                token and self._sign_in.renewable and is_token_refused(error.status, error.code, error.text)
            ):
                raise
        # The SDK renews a token only by the clock. A request whose token was refused has had no effect.
        request.headers.update(self._sign_in.renewed(str(token)))
        return self._send_once(request, *args, **options)

    def _send_once(self, request: requests.PreparedRequest, *args: Any, **options: Any) -> requests.Response:
        try:
            reply = super().send(request, *args, **options)
            if not options.get("stream"):
                _ = reply.content
        except OSError as error:
            if never_sent(error):
                raise Unreachable(f"Databricks cannot be reached: {error}", NETWORK) from None
            raise ReplyLost(f"No whole reply came from Databricks: {error}") from None
        except ValueError:
            # The error's own text quotes the header.
            raise SlotwiseError(
                "The token holds a character that cannot be sent.", self._sign_in.remedy
            ) from None
        if reply.status_code >= 400:
            raise _error(reply, self._sign_in.remedy)
        return reply


def _error(reply: requests.Response, sign_in_remedy: str) -> SlotwiseError:
    try:
        body = dict(reply.json())
    except (ValueError, TypeError):
        body = {}
    status, code = reply.status_code, str(body.get("error_code") or reply.reason)
    # The Command Execution API puts its text in `error`.
    text = str(body.get("message") or body.get("error") or "")
    message = f"Databricks answered {status} {code}: {text}"
    if status == 429:
        return Busy(message).after(reply.headers.get("Retry-After"))
    if is_cluster_not_ready(text) and "error" in body:
        return ClusterNotReady(message)
    if is_missing(status, code, text):
        return NotFound(message)
    if status == 408 or status >= 500:
        return ServerError(message)
    remedy = "Check the permissions of the block's identity." if status == 403 else ""
    if is_token_refused(status, code, text):
        remedy = sign_in_remedy
    return rejected(message, remedy, status=status, code=code, text=text)
