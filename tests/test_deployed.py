"""The production shape: a Prefect server on PostgreSQL, `prefect deploy`, real workers, and the UI in a browser."""

import json
import re
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import duckdb
import pytest
import yaml
from playwright.sync_api import expect
from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.settings import PREFECT_API_URL, temporary_settings
from prefect.states import AwaitingRetry, Cancelling, Crashed, Pending, Suspended

from slotwise.cli import main
from slotwise.server.links import link_to
from slotwise.server.recovery import recoveries
from slotwise.testing import HELD, active, item, starts
from tests.support.adf import Factory
from tests.support.browser import browser_page
from tests.support.databricks import Workspace
from tests.support.environment import ROOT
from tests.support.postgres import postgres
from tests.support.processes import BIN, for_prefect, prefect_server, run, run_forked, running, wait_until
from tests.support.site import Site

PRICES = "date,open,volume\n2024-01-02,10.5,100\n2024-01-03,11.5,200\n"


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with postgres() as database, prefect_server(folder / "server", env=for_prefect(database)) as url:
        site = Site(url, folder)
        clone = folder / "clone"
        shutil.copytree(ROOT, clone, symlinks=True, ignore=shutil.ignore_patterns(".*", "tests", "*.duckdb"))
        site.prefect("work-pool", "create", "slotwise", "--type", "process")
        listed = yaml.safe_load((ROOT / "prefect.yaml").read_text())["deployments"]
        names = [
            f"{each['entrypoint'].partition(':')[2].replace('_', '-')}/{each['name']}" for each in listed
        ]
        site.prefect("deploy", *(f"--name={name}" for name in names), cwd=clone)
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
        deployed.have_workers(2)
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


def test_cancel_in_the_ui_reaches_the_remote_runs_also_with_recovery_on(site, recovery, factory, unique):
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
    assert len(site.claims(run_id)) == 1
    wait_until(lambda: task_states(run_id) == ["Cancelled"] * 3)


def task_states(run_id):
    with get_client(sync_client=True) as client:
        found = client.read_task_runs(flow_run_filter=FlowRunFilter(id={"any_": [run_id]}))
    return [each.state_name for each in found]


def test_pause_in_the_ui_lets_what_runs_end_and_starts_the_rest_only_on_resume(site, factory, unique):
    items = [item("running", HELD), item("rest")]
    run_id = site.start(
        "adf-pipeline/on-demand", pipeline="marked", factory=unique, items=items, concurrency=1, poll=0.1
    )
    site.until(run_id, lambda: active(factory))
    process = site.process_of(run_id)

    with get_client(sync_client=True) as client:
        client.set_flow_run_state(run_id, Suspended(timeout_seconds=300), force=True)
        wait_until(lambda: any("nothing more starts" in log.read_text() for log in site.folder.glob("*.log")))
        factory.jobs[0].finish()
        process.wait(60)
        wait_until(lambda: task_states(run_id) == ["Completed"])
        assert (site.state(run_id).name, starts(factory)) == ("Suspended", {"running": 1})
        client.resume_flow_run(run_id)

    assert site.end(run_id).is_completed()
    assert starts(factory) == {"running": 1, "rest": 1}


def test_a_browser_submits_a_form_and_reads_a_finished_and_a_failed_run(site, tmp_path):
    """It leaves screenshots in its temporary folder."""
    database, text = str(tmp_path / "ui.duckdb"), "stock_data <b>x</b> *y* _z_ [a](b)"
    command = ["sql", "--query", "SELECT * FROM no_such_table", "--connection", database]
    failed = run_forked(*command, env={"PREFECT_API_URL": site.url})

    def fill(name, tab, value):
        field = page.locator("div.group", has=page.locator("label", has_text=re.compile(rf"^{name} ")))
        field.get_by_role("tab", name=tab).click()
        field.get_by_role("textbox").fill(value)

    with browser_page() as page, get_client(sync_client=True) as client:
        deployment = client.read_deployment_by_name("sql-script/on-demand")
        page.goto(f"{site.url.removesuffix('/api')}/v2/deployments/deployment/{deployment.id}/run")
        fill("query", "str", "SELECT :text AS shown")
        fill("param", "JSON", json.dumps({"text": text}))
        # A refusal's pop-up covers the button, and stays while the mouse is on it.
        submit = partial(page.get_by_role("button", name="Submit").press, "Enter")
        submit()
        refusal = page.locator("form").get_by_text("'connection' is a required property")
        expect(refusal).to_be_visible()
        page.screenshot(path=tmp_path / "form.png")
        page.get_by_label("connection").fill(database)
        expect(refusal).to_be_hidden()
        with page.expect_response(lambda reply: reply.url.endswith("/create_flow_run") and reply.ok) as made:
            submit()
        run_id = made.value.json()["id"]
        page.goto("about:blank")
        assert site.end(run_id).is_completed()

        page.goto(f"{link_to(client.read_flow_run(run_id))}?tab=Artifacts")
        page.get_by_text("sql ui.duckdb: The result, 1 row").click()
        expect(page.get_by_role("cell")).to_have_text([text])
        page.screenshot(path=tmp_path / "finished.png")

        page.goto(re.search(r"View at (\S+)", failed.stderr)[1])
        expect(page.get_by_text(re.compile(r"^\s*To continue this run")).last).to_be_visible()
        expect(page.get_by_text("no_such_table does not exist").last).not_to_contain_text("\\n")
        page.screenshot(path=tmp_path / "failed.png")
        assert "/v2/" in page.url


