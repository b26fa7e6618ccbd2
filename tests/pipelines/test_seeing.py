"""The grid, deadlines, and the runs that have not begun."""

import base64
import json
import re
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from prefect.client.schemas.filters import ArtifactFilter
from prefect.states import Scheduled

from slotwise.pipelines.language.sources import load
from slotwise.pipelines.schedule.environment import Environment
from slotwise.pipelines.schedule.settings import Settings
from slotwise.state.profiles import TaskProfile, save_profile
from slotwise.testing import meanwhile, wait_until
from tests.support.git import commit, git
from tests.support.pipelines import problems, write

NAP = "import time\ndef nap(name, seconds):\n    time.sleep(float(seconds))\n"


def test_the_grid_has_each_task_of_each_tick_and_the_items_that_slowed_most_first(
    run, step, slotwise, client, unique
):
    write("nap.py", NAP)
    for day, seconds in [("01", 0), ("02", 0), ("04", 1)]:
        items = [{"name": "steady", "seconds": 0.1}, {"name": "growing", "seconds": seconds}]
        load = {"name": "load", "for_each": items, "python": {"function": "nap.py:nap"}}
        Path("fail-check").touch() if day == "02" else Path("fail-check").unlink(missing_ok=True)
        run([load, step("check"), step("report", "check")], "--date", f"2026-01-{day}", schedule="0 2 * * *")

    def cells(*flags):
        return json.loads(slotwise("grid", unique, "--format", "json", *flags).stdout)

    assert [each["state"] for each in cells() if each["task"] == "report"] == [
        *("Succeeded", "UpstreamFailed", "Missing", "Succeeded")
    ]
    assert {
        (each["date"], each["state"]) for each in cells("--from", "2026-01-05", "--to", "2026-01-05")
    } == {("2026-01-05", "Missing")}
    assert {each["date"] for each in cells("--task", "load", "--last", 1)} == {"2026-01-04"}
    assert [each["item"] for each in cells("--task", "load")[:2]] == ["growing", "steady"]
    table = slotwise("grid", unique).stdout
    assert re.search(r"^check +✓  ✗  \?  ✓ ", table, re.M) and "? Missing" in table and "\x1b" not in table
    [artifact] = client.read_artifacts(artifact_filter=ArtifactFilter(key={"like_": f"grid-{unique}"}))
    picture = base64.b64decode(re.search(r"base64,(.*)\)", artifact.data)[1]).decode()
    assert "2026-01-01 to 2026-01-04" in artifact.data and picture.count("✗") == 1
    # The UI lists runs by their expected start, for the last seven days.
    [newest] = json.loads(slotwise("runs", "--pipeline", unique, "--last", 1, "--format", "json").stdout)
    assert datetime.now(UTC) - client.read_flow_run(newest["id"]).expected_start_time < timedelta(hours=1)


@pytest.mark.parametrize(
    ("deadline", "tick", "moment"),
    [
        ("06:00:00", "2026-01-31T02:00+01:00", "2026-01-31T06:00+01:00"),
        ("06:00:00", "2026-03-28T22:00+01:00", "2026-03-29T06:00+02:00"),
        ("02:00:00", "2026-01-31T02:00+01:00", "2026-02-01T02:00+01:00"),
        (4 * 3600.0, "2026-03-29T00:00+01:00", "2026-03-29T05:00+02:00"),
    ],
)
def test_a_deadline_is_the_first_such_time_after_the_tick(deadline, tick, moment):
    settings = Settings({"timezone": "Europe/Paris"}, deadline=deadline)
    local = datetime.fromisoformat(tick).astimezone(settings.timetable.zone)

    assert settings.deadline_of(local) == datetime.fromisoformat(moment)


@pytest.mark.parametrize("text", ["0600", "25:00", "6 am", "0h"])
def test_a_deadline_that_could_mean_two_things_is_refused(offline, text):
    write("p.yaml", f"name: p\ndeadline: {text}\ntasks: [{{name: t, stocks: }}]")

    [(_, line, what)] = problems(offline("check"))

    assert line == 2 and "not a time of day, nor a length of time" in what


def test_a_late_run_is_told_of_once_as_forecast_and_once_as_fact(run, step, chats, unique):
    tasks, keys = [step("each", for_each=["big"], param={"name": "${{ item }}"})], {"notify": chats[0].block}
    assert run(tasks, deadline="1h", **keys).returncode == 0
    assert run(tasks, "--date", "2026-01-31", deadline="1h", **keys).returncode == 0
    assert chats[0].events == []
    environment = Environment.of_platform(load([Path("p.yaml")])[0].platform)
    save_profile(unique, environment.names, {"each": TaskProfile(1, [{"": 7200}])})

    def fail_after(messages):
        wait_until(lambda: len(chats[0].events) == messages)
        time.sleep(0.5)
        Path("hold-big").unlink()

    for name in ("hold-big", "fail-big"):
        Path(name).touch()
    with meanwhile(lambda: fail_after(1)):
        run(tasks, deadline="1h", **keys)
    for _ in range(2):
        run(tasks, "--resume", deadline="1s", **keys)

    assert chats[0].events == [" Will be late", " Failed", " Is late", " Failed", " Failed"]
    assert "It is held up by each (item=big)." in chats[0].texts[0]
    assert "Not done: each." in chats[0].texts[2]


def test_the_server_tells_of_a_run_that_no_worker_begins(deploy, deployed, chats, client, slotwise, unique):
    keys = (
        f"name: {unique}-p\nschedule: 0 2 1 1 *\nnotify: {chats[0].block}\ntasks: [{{name: t, stocks: }}]\n"
    )
    write("p.yaml", f"{keys}deadline: 1m")
    commit(Path.cwd(), {})
    first = git(Path(), "rev-parse", "HEAD")
    assert deploy("p.yaml") == {"p": "created"}
    assert first[:10] in deployed()["p"].version and first[:10] in deployed()["p"].description
    due = Scheduled(scheduled_time=datetime.now(UTC) - timedelta(minutes=1))
    late = client.create_flow_run_from_deployment(deployed()["p"].id, state=due)

    wait_until(lambda: chats[0].events)

    assert chats[0].events == ["-p Has not begun"] and str(late.id) in chats[0].texts[0]
    listed = json.loads(slotwise("runs", "--pipeline", f"{unique}-p", "--format", "json").stdout)
    assert [each["state"] for each in listed] == ["Late", "Scheduled"]
    write("p.yaml", keys)
    assert deploy("p.yaml") == {"p": "updated"} and "not committed" in deployed()["p"].description
    assert not [each for each in client.read_automations() if unique in each.name]
