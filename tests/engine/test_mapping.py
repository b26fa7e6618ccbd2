import base64
import re
import threading
import time
from xml.etree import ElementTree

import pytest
from prefect import flow, get_client, task
from prefect.client.schemas.filters import ArtifactFilter
from prefect.context import FlowRunContext
from prefect.runtime import flow_run
from prefect.states import Suspended
from prefect.utilities.annotations import quote

from slotwise import SlotwiseError, fan_out
from slotwise.compat.suspension import Paused

pytestmark = pytest.mark.usefixtures("server")


def test_a_users_task_runs_longest_first_once_its_durations_are_known(unique):
    started = []

    @task
    def nap(seconds, label):
        started.append(seconds)
        time.sleep(seconds)
        return f"{label} {seconds}"

    @flow(name=unique)
    def naps(items):
        return fan_out(nap, items, concurrency=1, fixed={"label": "slept"}).result()

    assert naps([0, 2.0]) == ["slept 0", "slept 2.0"]
    assert naps([0, 2.0, 0.01]) == ["slept 0", "slept 2.0", "slept 0.01"]
    assert started == [0, 2.0, 0.01, 2.0, 0]


def test_a_failure_stops_no_other_item_and_shows_as_text_in_the_timeline():
    hostile = "<b>|[x](y)"

    @task
    def check(text):
        if text == hostile:
            raise ValueError(f"bad {text}")

    @flow
    def checks():
        futures = fan_out(check, ["a", hostile, "bb"], concurrency=2, weight=len)
        return flow_run.id, [future.state.is_completed() for future in futures]

    run_id, completed = checks()

    assert completed == [True, False, True]
    with get_client(sync_client=True) as client:
        artifacts = client.read_artifacts(artifact_filter=ArtifactFilter(flow_run_id={"any_": [run_id]}))
    page = next(artifact.data for artifact in artifacts if artifact.type == "markdown")
    assert "3 items on 2 slots" in page
    assert "ValueError: bad &#60;b&#62;&#124;" in page
    assert hostile not in page
    picture = ElementTree.fromstring(base64.b64decode(re.search(r"base64,([^)]+)", page)[1]))
    assert sum(path.get("d", "").count("M") for path in picture) == 3
    [bar] = [artifact for artifact in artifacts if artifact.type == "progress"]
    assert (bar.data, bar.description.partition(": ")[2]) == (100, "1 failed, 2 of 3 succeeded")


def test_a_pause_lets_the_running_task_end_and_starts_no_other():
    ended = []

    @task
    def work(name, request):
        request.mark_requested(Suspended())
        ended.append(task(lambda: name)())

    @flow
    def paused():
        request = quote(FlowRunContext.get().flow_run_suspension_request)
        fan_out(work, ["a", "b"], concurrency=1, fixed={"request": request})

    with pytest.raises(Paused, match="1 item did not start"):
        paused()

    assert ended == ["a"]


def test_after_a_timeout_no_more_items_start():
    @flow
    def waits():
        fan_out(task(lambda seconds: threading.Event().wait(seconds)), [3, 0, 0], concurrency=1, timeout=1)

    with pytest.raises(SlotwiseError, match=r"Timed out after 1\.0 s: [23] items did not start"):
        waits()
