"""Calls to one Kubernetes API server from any thread, with its errors sorted as the loop needs them."""

import asyncio
import json
import os
import threading
import weakref
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from functools import cache
from typing import Any, TypeVar

from slotwise.common.errors import SlotwiseError
from slotwise.secrets import load_block
from slotwise.service import Busy, NotFound, ReplyLost, Unreachable
from slotwise.services.kubernetes.manifest import KEPT_SECONDS

try:
    import aiohttp
    from kubernetes_asyncio import client, config
except ImportError:
    raise SlotwiseError(
        "Running on Kubernetes needs an extra.", "In a clone of slotwise: pip install '.[kubernetes]'"
    ) from None

T = TypeVar("T")
Json = dict[str, Any]

ACCESS = "Name a kubernetes-credentials block, set KUBECONFIG, or run inside the cluster."
ROLE = "The identity must be able to create, get and delete jobs, list pods and events, and get pods/log."
ROLE += " For secrets from a vault it must also create, patch and delete secrets."
_REQUEST = aiohttp.ClientTimeout(total=30, sock_connect=10)
# A log may be silent for hours, and so is a dead connection: after this long it is opened again.
_STREAM = aiohttp.ClientTimeout(sock_connect=10, sock_read=300)


class Exists(SlotwiseError):
    """An object of that name is there already."""


class Forbidden(SlotwiseError):
    """The identity is signed in, but may not do that."""


class KubernetesApi:
    def __init__(self, credentials: str | None, namespace: str) -> None:
        self._namespace = namespace
        self._saved = None
        if credentials:
            from prefect_kubernetes.credentials import KubernetesCredentials

            self._saved = load_block(KubernetesCredentials, credentials).cluster_config
        self._api = background(self._connect()).result()
        self.server: str = self._api.configuration.host
        self._batch, self._core = client.BatchV1Api(self._api), client.CoreV1Api(self._api)
        weakref.finalize(self, lambda api: background(api.close()), self._api)

    def create_job(self, manifest: Json) -> Json:
        # By default the API drops a field that it does not know, such as a misspelt one.
        return self._json(self._batch.create_namespaced_job, body=manifest, field_validation="Strict")

    def job(self, name: str) -> Json:
        return self._json(self._batch.read_namespaced_job, name=name)

    def delete_job(self, name: str) -> Json:
        # Without a policy, the API leaves the pods running.
        return self._json(self._batch.delete_namespaced_job, name=name, propagation_policy="Background")

    def create_secret(self, manifest: Json) -> None:
        self._json(self._core.create_namespaced_secret, body=manifest)

    def set_owner_of_secret(self, name: str, job: Json) -> None:
        """Kubernetes then deletes the Secret with the Job."""
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": job["metadata"]["uid"]}
        patch = [{"op": "add", "path": "/metadata/ownerReferences", "value": [owner]}]
        self._json(self._core.patch_namespaced_secret, name=name, body=patch)

    def delete_secret(self, name: str) -> None:
        self._json(self._core.delete_namespaced_secret, name=name)

    def pods(self, **query: object) -> list[Json]:
        return self._json(self._core.list_namespaced_pod, **query).get("items") or []

    def events(self, name: str) -> list[Json]:
        selector = f"involvedObject.name={name},type=Warning"
        return self._json(self._core.list_namespaced_event, field_selector=selector).get("items") or []

    async def follow_log(self, pod: str, container: str, take: Callable[[bytes], None]) -> None:
        """Hand over the log, each line after its time, until the container or the connection ends."""

        async def read(reply: Any) -> None:
            async for data in reply.content.iter_any():
                take(data)

        query = {"name": pod, "container": container, "follow": True, "timestamps": True}
        await self._send(self._core.read_namespaced_pod_log, read, _request_timeout=_STREAM, **query)

    def _json(self, method: Any, **query: object) -> Json:
        sent = self._send(method, lambda reply: reply.json(), _request_timeout=_REQUEST, **query)
        return dict(background(sent).result())

    async def _send(self, method: Any, read: Callable[[Any], Awaitable[T]], **query: object) -> T:
        try:
            # The SDK's models take longer to build than the request takes.
            async with await method(namespace=self._namespace, _preload_content=False, **query) as reply:
                if reply.ok:
                    return await read(reply)
                error = _refusal(reply.status, await reply.text(), reply.headers.get("Retry-After"))
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as cause:
            raise Unreachable(f"Kubernetes at {self.server} cannot be reached: {cause}", ACCESS) from None
        except (aiohttp.ClientError, TimeoutError, ValueError) as cause:
            raise ReplyLost(f"No whole reply came from Kubernetes ({type(cause).__name__}).") from None
        if reply.status == 401:
            # The token of a sign-in plugin runs out, and loading the settings again gets a new one.
            await self._load(self._api.configuration)
        raise error

    async def _connect(self) -> Any:
        settings = client.Configuration()
        await self._load(settings)
        # No limit: each running pod's log holds a connection.
        settings.connection_pool_maxsize = 0
        # Python 3.13 would refuse older EKS clusters, whose certificates lack key identifiers. The chain and the
        # host name are still checked.
        settings.disable_strict_ssl_verification = True
        return client.ApiClient(settings)

    async def _load(self, settings: Any) -> None:
        file = os.environ.get("KUBECONFIG")
        try:
            if self._saved:
                await config.load_kube_config_from_dict(
                    self._saved.config, self._saved.context_name, settings
                )
            elif not file and "KUBERNETES_SERVICE_HOST" in os.environ:
                config.load_incluster_config(client_configuration=settings)
            else:
                await config.load_kube_config(file, client_configuration=settings, persist_config=False)
        except config.ConfigException as error:
            raise SlotwiseError(f"No Kubernetes cluster is set up here: {error}", ACCESS) from None
        except Exception as error:
            # A parser's message quotes the file, and with it a token.
            raise SlotwiseError(f"The kubeconfig cannot be read ({type(error).__name__}).", ACCESS) from None


def background(work: Coroutine[Any, Any, T]) -> Future[T]:
    with _starting:
        return asyncio.run_coroutine_threadsafe(work, _event_loop())


_starting = threading.RLock()


@cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """The SDK is asynchronous and the slots are threads, so all share one loop."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="kubernetes", daemon=True).start()
    return loop


def _refusal(code: int, body: str, retry_after: str | None) -> SlotwiseError:
    try:
        status = dict(json.loads(body))
    except (ValueError, TypeError):
        status = {"message": body[:200]}
    message = f"Kubernetes answered {code}: {status.get('message', '')}"
    if code == 409 and status.get("reason") == "AlreadyExists":
        return Exists(message)
    if code == 403 and "exceeded quota" in message:
        return Busy(
            f"{message}. A quota counts finished Jobs too, which stay for {KEPT_SECONDS // 86_400} days. To make room: "
            "kubectl delete jobs -l app.kubernetes.io/managed-by=slotwise --field-selector status.successful=1"
        )
    if code in (409, 429):
        return Busy(message).after(retry_after)
    if code == 401:
        return Unreachable(message, ACCESS)
    if code == 404:
        return NotFound(message)
    if code == 403:
        return Forbidden(message, ROLE)
    return ReplyLost(message) if code == 408 or code >= 500 else SlotwiseError(message)
