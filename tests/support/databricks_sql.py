"""A stand-in for Databricks SQL: a warehouse and an all-purpose cluster, after their documented contracts.

A statement that calls `job(:name, :seconds, :fail)` is a Job, with no Spark behind it. All others run on real
Spark: the warehouse's each in a new session, and the cluster's in the Python that slotwise sends to it.
"""

import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa

from tests.support.cloud import Job, Reply, route
from tests.support.databricks import CLIENT_ID, SECRET, TOKEN, Workspace
from tests.support.spark import spark

PATHS = {"warehouse": "/sql/1.0/warehouses/wh1", "cluster": "sql/protocolv1/o/0/0101-cl1"}
STATEMENTS = "/api/2.0/sql/statements"
READ_JOB = "SELECT job(:name, :seconds, :fail)"
WRITE_JOB = "CALL job(:name, :seconds, :fail)"
TYPES = {
    "STRING": str,
    "INT": int,
    "BIGINT": int,
    "DOUBLE": float,
    "DECIMAL": Decimal,
    "VOID": lambda _: None,
}
HISTORY_PAGE = 3


@dataclass
class Execution:
    """A warehouse's statement or a cluster's command."""

    body: dict
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    sent: float = field(default_factory=time.time)
    job: Job | None = None
    on_spark: bool = False
    ended: bool = False
    cancelled: bool = False
    error: str | None = None
    result: object = None

    def cancel(self):
        self.cancelled = self.cancelled or not self.ended
        if self.job:
            self.job.cancel()
            self.cancelled = self.job.cancelled
        elif self.on_spark:
            spark().sparkContext.cancelJobGroup(self.id)

    def join_spark(self):
        spark().sparkContext.setJobGroup(self.id, "", interruptOnCancel=True)
        self.on_spark = True

    @property
    def state(self):
        if self.job.active if self.job else not self.ended:
            return "RUNNING"
        return "CANCELED" if self.cancelled else "FAILED" if self.error else "SUCCEEDED"


class Context:
    """An execution context: one Python namespace, which runs its commands one after another."""

    def __init__(self, workspace):
        self.workspace, self.commands, self.looks = workspace, {}, 0
        self.thread = ThreadPoolExecutor(1)
        self.names = {"spark": self, "print": lambda text: self.current.result.append(text)}
        self.session = self.current = None

    def run(self, command):
        self.current, command.result = command, []
        try:
            if not command.cancelled:
                exec(command.body["command"], self.names)
        except BaseException as error:
            command.error = repr(error)
        command.ended = True

    def real(self):
        self.current.join_spark()
        self.session = self.session or spark().newSession()
        return self.session

    @property
    def catalog(self):
        raise PermissionError("Py4JSecurityException: older shared clusters do not allow spark.catalog.")

    def sql(self, text, args=None):
        self.workspace.texts.append(text)
        if "job(" not in text:
            return self.real().sql(text, args)
        with self.workspace.lock:
            job = self.current.job = self.workspace.add_job(self.current.id, args)
        while job.active and not self.current.cancelled and not self.workspace.closed:
            time.sleep(0.01)
        job.cancel()
        if job.cancelled:
            raise KeyboardInterrupt
        if job.error:
            raise RuntimeError(job.error)
        return SimpleNamespace(columns=[])


