"""A Data Factory's client, which sends each request once and raises the loop's errors."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import requests
from azure.core.exceptions import (
    AzureError,
    ClientAuthenticationError,
    HttpResponseError,
)
from azure.core.pipeline.transport import RequestsTransport
from azure.mgmt.datafactory import DataFactoryManagementClient

from slotwise.blocks import DataFactory
from slotwise.common.errors import SlotwiseError
from slotwise.common.http import never_sent, rejected
from slotwise.compat.azure_errors import mentions_full_queue
from slotwise.runs.options import MOST_SLOTS
from slotwise.service import Busy, NotFound, ReplyLost, Unreachable
from slotwise.services.azure.sign_in import credential, sign_in_error

NETWORK = "Check the network, the block's URLs and REQUESTS_CA_BUNDLE."
ROLE = "Give the identity the Data Factory Contributor role on the factory."
# The SDK would resend createRun after a 5xx, and so start a second run. The loop does all retrying.
HTTP: dict[str, Any] = {"retry_total": 0, "connection_timeout": 15, "read_timeout": 60}


class FactoryClient:
    """Use as `with factory.client() as client:`, around every call."""

    def __init__(self, block: DataFactory) -> None:
        self._block = block
        self._session = requests.Session()
        self._session.mount("https://", requests.adapters.HTTPAdapter(pool_maxsize=MOST_SLOTS))
        self._client: DataFactoryManagementClient | None = None
        self._lock = threading.Lock()

    @contextmanager
    def client(self) -> Iterator[DataFactoryManagementClient]:
        with self._lock:
            client = self._client = self._client or self._build()
        try:
            yield client
        except ClientAuthenticationError as error:
            # The SDK renews a token by the clock alone. A new client signs in again.
            if self._client is client:
                self._client = None
            raise sign_in_error(error) from None
        except AzureError as error:
            raise _translated(error) from None
        except (json.JSONDecodeError, OSError) as error:
            # The SDK lets these through, as for a proxy's page or a file of certificates that is missing.
            raise ReplyLost(f"No usable reply came from Data Factory: {error}", NETWORK) from None

    def _build(self) -> DataFactoryManagementClient:
        block = self._block
        identity = credential(block.tenant_id, block.client_id, block.client_secret, block.authority, **HTTP)
        url = (block.management_url or "https://management.azure.com").rstrip("/")
        if not url.startswith("https://"):
            raise SlotwiseError(f"The block's management_url must begin with https://, not {url!r}.")
        transport = RequestsTransport(session=self._session, session_owner=False, **HTTP)
        return DataFactoryManagementClient(
            identity,
            block.subscription_id,
            url,
            credential_scopes=[f"{url}/.default"],
            transport=transport,
            **HTTP,
        )


def _translated(error: AzureError) -> SlotwiseError:
    # The SDK's own ServiceRequestError also covers failures that come after the request was sent.
    if never_sent(error.inner_exception):
        return Unreachable(f"Azure cannot be reached: {error}", NETWORK)
    if not (isinstance(error, HttpResponseError) and error.response and error.status_code):
        return ReplyLost(f"No whole reply came from Data Factory: {error}")
    status = error.status_code
    code, text = (
        (error.error.code or "", error.error.message or "") if error.error else (str(error.reason), "")
    )
    message = f"Data Factory answered {status} {code}: {text}".removesuffix(": ")
    if status == 404:
        return NotFound(message)
    if status == 408 or not 400 <= status < 500:
        return ReplyLost(message)
    if status == 429 or mentions_full_queue(f"{code}: {text}"):
        return Busy(message).after(error.response.headers.get("Retry-After"))  # type: ignore[attr-defined]
    return rejected(message, ROLE if status == 403 else "", status=status, code=code, text=text)
