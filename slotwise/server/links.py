"""Links into the UI that the server's root address opens. Those that Prefect makes lead to its old UI."""

from contextlib import suppress
from functools import cache

import httpx
from prefect.client.orchestration import get_client
from prefect.client.schemas import FlowRun
from prefect.settings import get_current_settings
from prefect.utilities.urls import url_for

from slotwise.server.requests import without_prefects_retries

_NEW_UI = "/v2"


def link_to(flow_run: FlowRun) -> str | None:
    link = url_for(flow_run)
    return link and in_the_default_ui(link)


def in_the_default_ui(link: str) -> str:
    """A link that Prefect has made. It stays as it is where the server has no other UI, or does not say."""
    settings = get_current_settings()
    ui, api = (settings.ui_url or "").rstrip("/"), (settings.api.url or "").rstrip("/")
    if ui and api.endswith("/api") and link.startswith(ui) and not ui.endswith(_NEW_UI):
        with suppress(httpx.HTTPError, ValueError, KeyError, TypeError):
            if _opens_the_new_ui(api.removesuffix("/api")):
                return ui + _NEW_UI + link.removeprefix(ui)
    return link


@cache
def _opens_the_new_ui(server: str) -> bool:
    with without_prefects_retries(), get_client(sync_client=True) as client:
        found = client.request("GET", f"{server}/ui-settings").json()  # type: ignore[arg-type]
    return bool(found["default_ui"] == "v2" and found["v2_base_url"])
