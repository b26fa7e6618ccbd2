import json
import ssl
import time
import uuid
from datetime import UTC, datetime
from http.client import RemoteDisconnected

import pytest
import requests
from azure.core.exceptions import ServiceRequestError
from urllib3.exceptions import MaxRetryError, NewConnectionError, ProxyError, ReadTimeoutError, SSLError

from slotwise.blocks import DataFactory
from slotwise.common.errors import SlotwiseError
from slotwise.flows.adf_pipeline import adf_pipeline
from slotwise.service import Attempt, Phase, ReplyLost, Unreachable
from slotwise.services.adf.adapter import AdfAdapter
from slotwise.services.adf.client import FactoryClient
from slotwise.testing import HELD, Promises, active, item, meanwhile, starts
from tests.support.adf import SECRET, PipelineRun
from tests.support.cloud import Fault, Reply
from tests.support.environment import ROOT
from tests.support.processes import run, wait_until


@pytest.fixture
def adf(drive, remote):
    return lambda *arguments: drive.slotwise("adf", *arguments, "--factory", remote.block, "--poll", 0.05)


class TestDataFactory(Promises):
    pass


def test_the_scripts_save_a_block_and_run_a_pipeline(remote, drive):
    values = {
        "SUBSCRIPTION_ID": "sub",
        "RESOURCE_GROUP": "group",
        "FACTORY_NAME": "works",
        "TENANT_ID": "tenant",
        "CLIENT_ID": "client",
        "CLIENT_SECRET": SECRET,
        "AUTHORITY_HOST": remote.url,
        "MANAGEMENT_URL": remote.url,
    }
    name = f"{remote.block}-2"
    run(
        "python", ROOT / "blocks/save_data_factory.py", name, env={f"AZURE_{k}": v for k, v in values.items()}
    )

    result = run("python", ROOT / "flows/adf_pipeline.py", "Plain", "--factory", name, "--format", "json")

    [row] = json.loads(result.stdout)
    assert (row["id"], row["state"]) == (remote.jobs[0].id, "Succeeded")
    assert f"/monitoring/pipelineruns/{row['id']}?factory=/subscriptions/sub/" in result.stderr
    assert SECRET not in result.stderr


def test_items_are_laid_over_the_shared_parameters(remote, adf, tmp_path):
    (tmp_path / "items.csv").write_text("Name;day\na;\nb;2\n")

    adf("plain", "--items", "items.csv", "--param", "day=1", "--param", "seconds=0", "--concurrency", 1)

    assert [job.parameters for job in remote.jobs] == [
        {"name": "a", "day": "1", "seconds": "0"},
        {"name": "b", "day": "2", "seconds": "0"},
    ]


def test_text_becomes_the_type_that_the_pipeline_declares(remote, adf):
    adf("typed", "--param", "rows=12", "full=TRUE", 'columns=["a=b"]', "code=007")

    assert remote.jobs[0].parameters == {"rows": 12, "full": True, "columns": ["a=b"], "code": "007"}


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["markd"], 1, "It has: marked"),
        (["plain", "--param", "dya=1"], 1, "Did you mean 'day'?"),
        (["plain", "--items", "items.csv"], 1, "items.csv:2: pipeline plain of"),
        (["plain", "--items", "absent.csv"], 1, "absent.csv: No such file"),
        (["typed", "--items", "items.csv"], 1, "items.csv:3: the pipeline declares rows as int"),
        (["typed", "--items", "items.csv", "--weight", "size"], 1, "no field 'size'"),
        (["typed", "--param", "key=x"], 1, "Key Vault"),
        (["plain", "--limit", "absent"], 1, "no global concurrency limit 'absent'"),
        (["plain", "--param", "day"], 2, "KEY=VALUE"),
        (["plain", "--concurrency", "0"], 2, "from 1 to"),
    ],
)
def test_a_mistake_is_reported_before_anything_starts(remote, adf, tmp_path, arguments, code, message):
    (tmp_path / "items.csv").write_text("rows\n1\n1.5\n")

    result = adf(*arguments)

    assert (result.returncode, result.stdout, remote.jobs) == (code, "", [])
    assert message in result.stderr


def test_a_wrong_secret_or_block_is_named(remote, drive, adf):
    remote.save_block(remote.block, client_secret="wrong")

    assert "AADSTS7000215" in adf("plain").stderr
    assert "no block data-factory/absent" in drive.slotwise("adf", "plain", "--factory", "absent").stderr


def test_the_error_is_the_failing_activitys_own(adf):
    result = adf("plain", "--param", "name=x", "fail=1")

    assert "Activity Copy failed with code 2200: boom in x" in result.stderr
    assert "Failed" in result.stdout


@pytest.fixture
def adapter(remote, drive):
    adapter = AdfAdapter(remote.block, "plain")
    adapter.check(1)
    return adapter


def attempt(**parameters):
    return Attempt(uuid.uuid4().hex, parameters, datetime.now(UTC))


def test_a_cancel_reaches_child_pipelines_and_is_followed_to_its_end(remote, adapter):
    remote.passing_reads = 1
    run_id = adapter.start(attempt(seconds=HELD))

    seen = [adapter.status(run_id), adapter.status(run_id)]
    adapter.cancel(run_id)
    seen += [adapter.status(run_id), adapter.status(run_id)]

    assert [(each.phase, each.label, each.message) for each in seen] == [
        (Phase.ACTIVE, "Queued", ""),
        (Phase.ACTIVE, "InProgress", ""),
        (Phase.ACTIVE, "Canceling", ""),
        (Phase.CANCELLED, "Cancelled", ""),
    ]
    assert [(job.cancelled, job.recursive) for job in remote.jobs] == [(True, True)]


