"""Limits, leases and recovery, on a server that restarts, refuses requests or runs no automations."""

import json
import uuid
from contextlib import ExitStack
from pathlib import Path

import pytest
from prefect import get_client
from prefect.client.schemas.actions import GlobalConcurrencyLimitCreate, WorkPoolCreate
from prefect.flow_engine import run_flow
from prefect.settings import PREFECT_API_URL, temporary_settings
from prefect.states import AwaitingRetry, Failed, Pending, Running
from prefect.variables import Variable

from slotwise.flows.adf_pipeline import adf_pipeline
from slotwise.server import recovery
from slotwise.testing import HELD, active, item, meanwhile, starts
from slotwise.testing.driver import Driver
from tests.support.adf import Factory
from tests.support.gateway import Gateway
from tests.support.pipelines import write
from tests.support.processes import free_port, prefect_server, wait_until

NO_AUTOMATIONS = {"PREFECT_SERVER_SERVICES_TRIGGERS_ENABLED": "false"}


class OwnServer:
    """The tests reach it through a gateway, so that they can have single requests refused."""

    def __init__(self, home):
        self._home, self._port, self.process, self._env = home, free_port(), ExitStack(), None
        self.gateway = Gateway(f"http://127.0.0.1:{self._port}/api")

    def restart(self):
        self.process.close()
        self.process.enter_context(prefect_server(self._home, self._port, self._env))

    def run_with(self, env):
        if env != self._env:
            self._env = env
            self.restart()


@pytest.fixture(scope="module")
def own_server(tmp_path_factory):
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    own = OwnServer(tmp_path_factory.mktemp("server"))
    with own.process:
        yield own
        EventsWorker.drain_all(timeout=30)
        APILogWorker.drain_all(timeout=30)


@pytest.fixture
def server(own_server, request, monkeypatch):
    own_server.run_with(getattr(request, "param", {}))
    monkeypatch.setenv("PREFECT_API_URL", own_server.gateway.url)
    with temporary_settings({PREFECT_API_URL: own_server.gateway.url}):
        yield own_server
    own_server.gateway.rule = lambda line: None


@pytest.fixture
def client(server):
    with get_client(sync_client=True) as connected:
        yield connected


@pytest.fixture
def remote(server, unique):
    with Factory() as factory:
        factory.save_block(unique)
        factory.command = ["adf", "marked", "--factory", unique]
        yield factory


@pytest.fixture
def taken(client, unique):
    """Makes a limit of one slot, and tells how many of its slots are taken."""
    client.create_global_concurrency_limit(GlobalConcurrencyLimitCreate(name=unique, limit=1))
    return lambda: client.read_global_concurrency_limit_by_name(unique).active_slots


@pytest.fixture
def deploy(slotwise, client, unique):
    """Deploys to a server on which nobody has said anything of recovery. Returns what was said, and doctor's row."""
    recovery.turn_off(client)
    Variable.unset("slotwise-recovery-off")
    client.create_work_pool(WorkPoolCreate(name=unique, type="process"))
    write("platform.yaml", f"work_pool: {unique}")
    write("p.yaml", f"name: {unique}\ntasks: [{{name: t, stocks: }}]")

    def command():
        result = slotwise("pipeline", "deploy")
        assert result.returncode == 0, result.stderr
        findings = json.loads(slotwise("doctor", "--format", "json").stdout)
        return result.stderr, next(row for row in findings if row["check"] == "recovery")

    return command


@pytest.mark.parametrize("server", [NO_AUTOMATIONS], indirect=True, ids=["no automations"])
def test_deploy_and_doctor_say_that_a_server_cannot_recover(server, deploy, slotwise):
    said, finding = deploy()
    by_hand = slotwise("recovery", "on")

    assert "Recovery is off" in said and "`triggers` is switched off" in said
    assert (finding["result"], by_hand.returncode) == ("FAILED", 1)
    assert "TRIGGERS_ENABLED" in finding["fix"] and "TRIGGERS_ENABLED" in by_hand.stderr


def test_deploying_turns_recovery_on_and_leaves_a_persons_choice_alone(deploy, slotwise):
    said, by_default = deploy()
    assert slotwise("recovery", "on", "--after", 45).returncode == 0
    _, changed = deploy()
    slotwise("recovery", "off")
    said_when_off, off = deploy()

    assert "Recovery" not in said + said_when_off
    assert [each["result"] for each in (by_default, changed, off)] == ["on", "on", "off"]
    assert "after 90 s" in by_default["detail"] and "after 45 s" in changed["detail"]


