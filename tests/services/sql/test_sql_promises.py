from types import SimpleNamespace

import pytest
from fakesnow.server import app

from slotwise.testing import Promises
from tests.services.sql.stand_ins import DuckDBJobs, SnowflakeJobs
from tests.support.databricks_sql import READ_JOB, WRITE_JOB, SqlWorkspace


@pytest.fixture
def remote(request, server, unique, tmp_path):
    with SqlWorkspace() as workspace:
        yield workspace.as_remote(unique, tmp_path, request.cls.compute, request.cls.script)


LOST_REPLY = "test_a_lost_reply_to_a_start_never_makes_a_second_run"
THROTTLING = "test_throttling_and_failed_polls_fail_nothing"
RESUME = "test_after_a_kill_resume_reattaches_keeps_what_succeeded_and_runs_the_rest"
CANCEL = "test_cancel_reaches_what_a_killed_run_left_even_a_start_it_never_heard_back_from"
EDIT = "test_after_a_kill_an_edit_of_the_list_neither_repeats_nor_loses_an_item"
SAME_COMMAND = "test_after_a_kill_the_same_command_starts_nothing_and_says_how_to_go_on"
KILLS = [RESUME, CANCEL, EDIT, SAME_COMMAND]


class TestWarehouse(Promises):
    compute, script = "warehouse", WRITE_JOB
    cannot_hold = {
        LOST_REPLY: "A write that the history never lists is left in doubt, so the run stops there."
    }


class TestWarehouseReads:
    compute, script = "warehouse", READ_JOB
    test_a_lost_reply_to_a_start_never_makes_a_second_run = getattr(Promises, LOST_REPLY)


class TestCluster(Promises):
    compute, script = "cluster", WRITE_JOB


# A job notes its start and end through a second connection, so that a failure does not roll the note back.
JOBS = """
CREATE EXTENSION dblink;
CREATE TABLE jobs (id serial, name text, start float, seconds float, stop float, outcome text);
CREATE FUNCTION clock() RETURNS float RETURN extract(epoch FROM clock_timestamp());
CREATE PROCEDURE job(called text, wanted float, fail int) LANGUAGE plpgsql AS $$
DECLARE me int; ending text := 'succeeded';
BEGIN
  PERFORM dblink_connect('{url}');
  BEGIN
    SELECT id INTO me FROM dblink(format(
      'INSERT INTO jobs (name, start, seconds) VALUES (%L, clock(), %L) RETURNING id', called, wanted
    )) AS new(id int);
    WHILE (SELECT clock() < start + seconds FROM jobs WHERE id = me) LOOP PERFORM pg_sleep(0.02); END LOOP;
    IF (SELECT count(*) <= fail FROM jobs WHERE name = called) THEN ending := 'boom in ' || called; END IF;
  EXCEPTION WHEN query_canceled THEN ending := 'cancelled';
  END;
  PERFORM dblink_exec(format('UPDATE jobs SET stop = clock(), outcome = %L WHERE id = %s', ending, me));
  IF ending <> 'succeeded' THEN RAISE '%', ending; END IF;
END $$
"""


class Postgres:
    def __init__(self, pg, folder):
        (folder / "job.sql").write_text(WRITE_JOB)
        self.ask, self.env = pg.ask, {}
        self.command = ["sql", folder / "job.sql", "--connection", pg.connection]
        pg.ask(JOBS.format(url=pg.url))

    def fail(self, kind, *faults):
        """A driver's connection has no HTTP requests to fail."""

    @property
    def jobs(self):
        return [
            SimpleNamespace(
                name=name,
                start=start,
                end=stop,
                active=stop is None,
                succeeded=outcome == "succeeded",
                cancelled=outcome == "cancelled",
                finish=lambda job=job: self.ask(f"UPDATE jobs SET seconds = 0 WHERE id = {job}"),
            )
            for job, name, start, _, stop, outcome in self.ask("SELECT * FROM jobs ORDER BY id")
        ]


NO_REQUESTS = "A driver's connection has no HTTP requests to fail."
NO_HANDLE = "A statement belongs to its connection, which no other process can take over."


class TestPostgres(Promises):
    """test_postgres.py shows what it does in place of the promises about lost replies and kills."""

    cannot_hold = {LOST_REPLY: NO_REQUESTS, THROTTLING: NO_REQUESTS, **dict.fromkeys(KILLS, NO_HANDLE)}

    @pytest.fixture
    def remote(self, pg, tmp_path):
        return Postgres(pg, tmp_path)


class TestDuckDB(Promises):
    cannot_hold = {
        **dict.fromkeys([LOST_REPLY, THROTTLING], "DuckDB runs inside the process, with no requests."),
        **dict.fromkeys(KILLS, "A statement ends with its process, so nothing is left to follow."),
    }

    @pytest.fixture
    def remote(self, server, tmp_path):
        return DuckDBJobs(tmp_path)


class TestSnowflake(Promises):
    """test_snowflake.py shows that such a write is never sent again, and that one with an id is followed."""

    cannot_hold = dict.fromkeys(
        [LOST_REPLY, THROTTLING, RESUME, CANCEL],
        "Only the reply to a write holds its query id, so a write with no such reply is left in doubt.",
    )

    @pytest.fixture
    def remote(self, snow, tmp_path, monkeypatch):
        jobs = SnowflakeJobs(snow.connection, tmp_path)
        monkeypatch.setattr(app.router, "routes", jobs.routes + app.router.routes)
        return jobs
