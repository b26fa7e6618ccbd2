"""One run for each tick, whoever asks for it."""

import json
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from prefect.client.orchestration import get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.client.schemas.filters import FlowFilter
from prefect.workers.process import ProcessWorker

from slotwise.server.run_times import time_of
from slotwise.testing import HELD
from tests.support.pipelines import recorded, states, write
from tests.support.processes import BIN, forked, running, wait_until

# A worker has another current folder, so the function is told where its files are.
STEPS = """
import json, pathlib, time

def load(folder, date):
    folder, day = pathlib.Path(folder), int(str(date)[-2:])
    note(folder, "begin", day)
    while (folder / f"hold-{day}").exists():
        time.sleep(0.02)
    before = folder / f"balance-{day - 1}"
    balance = int(before.read_text()) if before.exists() else 0
    time.sleep(0.2)
    note(folder, "end", day)
    if (folder / f"fail-{day}").exists():
        raise ValueError(f"boom on {day}")
    (folder / f"balance-{day}").write_text(str(balance + int((folder / "amount").read_text())))

def note(folder, *what):
    with open(folder / "events", "a") as file:
        print(json.dumps(what), file=file)
"""


class Nightly(ExitStack):
    """A pipeline that keeps a running balance. Its dates are days of January 2026."""

    def __init__(self, name, slotwise, client):
        super().__init__()
        self.name, self.slotwise, self.client = name, slotwise, client
        write("steps.py", STEPS)
        write("amount", "1")
        write("platform.yaml", f"work_pool: {name}")
        self.define()

    def define(self, last=9, **keys):
        load = {"function": "steps.py:load", "param": {"folder": str(Path.cwd()), "date": "${{ run.date }}"}}
        schedule = {"cron": "0 2 * * *", "start": "2026-01-01", "end": f"2026-01-{last:02}"}
        tasks = [{"name": "load", "python": load}]
        write("p.yaml", json.dumps({"name": self.name, "schedule": schedule, "tasks": tasks, **keys}))

    def date(self, day, *flags):
        return ["pipeline", "run", "p.yaml", "--date", f"2026-01-{day:02}", "--format", "json", *flags]

    def backfill(self, first, last, *flags):
        dates = ["--from", f"2026-01-{first:02}", "--to", f"2026-01-{last:02}"]
        return ["pipeline", "backfill", "p.yaml", *dates, "--format", "json", *flags]

    def run(self, command):
        return self.slotwise(*command)

    def start(self, command, log):
        stream = self.enter_context(Path(log).open("w"))  # noqa: SIM115
        return self.enter_context(forked(command, stdout=stream, stderr=stream))

    def deploy(self):
        template = ProcessWorker.get_default_base_job_template()
        pool = WorkPoolCreate(name=self.name, type="process", base_job_template=template)
        self.client.create_work_pool(pool, overwrite=True)
        result = self.slotwise("pipeline", "deploy", "p.yaml")
        assert result.returncode == 0, result.stderr
        return self.client.read_deployment_by_name(f"{self.name}/{self.name}")

    @contextmanager
    def worker(self):
        command = [BIN / "prefect", "worker", "start", "--pool", self.name]
        with (
            Path("worker.log").open("a") as log,
            running(command, {"PREFECT_WORKER_QUERY_SECONDS": 1}, stdout=log, stderr=log),
        ):
            yield

    def runs(self):
        return self.client.read_flow_runs(flow_filter=FlowFilter(name={"any_": [self.name]}))

    def ended(self):
        return sorted((time_of(run).day, run.state_name) for run in self.runs() if run.state.is_final())

    @property
    def events(self):
        return [tuple(each) for each in recorded(Path("events"))]

    @property
    def begun(self):
        return [day for what, day in self.events if what == "begin"]


@pytest.fixture
def nightly(slotwise, unique):
    with get_client(sync_client=True) as client:
        with Nightly(unique, slotwise, client) as pipeline:
            yield pipeline
        for each in client.read_deployments(flow_filter=FlowFilter(name={"any_": [unique]})):
            client.delete_deployment(each.id)


