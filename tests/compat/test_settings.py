"""Prefect's client reads its number of retries from the settings of the moment."""

import httpx
import pytest
from prefect.client.orchestration import SyncPrefectClient
from prefect.settings import get_current_settings

from slotwise.server.requests import without_prefects_retries


def test_a_client_made_earlier_does_not_retry_inside_the_block_and_the_settings_come_back():
    requests = []
    busy = httpx.MockTransport(lambda request: requests.append(request) or httpx.Response(503))
    client = SyncPrefectClient("http://127.0.0.1/api", httpx_settings={"transport": busy})

    with without_prefects_retries(), pytest.raises(httpx.HTTPStatusError):
        client.hello()

    assert (len(requests), get_current_settings().client.max_retries) == (1, 5)