def test_cancelling_a_run_that_has_ended_is_no_error_but_a_refusal_is(remote, adapter):
    run_id = adapter.start(attempt())
    adapter.cancel(run_id)

    remote.fail("cancel", Fault(403))
    with pytest.raises(SlotwiseError, match="403"):
        adapter.cancel(run_id)


def test_a_lost_start_is_found_by_its_request_id_before_any_listing_shows_it(remote, adapter):
    lost, remote.lag = attempt(name="x"), 3600
    remote.fail("start", Fault(after=True))
    with pytest.raises(ReplyLost):
        adapter.start(lost)

    assert adapter.find(lost) == [remote.jobs[0].id]
    assert adapter.find(attempt(name="x")) == []


@pytest.mark.parametrize("page", [b"<html>Sign in to the proxy</html>", b"{}"])
def test_a_start_that_is_answered_without_a_run_id_is_a_lost_reply(remote, adapter, page):
    remote.answer = lambda *request: Reply(200, page)

    with pytest.raises(ReplyLost):
        adapter.start(attempt())


@pytest.mark.parametrize("pipeline", ["marked", "plain"])
def test_a_lost_start_is_found_in_a_late_listing_past_its_first_page(remote, adf, pipeline):
    for number in range(120):
        remote.runs[str(number)] = remote.add_job(
            str(number), {"name": "other"}, PipelineRun, pipeline=pipeline
        )
    remote.lag, remote.uses_request_id = 1.5, False
    remote.fail("start", Fault(after=True))

    assert adf(pipeline, "--param", "name=x").returncode == 0
    assert starts(remote)["x"] == 1


def test_without_a_marker_neither_an_older_run_nor_an_equal_items_is_taken_for_a_lost_start(remote, drive):
    twin, remote.uses_request_id = item("twin", 0.2), False
    remote.runs["old"] = remote.add_job("old", twin, PipelineRun, pipeline="plain", start=time.time() - 20)
    remote.fail("start", Fault(500))

    runs = adf_pipeline("plain", remote.block, items=[twin] * 3, poll=0.05)

    assert {each.id for each in runs} == {job.id for job in remote.jobs[1:]}
    assert starts(remote) == {"twin": 4}


def test_without_a_marker_two_candidates_stop_the_item_and_are_listed(remote, adf):
    def a_stranger_starts_the_same(kind):
        if kind == "list" and "stranger" not in remote.runs:
            remote.runs["stranger"] = remote.add_job("stranger", {"name": "x"}, PipelineRun, pipeline="plain")

    remote.chaos, remote.uses_request_id = a_stranger_starts_the_same, False
    remote.fail("start", Fault(after=True))

    result = adf("plain", "--param", "name=x")

    assert result.returncode == 1
    assert f"{remote.jobs[0].id}, stranger" in result.stderr
    assert remote.calls["start"] == 1


@pytest.mark.parametrize("pipeline", ["marked", "plain"])
def test_a_listing_without_parameters_neither_hides_our_run_nor_passes_off_another(remote, adf, pipeline):
    def a_stranger_starts_another(kind):
        if kind == "list" and "stranger" not in remote.runs:
            remote.runs["stranger"] = remote.add_job(
                "stranger", {"name": "y"}, PipelineRun, pipeline=pipeline
            )

    remote.chaos = a_stranger_starts_another
    remote.lists_parameters = remote.uses_request_id = False
    remote.fail("start", Fault(503), Fault(after=True))

    result = adf(pipeline, "--param", "name=x", "--format", "json")

    assert starts(remote) == {"x": 1, "y": 1}
    assert json.loads(result.stdout)[0]["id"] == remote.jobs[1].id


@pytest.mark.parametrize(
    ("reason", "kind"),
    [
        (NewConnectionError(None, "refused"), Unreachable),
        (ProxyError("Unable to connect to proxy", NewConnectionError(None, "refused")), Unreachable),
        (ProxyError("Unable to connect to proxy", RemoteDisconnected()), ReplyLost),
        (SSLError(ssl.SSLCertVerificationError()), Unreachable),
        (SSLError(ssl.SSLEOFError()), ReplyLost),
        (ReadTimeoutError(None, "", "timed out"), ReplyLost),
    ],
)
def test_a_request_counts_as_never_sent_only_where_no_connection_was_made(remote, reason, kind):
    cause = requests.ConnectionError(MaxRetryError(None, "", reason))

    with pytest.raises(kind), FactoryClient(DataFactory.load(remote.block)).client():
        raise ServiceRequestError(cause, error=cause)


def test_a_full_queue_is_a_wait(remote, drive):
    remote.turn_away = 2

    assert drive([item("a")]).returncode == 0
    assert [job.succeeded for job in remote.jobs] == [False, False, True]


def test_an_activity_that_was_throttled_is_a_failure_not_a_full_queue(remote, drive):
    remote.message = "Operation on target Copy failed: the request was throttled by the source"
    remote.fail("activities", Fault(200))

    assert drive([item("a", fail=1)]).returncode == 1
    assert len(remote.jobs) == 1


def test_a_token_that_stops_working_is_replaced(remote, drive):
    def revoke():
        wait_until(lambda: active(remote))
        remote.tokens.clear()
        remote.jobs[0].finish()

    with meanwhile(revoke):
        result = drive([item("a", HELD), item("b")], "--concurrency", 1)

    assert result.returncode == 0, result.stderr