@pytest.fixture
def recovery(site):
    assert main(["recovery", "on", "--after", "10"]) == 0


@pytest.fixture
def no_recovery(site):
    assert main(["recovery", "off"]) == 0


def test_with_recovery_on_a_run_outlasts_a_dead_worker_an_eviction_and_a_false_alarm(
    site, recovery, factory, unique
):
    items = [item("done"), item("a", HELD), item("b", HELD), item("rest")]
    run_id = site.start(
        "adf-pipeline/on-demand", pipeline="marked", factory=unique, items=items, concurrency=2, poll=0.5
    )
    site.until(run_id, lambda: {job.name for job in active(factory)} == {"a", "b"})

    # Each fault comes in the first moments of the process that has recovered from the one before.
    for fault in (site.kill_worker_of, site.evict_worker_of):
        owners = len(site.claims(run_id))
        fault(run_id)
        site.have_workers(2)
        wait_until(lambda: site.claims(run_id)[owners:])  # noqa: B023
    replaced = site.freeze_until_replaced(run_id)
    replaced.wait(60)
    assert len(active(factory)) == 2
    for job in active(factory):
        job.finish()

    assert site.end(run_id).is_completed()
    assert starts(factory) == {"done": 1, "a": 1, "b": 1, "rest": 1}


def test_an_eviction_on_a_kubernetes_pool_hands_over_and_is_counted_with_recovery_off_too(
    site, no_recovery, factory, unique
):
    parameters = {"pipeline": "marked", "factory": unique, "items": [item("a", HELD)], "poll": 0.1}
    with get_client(sync_client=True) as client:
        deployment = client.read_deployment_by_name("adf-pipeline/on-demand")
        # No worker takes a Pending run. Its pod's command is started here, with the variable that the worker sets.
        run_id = client.create_flow_run_from_deployment(
            deployment.id, parameters=parameters, state=Pending()
        ).id
        env = site.env | {
            "PREFECT__FLOW_RUN_ID": run_id,
            "PREFECT_FLOW_RUN_EXECUTE_SIGTERM_BEHAVIOR": "reschedule",
        }
        with running([BIN / "prefect", "flow-run", "execute"], env, cwd=site.folder) as pod:
            site.until(run_id, lambda: active(factory))
            pod.terminate()
            assert pod.wait() == 0
        site.until(run_id, lambda: len(site.claims(run_id)) == 2)
        factory.jobs[0].finish()

        assert site.end(run_id).is_completed()
        assert [job.succeeded for job in factory.jobs] == [True]
        assert recoveries(client, run_id) == (1, False)


def test_a_run_that_is_marked_as_crashed_twice_for_one_silence_is_scheduled_again(site, recovery, unique):
    with get_client(sync_client=True) as client:
        # This deployment has no work pool, so no worker takes its run.
        deployment = client.create_deployment(client.create_flow_from_name(unique), unique)
        run_id = client.create_flow_run_from_deployment(deployment).id
        client.set_flow_run_state(run_id, AwaitingRetry(message="Recovering from a crash."))
        client.set_flow_run_state(run_id, Crashed(message="No heartbeat came for 10 s."))
        assert any(state.is_crashed() for state in client.read_flow_run_states(run_id))

    wait_until(lambda: site.state(run_id).name == "AwaitingRetry", seconds=60)


def test_a_failed_deployed_run_is_continued_by_the_command_in_its_error(site, factory, unique):
    items = [item("good"), item("flaky", fail=1)]
    failed = site.end(
        site.start("adf-pipeline/on-demand", pipeline="marked", factory=unique, items=items, poll=0.1)
    )

    resumed = run_forked(*failed.message.split()[-2:], env={"PREFECT_API_URL": site.url})

    assert resumed.returncode == 0, resumed.stderr
    assert starts(factory) == {"good": 1, "flaky": 2}


def test_the_platform_killed_in_the_middle_and_retried_runs_nothing_remote_twice(
    site, no_recovery, factory, unique, tmp_path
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


def test_doctor_finds_the_pool_its_workers_and_every_saved_block(site, recovery, factory, unique):
    with get_client(sync_client=True) as client:
        wait_until(lambda: client.read_workers_for_work_pool("slotwise"))

    def findings():
        result = run("slotwise", "doctor", "--format", "json", env=site.env)
        return result.returncode, {row["check"]: row for row in json.loads(result.stdout)}

    site.prefect("work-pool", "pause", "slotwise")
    code, rows = findings()
    site.prefect("work-pool", "resume", "slotwise")

    assert (code, rows["recovery"]["result"]) == (1, "on")
    assert rows["work pool slotwise"]["fix"] == "prefect work-pool resume slotwise"
    assert [rows[check]["result"] for check in ("server", "worker", f"data-factory/{unique}")] == ["ok"] * 3
