"""A Data Factory's calls through Microsoft's SDK, which sends each request once and raises the loop's errors."""

import json
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

import requests
from azure.core import MatchConditions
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
from slotwise.engine.options import MOST_SLOTS
from slotwise.secrets import surviving_rotation
from slotwise.service import Busy, NotFound, ReplyLost, Unreachable
from slotwise.services.azure.sign_in import HTTP, credential, sign_in_error
from slotwise.values.codec import from_json

NETWORK = "Check the network, the block's URLs and REQUESTS_CA_BUNDLE."
ROLE = "Give the identity the Data Factory Contributor role on the factory."


STUDIOS = {"usgovcloudapi.net": "adf.azure.us", "chinacloudapi.cn": "adf.azure.cn"}

# The SDK's models are also mappings under the API's own names. Reading them so avoids their slow parsing.
Json = Mapping[str, Any]


class FactoryClient:
    def __init__(self, block: DataFactory) -> None:
        self._block, self.name, self._place = (
            block,
            block.factory_name,
            (block.resource_group, block.factory_name),
        )
        self._session = requests.Session()
        self._session.mount("https://", requests.adapters.HTTPAdapter(pool_maxsize=MOST_SLOTS))
        self._client: DataFactoryManagementClient | None = None
        self._lock = threading.Lock()

    def pipeline(self, name: str) -> tuple[Json, str | None]:
        dates = []
        with self.client() as client:
            found: Any = client.pipelines.get(
                *self._place,
                name,
                cls=_exactly,
                raw_response_hook=lambda reply: dates.append(reply.http_response.headers.get("Date")),
            )
        return found, dates[-1]

    def pipelines(self) -> Iterator[Json]:
        with self.client() as client:
            yield from client.pipelines.list_by_factory(*self._place)

    def triggers(self) -> Iterator[Json]:
        with self.client() as client:
            yield from client.triggers.list_by_factory(*self._place)

    def factory(self) -> Json:
        with self.client() as client:
            return client.factories.get(*self._place) or {}

    def save_pipeline(self, name: str, properties: Json, etag: str | None) -> None:
        """With an `etag`, the pipeline must be unchanged since it was read."""
        condition: dict[str, Any] = (
            {"etag": etag, "match_condition": MatchConditions.IfNotModified} if etag else {}
        )
        body: Any = {"properties": properties}
        with self.client() as client:
            client.pipelines.create_or_update(*self._place, name, body, **condition)

    def create_run(self, pipeline: str, parameters: Mapping[str, Any], request_id: str) -> str | None:
        with self.client() as client:
            # An empty map would go out as text/plain.
            return client.pipelines.create_run(
                *self._place, pipeline, parameters=dict(parameters) or None, request_id=request_id
            ).run_id

    def run(self, run_id: str) -> Json:
        with self.client() as client:
            return client.pipeline_runs.get(*self._place, run_id, cls=_exactly)

    def cancel(self, run_id: str) -> None:
        with self.client() as client:
            client.pipeline_runs.cancel(*self._place, run_id, is_recursive=True)

    def query_runs(self, body: Any) -> Json:
        with self.client() as client:
            return client.pipeline_runs.query_by_factory(*self._place, body)

    def query_activities(self, pipeline: str, run_id: str, body: Any) -> Json:
        with self.client() as client:
            return client.activity_runs.query_by_pipeline_run(*self._place, run_id, body, cls=_exactly)

    def link(self, run_id: str) -> str:
        block = self._block
        factory = (
            f"/subscriptions/{block.subscription_id}/resourceGroups/{block.resource_group}"
            f"/providers/Microsoft.DataFactory/factories/{block.factory_name}"
        )
        studio = next(
            (host for end, host in STUDIOS.items() if end in str(block.management_url)), "adf.azure.com"
        )
        return f"https://{studio}/en/monitoring/pipelineruns/{quote(run_id)}?factory={quote(factory)}"

    @contextmanager
    def client(self) -> Iterator[DataFactoryManagementClient]:
        """The SDK's client, for the length of one call."""
        with surviving_rotation(self._block, lambda: None), self._translating() as client:
            yield client

    @contextmanager
    def _translating(self) -> Iterator[DataFactoryManagementClient]:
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


def _exactly(reply: Any, *_: object) -> Any:
    """The reply as plain JSON, in place of the SDK's model, which rounds a long decimal to a float."""
    return from_json(reply.http_response.read())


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
