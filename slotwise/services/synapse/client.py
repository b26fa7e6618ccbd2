"""A Synapse workspace's pipeline calls, in api-version 2020-12-01."""

from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote, urlsplit

from slotwise.blocks import SynapseWorkspace
from slotwise.secrets import load_block
from slotwise.services.azure.rest import RestClient

Json = Mapping[str, Any]

VERSION = {"api-version": "2020-12-01"}
ROLES = (
    "The identity needs the roles Synapse User, Synapse Monitoring Operator and Synapse Compute Operator, "
    "and Synapse Credential User on WorkspaceSystemIdentity."
)


class WorkspaceClient:
    def __init__(self, name: str) -> None:
        block = load_block(SynapseWorkspace, name)
        self.name = urlsplit(block.endpoint).netloc
        # Each sovereign cloud has a domain of its own, which is also the scope of its tokens.
        domain = self.name.partition(".dev.")[2] or "azuresynapse.net"
        self._rest = RestClient(block, block.endpoint, f"https://dev.{domain}/.default", "Synapse", ROLES)

    def pipeline(self, name: str) -> tuple[Json, str | None]:
        reply = self._rest.send("GET", f"/pipelines/{quote(name, '')}", params=VERSION)
        return self._rest.body_of(reply), reply.headers.get("Date")

    def pipelines(self) -> Iterator[Json]:
        page = self._rest.json("GET", "/pipelines", params=VERSION)
        yield from page.get("value") or []
        while page.get("nextLink"):
            yield from (page := self._rest.json("GET", page["nextLink"])).get("value") or []

    def create_run(self, pipeline: str, parameters: Json, request_id: str) -> str | None:
        path, headers = f"/pipelines/{quote(pipeline, '')}/createRun", {"x-ms-client-request-id": request_id}
        return self._post(path, parameters, headers=headers).get("runId")

    def run(self, run_id: str) -> Json:
        return dict(self._rest.json("GET", f"/pipelineruns/{quote(run_id, '')}", params=VERSION))

    def cancel(self, run_id: str) -> None:
        self._rest.send(
            "POST", f"/pipelineruns/{quote(run_id, '')}/cancel", params={**VERSION, "isRecursive": "true"}
        )

    def query_runs(self, body: Json) -> Json:
        return self._post("/queryPipelineRuns", body)

    def query_activities(self, pipeline: str, run_id: str, body: Json) -> Json:
        return self._post(
            f"/pipelines/{quote(pipeline, '')}/pipelineruns/{quote(run_id, '')}/queryActivityruns", body
        )

    def link(self, run_id: str) -> None:
        """A run's page needs the workspace's subscription and group, which its endpoint does not tell."""

    def _post(self, path: str, body: Json, **request: Any) -> Json:
        return dict(self._rest.json("POST", path, params=VERSION, json=body, **request))
