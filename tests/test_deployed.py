"""The production shape: a Prefect server on PostgreSQL, `prefect deploy --all`, and real workers."""

import json
import shutil
import threading
import uuid
from contextlib import ExitStack
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import duckdb
import psutil
import pytest
from prefect import get_client
from prefect.settings import PREFECT_API_URL, temporary_settings
from prefect.states import Cancelling, Crashed

from slotwise.testing import HELD, active, item, starts
from tests.support.adf import Factory
from tests.support.cloud import authority
from tests.support.databricks import Workspace
from tests.support.environment import ROOT
from tests.support.postgres import postgres
from tests.support.processes import BIN, for_prefect, prefect_server, run, running, wait_until

PRICES = "date,open,volume\n2024-01-02,10.5,100\n2024-01-03,11.5,200\n"


class Site:
    def __init__(self, url, folder):
        self.url, self.folder = url, folder
        self.env = {
            "PREFECT_API_URL": url,
            "PREFECT_HOME": folder / "worker-home",
            "PREFECT_WORKER_QUERY_SECONDS": "1",
            "REQUESTS_CA_BUNDLE": authority()[1],
        }
        self.workers = {}
        self.stack = ExitStack()

    def prefect(self, *arguments, cwd=None):
        result = run("prefect", "--no-prompt", *arguments, env=self.env, cwd=cwd or self.folder)
        assert result.returncode == 0, result.stdout + result.stderr

    def add_worker(self, name):
        log = self.stack.enter_context((self.folder / f"{name}.log").open("w"))
        command = [BIN / "prefect", "worker", "start", "--pool", "slotwise", "--name", name]
        self.workers[name] = self.stack.enter_context(
            running(command, self.env, cwd=self.folder, stdout=log, stderr=log)
        )

    def kill_worker_of(self, run_id):
        """As when its machine dies: the worker and the flow's process go at once, with no word to the server."""
        for name, worker in self.workers.items():
            if str(run_id) in (self.folder / f"{name}.log").read_text():
                for process in [parent := psutil.Process(worker.pid), *parent.children(recursive=True)]:
                    process.kill()
                return self.workers.pop(name)
        raise AssertionError("no worker has the run")

    def start(self, deployment, **parameters):
        with get_client(sync_client=True) as client:
            found = client.read_deployment_by_name(deployment)
            return client.create_flow_run_from_deployment(found.id, parameters=parameters).id

    def retry(self, run_id):
        """What the UI's Retry button does, once the run has been marked as crashed."""
        with get_client(sync_client=True) as client:
            client.set_flow_run_state(run_id, Crashed(), force=True)
        self.prefect("flow-run", "retry", run_id)

    def until(self, run_id, condition):
        wait_until(lambda: condition() or self.state(run_id).is_final())
        assert condition(), self.state(run_id).message

    def state(self, run_id):
        with get_client(sync_client=True) as client:
            return client.read_flow_run(run_id).state

    def end(self, run_id):
        wait_until(lambda: self.state(run_id).is_final())
        return self.state(run_id)


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with postgres() as database, prefect_server(folder / "server", env=for_prefect(database)) as url:
        site = Site(url, folder)
        clone = folder / "clone"
        shutil.copytree(ROOT, clone, symlinks=True, ignore=shutil.ignore_patterns(".*", "tests", "*.duckdb"))
        site.prefect("work-pool", "create", "slotwise", "--type", "process")
        site.prefect("deploy", "--all", cwd=clone)
        # A worker on another machine has no such folder.
        shutil.rmtree(clone)
        with site.stack:
            yield site


@pytest.fixture
def site(deployed):
    """Two live workers, and this process pointed at their server."""
    with temporary_settings({PREFECT_API_URL: deployed.url}):
        with get_client(sync_client=True) as client:
            # The daily run would fetch real prices if this ran at midnight.
            daily = client.read_deployment_by_name("stock-etl/daily")
            client.pause_deployment(daily.id)
        while len(deployed.workers) < 2:
            deployed.add_worker(f"worker-{uuid.uuid4().hex[:6]}")
        yield deployed


@pytest.fixture
def factory(site, unique):
    with Factory() as service:
        service.save_block(unique)
        yield service


