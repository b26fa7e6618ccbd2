"""Jobs that write, on Snowflake's stand-in and on DuckDB, as the promises need them."""

import asyncio
import gzip
import json
import os
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path

import duckdb
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from tests.support.cloud import Cloud
from tests.support.databricks_sql import WRITE_JOB


class SnowflakeJobs(Cloud):
    """Routes to put before fakesnow's own, which would end each query at once."""

    def __init__(self, connection, folder):
        super().__init__()
        (folder / "job.sql").write_text(WRITE_JOB)
        self.command, self.env = ["sql", folder / "job.sql", "--connection", connection], {}
        self.routes = [
            Route("/queries/v1/query-request", self.with_faults("start", self.call), methods=["POST"]),
            Route("/monitoring/queries/{id}", self.with_faults("read", self.status)),
            Route("/queries/{id}/abort-request", self.with_faults("cancel", self.abort), methods=["POST"]),
            Route("/queries/{id}/result", self.with_faults("result", self.result)),
        ]

    def with_faults(self, kind, answer):
        async def respond(request):
            if fault := self.faults[kind] and self.faults[kind].popleft():
                if fault.until:
                    await asyncio.to_thread(fault.until.wait, 120)
                return Response(status_code=fault.status or 502, headers=fault.headers)
            job = next((job for job in self.jobs if job.id == request.path_params.get("id")), None)
            return JSONResponse({"success": True, "data": answer(job or await request.body())})

        return respond

    def call(self, body):
        request = json.loads(gzip.decompress(body))
        given = [each["value"] for each in request.get("bindings", {}).values()]
        job = given and self.add_job(
            str(uuid.uuid4()), dict(zip(["name", "seconds", "fail"], given, strict=True))
        )
        return {"queryId": job.id if job else str(uuid.uuid4()), "rowtype": [], "rowset": []}

    def status(self, job):
        code, message = ("604", "SQL execution canceled") if job.cancelled else ("100132", job.error)
        failed = {"status": "FAILED_WITH_ERROR", "errorCode": code, "errorMessage": message}
        return {
            "queries": [
                {"status": "RUNNING"} if job.active else {"status": "SUCCESS"} if job.succeeded else failed
            ]
        }

    def abort(self, job):
        job.cancel()

    def result(self, job):
        return {"queryId": job.id, "rowtype": [], "rowset": [], "total": 0}


# A job is a transaction that inserts what it reads from a named pipe, for as long as the test writes to that.
DUCKDB_JOB = """
BEGIN;
SET VARIABLE job = '{folder}/' || nextval('jobs');
COPY (SELECT :name AS name, :seconds AS seconds, :fail AS fail) TO (getvariable('job') || '.json') (FORMAT json);
INSERT INTO lines SELECT if(line = 'ok', line, error(line)) FROM read_csv(
    getvariable('job') || '.pipe', columns = {{line: 'VARCHAR'}}, auto_detect = false, header = false,
    parallel = false, buffer_size = 4096, max_line_size = 1024
);
COMMIT;
"""


class DuckDBJobs(Cloud):
    def __init__(self, folder):
        super().__init__()
        (folder / "job.sql").write_text(DUCKDB_JOB.format(folder=folder))
        duckdb.connect(folder / "jobs.duckdb").execute(
            "CREATE SEQUENCE jobs; CREATE TABLE lines (line TEXT)"
        ).close()
        self.command, self.env = ["sql", folder / "job.sql", "--connection", folder / "jobs.duckdb"], {}
        for number in range(1, 16):
            os.mkfifo(pipe := Path(folder, f"{number}.pipe"))
            threading.Thread(target=self.serve, args=[pipe], daemon=True).start()

    def serve(self, pipe):
        # A number comes again after a transaction that failed.
        while True:
            self.serve_one_job(pipe)
            os.mkfifo(new := pipe.with_suffix(".new"))
            new.replace(pipe)

    def serve_one_job(self, pipe):
        # The open returns when a statement opens the other end, and a write fails once that has been interrupted.
        with pipe.open("wb", buffering=0) as lines, suppress(BrokenPipeError):
            with self.lock:
                job = self.add_job(pipe.stem, json.loads(pipe.with_suffix(".json").read_text()))
            try:
                while job.active:
                    lines.write(b"ok\n" * 4096)
                    time.sleep(0.02)
                lines.write(f"{job.error or 'ok'}\n".encode())
            finally:
                job.cancel()
