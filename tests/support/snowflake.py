"""fakesnow's server, which the real Snowflake connector talks to over HTTP. It runs SQL on DuckDB."""

import gzip
import io
import json
import re
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cache
from threading import Thread

import uvicorn
from starlette.responses import JSONResponse
from starlette.routing import Route

from tests.support.processes import free_port, wait_until


class Snowflake:
    def __init__(self, port):
        self.address = {"host": "127.0.0.1", "port": port, "protocol": "http"}

    def block(self, database, **credentials):
        """An unsaved connector. Logging in creates `database`, so each test can have its own."""
        from prefect_snowflake import SnowflakeConnector, SnowflakeCredentials

        return SnowflakeConnector(
            credentials=SnowflakeCredentials(
                account="test",
                user="tester",
                # fakesnow answers 500 to SQL that it lacks, and the connector would resend that for ever.
                network_timeout=300,
                **self.address,
                **(credentials or {"password": "not-a-real-password"}),
            ),
            database=database,
            schema="PUBLIC",
            warehouse="COMPUTE",
        )

    def save(self, name):
        """Save a connector to the database `name`, and return its TYPE/NAME."""
        self.block(name).save(name, overwrite=True)
        return f"snowflake-connector/{name}"

    def query(self, database, sql):
        with self.block(database).get_connection() as connection:
            return connection.cursor().execute(sql).fetchall()

    def connect_to_s3(self, endpoint):
        """Let external stages read s3:// URLs from the S3 server at `endpoint`."""
        from fakesnow.server import shared_fs
        from fsspec.implementations.arrow import ArrowFSWrapper
        from pyarrow.fs import S3FileSystem

        class S3(ArrowFSWrapper):
            """DuckDB asks about each file many times. A staged file never changes, so it is fetched once."""

            protocol = "s3"

            def _open(self, path, mode="rb", **_):
                return io.BytesIO(content(self._strip_protocol(path)))

            def size(self, path):
                return len(content(self._strip_protocol(path)))

            def modified(self, path):
                return datetime.fromtimestamp(0, UTC)

            def glob(self, path, **options):
                return super().glob(path, **options) if "*" in path else [path]

        @cache
        def content(path):
            with files.open_input_stream(path) as stream:
                return stream.read()

        files = S3FileSystem(
            access_key="test", secret_key="test", region="us-east-1", endpoint_override=endpoint
        )
        if shared_fs.duck_conn.filesystem_is_registered("s3"):
            shared_fs.duck_conn.unregister_filesystem("s3")
        shared_fs.duck_conn.register_filesystem(S3(files))


_REPLIES = {}


async def query(request):
    """fakesnow's answer, with two things that Snowflake documents and fakesnow lacks.

    CREATE SCHEMA and CREATE DATABASE also act as a USE, and a result can be fetched again by its query's id.
    """
    from fakesnow.server import query_request, to_conn, to_token

    reply = json.loads((response := await query_request(request)).body)
    if not reply["success"] or "queryId" not in reply["data"]:
        return response
    body = await request.body()
    text = json.loads(gzip.decompress(body) if request.headers.get("Content-Encoding") else body)["sqlText"]
    if created := re.match(r"CREATE (SCHEMA|DATABASE) (?:IF NOT EXISTS )?(\S+)", text, re.I):
        session = to_conn(to_token(request))
        session.cursor().execute(f"USE {created[1]} {created[2]}")
        reply["data"] |= {"finalDatabaseName": session.database, "finalSchemaName": session.schema}
    _REPLIES[reply["data"]["queryId"]] = reply
    return JSONResponse(reply)


@contextmanager
def snowflake_server():
    from fakesnow.server import app, shared_fs

    app.router.routes[:0] = [
        Route("/queries/v1/query-request", query, methods=["POST"]),
        Route("/queries/{id}/result", lambda request: JSONResponse(_REPLIES[request.path_params["id"]])),
    ]
    shared_fs.duck_conn.execute("SET GLOBAL autoinstall_known_extensions = false")
    port = free_port()
    server = uvicorn.Server(uvicorn.Config(app, host="127.0.0.1", port=port, log_config=None))
    thread = Thread(target=server.run, daemon=True)
    thread.start()
    wait_until(lambda: server.started, "fakesnow")
    try:
        yield Snowflake(port)
    finally:
        server.should_exit = True
        thread.join()