def test_deploy_says_that_a_server_has_refused_the_automations(server, deploy):
    server.gateway.rule = lambda line: 403 if line.startswith("POST /api/automations/ ") else None

    said, finding = deploy()

    assert "Recovery is off" in said and "403" in said
    assert finding["result"] == "off"


@pytest.mark.parametrize("prefect_is_first", [True, False])
def test_an_eviction_counts_once_though_both_prefect_and_the_run_reschedule_it(
    client, unique, prefect_is_first
):
    run_id = client.create_flow_run(adf_pipeline.with_options(name=unique)).id
    both = [None, "Handed over, as its worker is stopping."][:: 1 if prefect_is_first else -1]
    for _ in range(2):
        for state in [Running(), *(AwaitingRetry(message=message) for message in both)]:
            client.set_flow_run_state(run_id, state.fresh_copy(), force=True)
    assert recovery.recoveries(client, run_id) == (2, False)

    for state in (Running(), Failed(), AwaitingRetry()):
        client.set_flow_run_state(run_id, state.fresh_copy(), force=True)
    assert recovery.recoveries(client, run_id) == (0, False)


def test_a_slot_that_was_held_through_a_restart_comes_back(server, drive, remote, taken, unique):
    with drive.process([item("a", HELD), item("b")], "--limit", unique) as process:
        drive.until(lambda: any(job.name == "a" for job in remote.jobs))
        server.restart()
        assert taken() == 1
        active(remote)[0].finish()

        assert process.wait(180) == 0, drive.log.read_text()
    assert (starts(remote), taken()) == ({"a": 1, "b": 1}, 0)


def test_a_wait_names_the_holder_once_and_gets_its_slot_when_that_is_killed(drive, remote, taken, unique):
    Path("other").mkdir()
    other = Driver(remote, drive.slotwise, Path("other").resolve())
    with drive.process([item("a", HELD)], "--limit", unique) as holder:
        drive.until(lambda: active(remote))
        with other.process([item("b")], "--limit", unique) as waiter:
            other.until(lambda: "Waiting for a slot" in other.log.read_text())
            assert starts(remote) == {"a": 1}
            holder.kill()

            assert waiter.wait(180) == 0, other.log.read_text()
    [line] = [line for line in other.log.read_text().splitlines() if "limit" in line or "ERROR" in line]
    assert unique in line and f"1 by 'adf marked' ({drive.flow_run_id()})" in line
    assert (starts(remote), taken()) == ({"a": 1, "b": 1}, 0)


def test_a_wait_says_how_to_free_a_slot_that_no_run_holds(client, drive, taken, unique):
    client.increment_concurrency_slots([unique], 1, "concurrency")

    with drive.process([item("a")], "--limit", unique):
        drive.until(lambda: f"prefect gcl update {unique} --active-slots 0" in drive.log.read_text())


def test_a_slot_that_the_server_did_not_take_back_is_freed_by_the_next_run(server, drive, taken, unique):
    server.gateway.rule = lambda line: 400 if "/decrement" in line else None
    drive([item("a")], "--limit", unique)
    server.gateway.rule = lambda line: None
    assert taken() == 1

    with drive.process([item("b")], "--limit", unique) as process:
        assert process.wait(180) == 0
    assert taken() == 0


@pytest.mark.parametrize(("status", "path"), [(401, "/increment"), (403, "/v2/concurrency_limits/")])
def test_a_refusal_to_use_the_limit_is_an_error(server, drive, remote, taken, unique, status, path):
    server.gateway.rule = lambda line: status if path in line else None

    result = drive([item("a")], "--limit", unique)

    assert (result.returncode, remote.jobs) == (1, [])
    assert f"refuses the use of the limit '{unique}' ({status})" in result.stderr


def test_a_lost_lease_cancels_nothing(server, client, drive, remote, unique, caplog):
    """The server does not know this lease, as after a restart. Its first renewal arrives once the job is running."""
    state = Pending()
    state.state_details.deployment_concurrency_lease_id = uuid.uuid4()
    run = client.create_flow_run(adf_pipeline, state=state)

    def hold_renewals(line):
        if "/renew" in line:
            wait_until(lambda: remote.jobs)

    def finish_the_job():
        try:
            wait_until(
                lambda: "lost this run's lease" in caplog.text or any(job.cancelled for job in remote.jobs)
            )
        finally:
            remote.jobs[0].finish()

    server.gateway.rule = hold_renewals
    parameters = {"pipeline": "marked", "factory": unique, "items": [item("a", HELD)], "poll": 0.1}
    with meanwhile(finish_the_job):
        run_flow(adf_pipeline, flow_run=run, parameters=parameters)

    assert [job.succeeded for job in remote.jobs] == [True]
    assert client.read_flow_run(run.id).state.is_completed()
