"""A fan-out with too many items for a task run each."""

import json
import signal
from collections import Counter

from prefect import get_client

from slotwise.engine import views
from slotwise.server.run_tree import task_runs_of
from slotwise.testing import HELD, active, item, meanwhile, most_at_once, starts
from tests.support.processes import wait_until


def test_short_items_share_a_task_run_and_a_long_or_failed_one_gets_its_own(
    remote, drive, caplog, monkeypatch
):
    monkeypatch.setattr(views, "LONG_SECONDS", 2)
    items = [item("long", HELD), item("bad", fail=9), *(item(f"i{n}") for n in range(60))]

    def end_the_long_one():
        wait_until(lambda: len(remote.jobs) == 62 and len(active(remote)) == 1)
        [long] = active(remote)
        wait_until(lambda: f"Started run {long.id}" in caplog.text)
        long.finish()

    with meanwhile(end_the_long_one):
        result = drive(items, "--concurrency", 5)

    assert "61 Succeeded, 1 Failed" in result.stderr and "boom in bad" in result.stderr
    assert set(starts(remote).values()) == {1} and most_at_once(remote.jobs) <= 5
    run_id = result.stderr.split()[-1]
    rows = json.loads(drive.slotwise("status", run_id, "--format", "json").stdout)
    assert Counter(row["state"] for row in rows) == {"Succeeded": 61, "Failed": 1}
    with get_client(sync_client=True) as client:

        def shown():
            found = list(task_runs_of(client, [client.read_flow_run(run_id)]))
            states = {each.name.split(" seconds")[0]: each.state_name for each in found}
            wanted = {"62 items": "Failed", "name=long": "Completed", "name=bad": "Failed"}
            return wanted.items() <= states.items() and len(found) < 20

        wait_until(shown, "the task runs")


def test_a_kill_and_then_ctrl_c_start_nothing_twice_and_leave_nothing_running(remote, drive):
    items = [*(item(f"quick{n}") for n in range(30)), *(item(f"held{n}", HELD) for n in range(60))]
    with drive.process(items, "--concurrency", 10) as process:
        drive.until(lambda: len(active(remote)) == 10)
        process.kill()

    with drive.process(items, "--concurrency", 12, "--resume") as process:
        drive.until(lambda: len(active(remote)) == 12)
        process.send_signal(signal.SIGINT)

        assert process.wait() == 130
    assert set(starts(remote).values()) == {1} and not active(remote)
