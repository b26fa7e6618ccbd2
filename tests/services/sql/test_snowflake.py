"""Snowflake's asynchronous queries. fakesnow ends each query at once, so routes here say how it stands."""

from types import SimpleNamespace

import pytest
from fakesnow.server import app
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from tests.support import snowflake
from tests.support.processes import forked, wait_until


@pytest.fixture
def account(monkeypatch):
    """`state` is that of every query, and `lose` drops that many replies to an INSERT."""
    account = SimpleNamespace(state={"status": "SUCCESS"}, polled=[], aborted=[], lose=0)

    async def status(request):
        account.polled.append(request.path_params["id"])
        return JSONResponse({"success": True, "data": {"queries": [account.state]}})

    async def abort(request):
        account.aborted.append(request.path_params["id"])
        account.state = {
            "status": "FAILED_WITH_ERROR",
            "errorCode": "604",
            "errorMessage": "SQL execution canceled",
        }
        return JSONResponse({"success": True})

    async def query(request):
        reply = await snowflake.query(request)
        account.lose -= 1
        return Response(status_code=503) if account.lose >= 0 else reply

    routes = [
        Route("/monitoring/queries/{id}", status),
        Route("/queries/{id}/abort-request", abort, methods=["POST"]),
        Route("/queries/v1/query-request", query, methods=["POST"]),
    ]
    monkeypatch.setattr(app.router, "routes", routes + app.router.routes)
    return account


SCRIPT = "INSERT INTO t VALUES (1); SELECT n FROM t"


def test_after_a_kill_resume_follows_the_query_by_its_id(snow, account):
    snow("CREATE TABLE t (n INT)")
    account.state, account.polled = {"status": "RUNNING"}, []
    with forked(snow.arguments(SCRIPT)) as process:
        wait_until(lambda: account.polled or process.poll() is not None)
    first, account.state, account.polled = account.polled[0], {"status": "SUCCESS"}, []

    assert snow.rows(SCRIPT, "--resume", file="s.sql") == [(1,)]
    assert account.polled[0] == first


@pytest.mark.parametrize("create", ["CREATE SCHEMA", "CREATE SCHEMA IF NOT EXISTS"])
def test_a_resumed_script_goes_on_in_the_schema_that_it_created(snow, create):
    script = f"CREATE TABLE t (n INT); {create} new; CREATE TABLE t (n INT); INSERT INTO t SELECT "
    assert snow(script + "nothing").returncode == 1

    assert snow(script + "1", "--resume").returncode == 0

    assert snow.rows("SELECT (SELECT count(*) FROM public.t) AS a, (SELECT count(*) FROM new.t) AS b") == [
        (0, 1)
    ]


def test_a_timeout_aborts_the_query(snow, account):
    account.state = {"status": "RESUMING_WAREHOUSE"}

    result = snow("SELECT 1; SELECT 2", "--timeout", 6)

    assert "1 Cancelled" in result.stderr
    assert account.aborted == [*{*account.polled}] != []


def test_a_query_that_fails_later_shows_snowflakes_message(snow, account):
    account.state = {"status": "FAILED_WITH_ERROR", "errorCode": "100051", "errorMessage": "Division by zero"}

    error = snow("\nSELECT 1").stderr

    assert "Division by zero" in error.partition("s.sql:2: 100051")[2]


def test_a_write_whose_reply_was_lost_is_sent_by_nobody_again(snow, account):
    snow("CREATE TABLE t (n INT)")
    account.lose = 1

    for flags in (["--retries", 2], ["--resume"]):
        assert "s.sql:1: Whether this write ran cannot be told" in snow(SCRIPT, *flags).stderr

    assert snow.rows("SELECT n FROM t") == [(1,)]