def one_at_a_time(*days):
    return [(what, day) for day in days for what in ("begin", "end")]


def column(result, name):
    return [row[name] for row in json.loads(result.stdout)]


def await_text(log, text, process):
    wait_until(lambda: text in Path(log).read_text() or process.poll() is not None)
    assert text in Path(log).read_text()


def test_a_second_date_follows_a_live_run_continues_a_failure_and_keeps_a_success(nightly):
    hold, fail = write("hold-1", ""), write("fail-1", "")
    first = nightly.start(nightly.date(1), "first")
    wait_until(lambda: nightly.begun)
    second = nightly.start(nightly.date(1), "second")
    await_text("second", "follows it", second)
    hold.unlink()
    assert (first.wait(), second.wait(), nightly.begun) == (1, 1, [1])

    fail.unlink()
    continued, kept = nightly.run(nightly.date(1)), nightly.run(nightly.date(1))
    assert (continued.returncode, kept.returncode, states(kept)) == (0, 0, {"load": "Succeeded"})
    assert (nightly.begun, nightly.ended()) == ([1, 1], [(1, "Completed")])

    assert nightly.run(nightly.date(1, "--rerun")).returncode == 0
    assert (nightly.begun, len(nightly.runs())) == ([1, 1, 1], 2)


def test_a_run_that_was_started_anyway_is_followed_like_any_other(nightly):
    hold = write("hold-1", "")
    first = nightly.start(nightly.date(1, "--run-anyway"), "first")
    wait_until(lambda: nightly.begun)
    second = nightly.start(nightly.backfill(1, 1), "second")
    wait_until(lambda: "follows it" in Path("second").read_text() or nightly.begun[1:])
    hold.unlink()

    assert (first.wait(), second.wait(), nightly.begun) == (0, 0, [1])


def test_overlapping_backfills_share_their_runs(nightly):
    holds = [write(f"hold-{day}", "") for day in (1, 2)]
    first = nightly.start(nightly.backfill(1, 3, "--concurrency", "2"), "first")
    wait_until(lambda: len(nightly.begun) == 2)
    second = nightly.start(nightly.backfill(2, 4, "--concurrency", "2"), "second")
    await_text("second", "follows it", second)
    for each in holds:
        each.unlink()

    assert (first.wait(), second.wait()) == (0, 0)
    assert sorted(nightly.begun) == [1, 2, 3, 4]
    assert nightly.ended() == [(day, "Completed") for day in (1, 2, 3, 4)]


def test_a_rerun_of_several_ticks_at_once_keeps_the_order_of_depends_on_past(nightly):
    nightly.define(depends_on_past=True)
    nightly.run(nightly.backfill(1, 4, "--concurrency", 4))
    write("amount", "10")

    assert nightly.run(nightly.backfill(1, 4, "--rerun", "--concurrency", 4)).returncode == 0

    assert [Path(f"balance-{day}").read_text() for day in (1, 2, 3, 4)] == ["10", "20", "30", "40"]
    assert nightly.events == one_at_a_time(1, 2, 3, 4) * 2


def test_depends_on_past_lets_no_date_that_is_asked_for_follow_a_gap(nightly):
    nightly.define(depends_on_past=True)
    nightly.run(nightly.date(1))

    refused = nightly.run(nightly.date(3))
    nightly.run(nightly.backfill(1, 3))

    assert refused.returncode == 1 and "backfill FILE --from 2026-01-02" in refused.stderr
    assert [Path(f"balance-{day}").read_text() for day in (1, 2, 3)] == ["1", "2", "3"]


def test_outcomes_outlive_their_flow_runs(nightly):
    nightly.define(depends_on_past=True)
    fail = write("fail-2", "")
    nightly.run(nightly.backfill(1, 2))
    fail.unlink()
    for run in nightly.runs():
        nightly.client.delete_flow_run(run.id)

    held_up, kept = nightly.run(nightly.date(3)), nightly.run(nightly.date(1))
    again = nightly.run(nightly.backfill(1, 3))

    assert (held_up.returncode, "--date 2026-01-02" in held_up.stderr) == (1, True)
    assert (states(kept), column(kept, "duration")[0] > 0) == ({"load": "Succeeded"}, True)
    assert (again.returncode, nightly.begun) == (0, [1, 2, 2, 3])