class SqlWorkspace(Workspace):
    def __init__(self):
        super().__init__()
        self.statements, self.contexts = {}, {}
        # The text of every statement that was carried out.
        self.texts = []
        # Stopped compute is up after this many more looks at it, once it has been started.
        self.stopped, self.starts, self.boot_looks = False, 0, 0
        self.history_lag = 0.0
        self.chunk_rows, self.most_rows = 100_000, None
        self.most_printed = None
        # API 1.2 does not document its words for a context that is gone.
        self.lost_context = "ContextNotFound"
        # Statements whose result has expired, and those that only the history still knows.
        self.expired, self.forgotten = set(), set()
        # In place of Spark: called with a statement's text, it gives the result as an Arrow table.
        self.engine = None
        self.closed = False

    def __exit__(self, *error):
        self.closed = True
        super().__exit__(*error)

    def save_sql_block(self, name, compute="warehouse", oauth=False, **fields):
        from slotwise.blocks import DatabricksSql

        sign_in = {"client_id": CLIENT_ID, "client_secret": SECRET} if oauth else {"token": TOKEN}
        DatabricksSql(host=self.host, http_path=PATHS[compute], **sign_in, **fields).save(
            name, overwrite=True
        )
        return f"databricks-sql/{name}"

    def as_remote(self, name, folder, compute="warehouse", script=READ_JOB):
        """Become the `remote` of slotwise.testing. REQUESTS_CA_BUNDLE and the rest are in `env`."""
        file = Path(folder, f"{name}.sql")
        file.write_text(script)
        self.command = ["sql", str(file), "--connection", self.save_sql_block(name, compute)]
        self.env["SLOTWISE_LISTING_LAG"] = "3"
        return self

    def compute_state(self, stopped, starting):
        if self.stopped:
            return stopped
        self.boot_looks -= 1
        return starting if self.boot_looks >= 0 else "RUNNING"

    @route("POST", "/api/2.0/sql/warehouses/wh1/start|/api/2.1/clusters/start", "boot")
    def boot(self, request):
        if not self.stopped:
            raise self.error(400, "INVALID_STATE", "It is not stopped.")
        self.stopped, self.starts = False, self.starts + 1

    @route("GET", "/api/2.0/sql/warehouses/([^/]+)", "definition")
    def get_warehouse(self, request, warehouse_id):
        if warehouse_id != "wh1":
            raise self.error(404, "RESOURCE_DOES_NOT_EXIST", "No such warehouse.")
        return {"id": warehouse_id, "state": self.compute_state("STOPPED", "STARTING")}

    @route("POST", STATEMENTS, "start")
    def execute_statement(self, request):
        body = request.json
        if (body["wait_timeout"], body["disposition"], body["format"]) != (
            "0s",
            "EXTERNAL_LINKS",
            "ARROW_STREAM",
        ):
            raise self.error(400, "BAD_REQUEST", "The stand-in serves only asynchronous Arrow results.")
        statement = Execution(body)
        self.statements[statement.id] = statement
        self.texts.append(body["statement"])
        values = {
            each["name"]: TYPES[each.get("type", "STRING").split("(")[0]](each.get("value"))
            for each in body.get("parameters", [])
        }
        if "job(" in body["statement"]:
            statement.job = self.add_job(statement.id, values)
            statement.error, statement.result = statement.job.error, pa.table({"name": [statement.job.name]})
        else:
            threading.Thread(target=self.run_statement, args=[statement, values], daemon=True).start()
        return {"statement_id": statement.id, "status": {"state": "PENDING"}}

    def run_statement(self, statement, values):
        try:
            if self.engine:
                statement.result = self.engine(statement.body["statement"])
            else:
                statement.join_spark()
                session = spark().newSession()
                if schema := statement.body.get("schema"):
                    session.catalog.setCurrentDatabase(schema)
                statement.result = session.sql(statement.body["statement"], values or None).toArrow()
        except Exception as error:
            statement.error = str(error).split("\nJVM stacktrace")[0][:2000]
        statement.ended = True

    @route("GET", STATEMENTS + "/([^/]+)", "read")
    def get_statement(self, request, statement_id):
        if statement_id not in self.statements.keys() - self.forgotten:
            raise self.error(404, "NOT_FOUND", "The statement was not found.")
        statement = self.statements[statement_id]
        state = "CLOSED" if statement_id in self.expired else statement.state
        if self.compute_state("STOPPED", "STARTING") != "RUNNING":
            state = "PENDING"
        reply = {"statement_id": statement_id, "status": {"state": state}}
        if state == "FAILED":
            reply["status"]["error"] = {"error_code": "BAD_REQUEST", "message": statement.error}
        if state == "SUCCEEDED":
            table = statement.result[: self.most_rows]
            reply["manifest"] = {
                "schema": {"columns": [{"name": name} for name in table.column_names]},
                "total_row_count": len(table),
                "total_chunk_count": -(-len(table) // self.chunk_rows),
                "truncated": len(table) < len(statement.result),
            }
        return reply

    @route("GET", STATEMENTS + r"/([^/]+)/result/chunks/(\d+)", "chunk")
    def get_chunk(self, request, statement_id, index):
        link = {
            "chunk_index": int(index),
            "external_link": f"{self.url}/storage/{statement_id}/{index}?sig=made-up-signature",
            "http_headers": {"x-decryption-key": statement_id},
        }
        if (int(index) + 1) * self.chunk_rows < len(self.statements[statement_id].result):
            link["next_chunk_index"] = int(index) + 1
        return {"external_links": [link]}

    @route("GET", r"/storage/([^/]+)/(\d+)", "download", public=True)
    def download(self, request, statement_id, index):
        if "Authorization" in request.headers or request.headers["x-decryption-key"] != statement_id:
            raise self.error(400, "InvalidArgument", "A link takes its own headers, and no Authorization.")
        table = self.statements[statement_id].result.slice(int(index) * self.chunk_rows, self.chunk_rows)
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as stream:
            stream.write_table(table)
        return sink.getvalue().to_pybytes()

    @route("POST", STATEMENTS + "/([^/]+)/cancel", "cancel")
    def cancel_statement(self, request, statement_id):
        self.statements[statement_id].cancel()

    @route("GET", "/api/2.0/sql/history/queries", "list")
    def history(self, request):
        # A page's token carries the filter, and the newest come first.
        before, since, only = (
            request.query.get("page_token", "").split(" ")
            if "page_token" in request.query
            else (
                "inf",
                request.query.get("filter_by.query_start_time_range.start_time_ms", 0),
                request.query.get("filter_by.statement_ids", ""),
            )
        )
        newest = min(float(before), time.time() - self.history_lag)
        found = [
            each
            for each in reversed(self.statements.values())
            if int(since) / 1000 <= each.sent < newest and only in ("", each.id)
        ]
        page = found[:HISTORY_PAGE]
        rows = [
            {
                "query_id": each.id,
                "query_text": each.body["statement"],
                "query_tags": each.body.get("query_tags"),
                "status": each.state.replace("SUCCEEDED", "FINISHED"),
                "error_message": each.error,
            }
            for each in page
        ]
        more = (
            {"has_next_page": True, "next_page_token": f"{page[-1].sent} {since} {only}"}
            if found[HISTORY_PAGE:]
            else {}
        )
        return {"res": rows, **more} if rows else {}

    @route("GET", "/api/2.1/clusters/get", "definition")
    def get_cluster(self, request):
        self.existing({"0101-cl1": True}, request.query["cluster_id"], "Cluster")
        return {"state": self.compute_state("TERMINATED", "PENDING")}

    @route("POST", "/api/1.2/contexts/create", "context")
    def create_context(self, request):
        if self.stopped or self.boot_looks > 0:
            raise Reply(500, {"error": "ClusterNotReadyException"})
        self.contexts[context_id := str(uuid.uuid4().int >> 66)] = Context(self)
        return {"id": context_id}

    @route("GET", "/api/1.2/contexts/status", "context")
    def context_status(self, request):
        context = self.context(request.query)
        context.looks += 1
        return {"status": "Running" if context.looks > 1 else "Pending"}

    @route("POST", "/api/1.2/contexts/destroy", "context")
    def destroy_context(self, request):
        self.drop_context(request.json["contextId"])

    def drop_context(self, context_id):
        if context := self.contexts.pop(context_id, None):
            for command in reversed(context.commands.values()):
                command.cancel()
            context.thread.shutdown(wait=False)

    @route("POST", "/api/1.2/commands/execute", "start")
    def execute_command(self, request):
        context, command = self.context(request.json), Execution(request.json)
        context.commands[command.id] = command
        context.thread.submit(context.run, command)
        return {"id": command.id}

    @route("GET", "/api/1.2/commands/status", "read")
    def command_status(self, request):
        command = self.context(request.query).commands[request.query["commandId"]]
        if not command.ended:
            return {"status": "Cancelling" if command.cancelled else "Running"}
        if command.error or command.cancelled:
            return {
                "status": "Finished",
                "results": {"resultType": "error", "summary": command.error or "Cancelled"},
            }
        text = "\n".join(command.result)
        if self.most_printed and len(text) > self.most_printed:
            half = self.most_printed // 2
            text = f"{text[:half]}\n*** WARNING: skipped some bytes of output ***\n{text[-half:]}"
        return {"status": "Finished", "results": {"resultType": "text", "data": text}}

    @route("POST", "/api/1.2/commands/cancel", "cancel")
    def cancel_command(self, request):
        self.context(request.json).commands[request.json["commandId"]].cancel()

    def context(self, fields):
        if fields["contextId"] not in self.contexts:
            raise Reply(500, {"error": f"{self.lost_context}: {fields['contextId']}"})
        return self.contexts[fields["contextId"]]