def test_the_daily_deployment_runs_at_midnight_one_at_a_time_and_loads_from_a_url(site, tmp_path):
    with get_client(sync_client=True) as client:
        daily = client.read_deployment_by_name("stock-etl/daily")
    assert [(each.schedule.cron, each.schedule.timezone) for each in daily.schedules] == [
        ("0 0 * * *", "UTC")
    ]
    assert (daily.global_concurrency_limit.limit, daily.concurrency_options.collision_strategy) == (
        1,
        "CANCEL_NEW",
    )
    for ticker in daily.parameters["tickers"]:
        (tmp_path / f"{ticker}_data.csv").write_text(PRICES)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as web:
        threading.Thread(target=web.serve_forever, daemon=True).start()
        state = site.end(
            site.start("stock-etl/daily", source=f"http://127.0.0.1:{web.server_port}/{{ticker}}_data.csv")
        )
        web.shutdown()

    assert state.is_completed(), state.message
    [warehouse] = site.folder.rglob("stocks.duckdb")
    with duckdb.connect(warehouse) as database:
        rows = database.sql("SELECT ticker, open FROM stock_data ORDER BY 1").fetchall()
    assert rows == [("AAPL", 11.5), ("CVX", 11.5), ("FOX", 11.5)]


def test_cancel_in_the_ui_reaches_the_remote_runs(site, factory, unique):
    items = [item(f"i{n}", HELD) for n in range(5)]
    run_id = site.start(
        "adf-pipeline/on-demand", pipeline="marked", factory=unique, items=items, concurrency=3
    )
    site.until(run_id, lambda: len(active(factory)) == 3)

    with get_client(sync_client=True) as client:
        client.set_flow_run_state(run_id, Cancelling())

    assert site.end(run_id).is_cancelled()
    wait_until(lambda: not active(factory), seconds=60)
    assert [job.cancelled for job in factory.jobs] == [True] * 3


def test_when_a_worker_dies_the_other_reattaches_to_its_fan_out(site, factory, unique):
    items = [item("done"), item("a", HELD), item("b", HELD), item("rest")]
    run_id = site.start(
        "adf-pipeline/on-demand", pipeline="marked", factory=unique, items=items, concurrency=2, poll=0.1
    )
    site.until(run_id, lambda: {job.name for job in active(factory)} == {"a", "b"})

    site.kill_worker_of(run_id)
    reads = factory.calls["definition"]
    site.retry(run_id)
    site.until(run_id, lambda: factory.calls["definition"] > reads)
    for job in active(factory):
        job.finish()

    assert site.end(run_id).is_completed()
    assert starts(factory) == {"done": 1, "a": 1, "b": 1, "rest": 1}


def test_the_platform_killed_in_the_middle_and_retried_runs_nothing_remote_twice(
    site, factory, unique, tmp_path
):
    (tmp_path / "ACME.csv").write_text(PRICES)
    with Workspace() as workspace:
        workspace.save_block(unique)
        workspace.durations = {None: float(HELD)}
        blocks = {"pipeline": "marked", "factory": unique, "job": "nightly", "credentials": unique}
        places = {"source": str(tmp_path / "ACME.csv"), "warehouse": str(tmp_path / "w.duckdb")}
        run_id = site.start("stock-platform/on-demand", **blocks, **places)
        site.until(run_id, lambda: active(workspace))

        site.kill_worker_of(run_id)
        reads = workspace.calls["definition"]
        site.retry(run_id)
        site.until(run_id, lambda: workspace.calls["definition"] > reads)
        workspace.jobs[0].finish()

        assert site.end(run_id).is_completed()
        assert (len(factory.jobs), len(workspace.jobs)) == (1, 1)
    with duckdb.connect(tmp_path / "w.duckdb") as database:
        assert database.sql("SELECT ticker, open FROM stock_data").fetchall() == [("ACME", 11.5)]


def test_doctor_finds_the_pool_its_workers_and_every_saved_block(site, factory, unique):
    def findings():
        result = run("slotwise", "doctor", "--format", "json", env=site.env)
        return result.returncode, {row["check"]: row for row in json.loads(result.stdout)}

    site.prefect("work-pool", "pause", "slotwise")
    code, rows = findings()
    site.prefect("work-pool", "resume", "slotwise")

    assert code == 1
    assert rows["work pool slotwise"]["fix"] == "prefect work-pool resume slotwise"
    assert [rows[check]["result"] for check in ("server", "worker", f"data-factory/{unique}")] == ["ok"] * 3