def test_a_pipelines_timeout_cancels_its_work_and_fails_its_tick(run, adf, factory, step):
    tasks = [adf("slow", seconds=HELD), step("after", "slow")]

    result = run(tasks, "--date", "2026-01-01", timeout="3s")
    again = run([adf("slow", seconds=0), tasks[1]], "--date", "2026-01-01")

    assert (result.returncode, "Timed out after 3" in result.stderr) == (1, True), result.stderr
    assert all(job.cancelled for job in factory.jobs[:-1])
    assert (again.returncode, step.names) == (0, ["after"]), again.stderr


def test_a_deployed_backfill_needs_no_terminal_and_the_form_takes_a_date(nightly):
    nightly.define(depends_on_past=True)
    undeployed = nightly.run(nightly.backfill(1, 3, "--deployed"))
    deployment, fail = nightly.deploy(), write("fail-2", "")

    detached = nightly.run(nightly.backfill(1, 3, "--deployed", "--detach"))

    assert (undeployed.returncode, "Deploy it" in undeployed.stderr) == (1, True)
    assert (detached.returncode, "None is online" in detached.stderr, nightly.begun) == (0, True, [])
    with nightly.worker():
        wait_until(lambda: len(nightly.ended()) == 3, seconds=300)
        assert nightly.ended() == [(1, "Completed"), (2, "Failed"), (3, "Failed")]

        fail.unlink()
        again = nightly.run(nightly.backfill(1, 3, "--deployed", "--concurrency", 2))
        assert (again.returncode, column(again, "state")) == (0, ["Succeeded"] * 3), again.stderr

        for date in ("2026-01-03", "2026-01-04"):
            nightly.client.create_flow_run_from_deployment(deployment.id, parameters={"for_date": date})
        wait_until(lambda: len(nightly.ended()) == 7, seconds=300)
    assert nightly.ended()[-2:] == [(3, "Skipped"), (4, "Completed")]
    assert nightly.events == one_at_a_time(1, 2, 2, 3, 4)


def test_backfills_beside_a_catch_up_run_each_tick_once_and_one_at_a_time(nightly):
    nightly.define(last=4, catchup=True, max_active_runs=1, depends_on_past=True)
    nightly.deploy()
    hold = write("hold-1", "")

    with nightly.worker():
        wait_until(lambda: nightly.begun, seconds=300)
        here = nightly.start(nightly.backfill(1, 2), "here")
        await_text("here", "follows it", here)
        assert nightly.run(nightly.backfill(1, 3, "--deployed", "--detach")).returncode == 0
        hold.unlink()
        wait_until(lambda: (4, "Completed") in nightly.ended(), seconds=300)

    assert here.wait() == 0, Path("here").read_text()
    assert nightly.events == one_at_a_time(1, 2, 3, 4)


def test_a_catch_up_with_no_start_begins_when_its_schedule_does(nightly):
    nightly.define(schedule={"cron": "* * * * * */2", "paused": True}, catchup=True)
    deployment, deployed_at = nightly.deploy(), datetime.now(UTC)
    wait_until(lambda: datetime.now(UTC) > deployed_at + timedelta(seconds=2))
    switched_on = datetime.now(UTC)
    nightly.client.update_deployment_schedule(deployment.id, deployment.schedules[0].id, active=True)

    # A deploy catches up just as each run does, and takes no worker.
    nightly.deploy()
    begun = datetime.now(UTC)
    wait_until(lambda: datetime.now(UTC) > begun + timedelta(seconds=4))
    nightly.deploy()

    times = [time_of(run) for run in nightly.runs()]
    assert switched_on <= min(times) <= begun + timedelta(seconds=2)
