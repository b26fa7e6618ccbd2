"""Signed calls to an Azure service's REST API. Each is sent once, and raises the loop's errors."""

import threading
from typing import Any

import requests
from azure.core.exceptions import AzureError, ClientAuthenticationError

from slotwise.blocks import AzureSignIn
from slotwise.common.errors import SlotwiseError
from slotwise.common.http import never_sent, rejected
from slotwise.engine.options import MOST_SLOTS
from slotwise.secrets import surviving_rotation
from slotwise.service import Busy, NotFound, ReplyLost, Unreachable
from slotwise.services.azure.sign_in import HTTP, credential, sign_in_error
from slotwise.values.codec import from_json

NETWORK = "Check the network, the block's URLs and REQUESTS_CA_BUNDLE."
# Fabric does not queue a notebook that the API starts. Over the capacity it gives this code, with the status 430.
NO_CAPACITY = "TooManyRequestsForCapacity"


class RestClient:
    """`service` names it in errors, and `role` is the remedy for a 403."""

    def __init__(self, block: AzureSignIn, url: str, scope: str, service: str, role: str) -> None:
        if not url.startswith("https://"):
            raise SlotwiseError(f"The block's URL must begin with https://, not {url!r}.")
        self._block, self._url, self._scope, self._service, self._role = (
            block,
            url.rstrip("/"),
            scope,
            service,
            role,
        )
        self._session = requests.Session()
        self._session.mount("https://", requests.adapters.HTTPAdapter(pool_maxsize=MOST_SLOTS))
        self._credential: Any = None
        self._lock = threading.Lock()

    def json(self, method: str, path: str, **request: Any) -> Any:
        return self.body_of(self.send(method, path, **request))

    def body_of(self, reply: requests.Response) -> Any:
        try:
            return from_json(reply.content)
        except ValueError:
            raise ReplyLost(f"The reply of {self._service} is not JSON.", NETWORK) from None

    def is_own(self, url: str) -> bool:
        return url.startswith(f"{self._url}/")

    def send(self, method: str, path: str, **request: Any) -> requests.Response:
        """`path` may be a whole URL that an earlier reply gave, as long as it is this service's."""
        url = path if self.is_own(path) else f"{self._url}{path}"
        with surviving_rotation(self._block, self._sign_out):
            reply = self._send(method, url, request)
            if reply.status_code == 401:
                # The SDK renews a token only by the clock. A request whose token was refused has had no effect.
                self._sign_out()
                reply = self._send(method, url, request)
            if reply.status_code >= 300:
                raise self._error(reply)
        return reply

    def _send(self, method: str, url: str, request: dict[str, Any]) -> requests.Response:
        options = {
            **request,
            "headers": {**request.get("headers", {}), "Authorization": f"Bearer {self._token()}"},
        }
        timeout = (HTTP["connection_timeout"], HTTP["read_timeout"])
        try:
            return self._session.request(method, url, timeout=timeout, allow_redirects=False, **options)
        except OSError as error:
            if never_sent(error):
                raise Unreachable(f"{self._service} cannot be reached: {error}", NETWORK) from None
            raise ReplyLost(f"No whole reply came from {self._service}: {error}") from None

    def _token(self) -> str:
        block = self._block
        with self._lock:
            self._credential = self._credential or credential(
                block.tenant_id, block.client_id, block.client_secret, block.authority, **HTTP
            )
            try:
                return str(self._credential.get_token(self._scope).token)
            except ClientAuthenticationError as error:
                raise sign_in_error(error) from None
            except (AzureError, OSError, ValueError) as error:
                raise Unreachable(f"Azure sign-in failed: {error}", NETWORK) from None

    def _sign_out(self) -> None:
        self._credential = None

    def _error(self, reply: requests.Response) -> SlotwiseError:
        try:
            body = dict(reply.json())
            body = dict(body.get("error") or body)
        except (ValueError, TypeError):
            body = {}
        status, text = reply.status_code, str(body.get("message") or "")
        code = str(body.get("errorCode") or body.get("code") or reply.reason)
        message = f"{self._service} answered {status} {code}: {text}".removesuffix(": ")
        if status in (429, 430) or code in ("TooManyRequestsForJobs", NO_CAPACITY):
            return Busy(message).after(reply.headers.get("Retry-After"))
        if status == 404:
            return NotFound(message)
        if status == 408 or not 400 <= status < 500:
            return ReplyLost(message)
        return rejected(
            message, self._role if status in (401, 403) else "", status=status, code=code, text=text
        )
