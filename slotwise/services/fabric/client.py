"""A Fabric workspace's calls, in REST v1, and finding a workspace or an item by its name."""

import re
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from slotwise.blocks import FabricWorkspace
from slotwise.common.errors import SlotwiseError
from slotwise.secrets import load_block
from slotwise.services.azure.rest import RestClient

Json = Mapping[str, Any]

SCOPE = "https://api.fabric.microsoft.com/.default"
ROLE = "Give the identity the workspace role Contributor, and let service principals use Fabric's APIs."
# The type of job for each type of item that can be run.
JOB_TYPES = {"DataPipeline": "Pipeline", "Notebook": "RunNotebook"}
_GUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.I)


class WorkspaceClient:
    def __init__(self, name: str) -> None:
        self._block = load_block(FabricWorkspace, name)
        self.rest = RestClient(self._block, f"{self._block.api_url.rstrip('/')}/v1", SCOPE, "Fabric", ROLE)

    @cached_property
    def id(self) -> str:
        name = self._block.workspace
        return (
            name if _GUID.fullmatch(name) else _named(name, self._pages("/workspaces", {}), "workspace")["id"]
        )

    @property
    def path(self) -> str:
        return f"/workspaces/{self.id}"

    def listing(self, path: str, **query: str) -> Iterator[Json]:
        return self._pages(f"{self.path}{path}", query)

    def item(self, name: str) -> Json:
        if not _GUID.fullmatch(name):
            runnable = (each for kind in JOB_TYPES for each in self.listing("/items", type=kind))
            return _named(name, runnable, "pipeline or notebook")
        found: Json = self.rest.json("GET", f"{self.path}/items/{name}")
        if found.get("type") not in JOB_TYPES:
            raise SlotwiseError(
                f"The item {name} is a {found.get('type')}, and not a pipeline or a notebook."
            )
        return found

    def _pages(self, path: str, query: dict[str, str]) -> Iterator[Json]:
        page = self.rest.json("GET", path, params=query)
        while True:
            yield from page.get("value") or []
            if self.rest.is_own(uri := page.get("continuationUri") or ""):
                page = self.rest.json("GET", uri)
            elif token := page.get("continuationToken"):
                # No other host gets our sign-in. The token comes URL-encoded.
                page = self.rest.json("GET", path, params={**query, "continuationToken": unquote(token)})
            else:
                return


def _named(name: str, listed: Iterable[Json], what: str) -> Json:
    """Fabric's lists cannot filter by name, and names need not be unique."""
    listed = list(listed)
    found = [each for each in listed if each["displayName"] == name]
    found = found or [each for each in listed if each["displayName"].casefold() == name.casefold()]
    if len(found) > 1:
        ids = ", ".join(f"{each['id']} ({each.get('type')})" for each in found)
        raise SlotwiseError(f"More than one {what} is named {name!r}.", f"Give one of their ids: {ids}.")
    if not found:
        names = [each["displayName"] for each in listed]
        close = get_close_matches(name, names) or names[:20]
        raise SlotwiseError(
            f"There is no {what} {name!r}.", f"There are: {', '.join(close)}." if close else ROLE
        )
    return found[0]
