"""A stand-in for Azure Data Factory and its sign-in, after the documented contract of api-version 2018-06-01."""

import json
import time
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from urllib.parse import parse_qs

from tests.support.cloud import Cloud, Job, Reply, route

FACTORY = "/subscriptions/sub/resourceGroups/group/providers/Microsoft.DataFactory/factories/[^/]+"
SECRET = "made-up-client-secret"
PARAMETERS = {"name": "String", "seconds": "String", "fail": "String", "day": "String"}
PAGE = 100


@dataclass
class PipelineRun(Job):
    pipeline: str = ""
    recursive: bool = False
    turned_away: bool = False
    # How many more reads show the run as Queued, and as Canceling once it has been cancelled.
    queued_reads: int = 0
    canceling_reads: int = 0


def stamp(seconds):
    """Data Factory writes up to seven digits of a second."""
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S.%f}1Z"


class Azure(Cloud):
    """Microsoft Entra's sign-in for a service principal, which every Azure stand-in serves too."""

    def __init__(self):
        super().__init__()
        self.secret, self.token_seconds, self.scopes = SECRET, 3600, set()

    @property
    def sign_in(self):
        return {"tenant_id": "tenant", "client_id": "client", "client_secret": SECRET, "authority": self.url}

    def error(self, status, code, message, headers=None):
        return Reply(status, {"error": {"code": code, "message": message}}, headers)

    @route("GET", "/tenant/v2.0/.well-known/openid-configuration", "discovery", public=True)
    def discovery(self, request):
        base = f"{self.url}/tenant"
        return {
            "issuer": f"{base}/v2.0",
            "authorization_endpoint": f"{base}/oauth2/v2.0/authorize",
            "token_endpoint": f"{base}/oauth2/v2.0/token",
        }

    @route("POST", "/tenant/oauth2/v2.0/token", "token", public=True)
    def token(self, request):
        if parse_qs(request.data.decode()).get("client_secret") != [self.secret]:
            raise Reply(
                401, {"error": "invalid_client", "error_description": "AADSTS7000215: Invalid client secret."}
            )
        self.scopes.update(parse_qs(request.data.decode())["scope"])
        self.tokens.add(token := uuid.uuid4().hex)
        return {"access_token": token, "token_type": "Bearer", "expires_in": self.token_seconds}


class Factory(Azure):
    def __init__(self):
        super().__init__()
        self.pipelines = {
            "marked": {**PARAMETERS, "slotwise_key": "String"},
            "plain": PARAMETERS,
            "typed": {
                "rows": "Int",
                "full": "Bool",
                "columns": "Array",
                "code": "String",
                "key": "SecureString",
            },
        }
        # Seconds before a new run is listed.
        self.lag = 0.0
        # How many of the next runs fail at once, as when the pipeline's queue is full.
        self.turn_away = 0
        self.lists_parameters = True
        # Recordings show a run taking its id from the request's. Microsoft does not promise that.
        self.uses_request_id = True
        # How many reads show each new run as Queued, and as Canceling.
        self.passing_reads = 0
        self.message = "Operation on target Copy failed"
        # Gives the rows of a run's activities, for a test that needs other than the usual ones.
        self.activity_rows = None
        self.defined_activities = []
        self.runs = {}
        self._unfinished = []

    def save_block(self, name, **fields):
        from slotwise.blocks import DataFactory

        place = {"subscription_id": "sub", "resource_group": "group", "factory_name": name}
        DataFactory(**place, management_url=self.url, **(self.sign_in | fields)).save(name, overwrite=True)

    @route("GET", FACTORY + "/pipelines", "definition")
    def list_pipelines(self, request):
        return {"value": [self.pipeline(request, name) for name in self.pipelines]}

    @route("GET", FACTORY + "/pipelines/([^/]+)", "definition")
    def pipeline(self, request, name):
        if name.lower() not in self.pipelines:
            raise self.error(404, "NotFound", f"Pipeline {name} was not found.")
        declared = {key: {"type": kind} for key, kind in self.pipelines[name.lower()].items()}
        return {
            "name": name.lower(),
            "properties": {"activities": self.defined_activities, "parameters": declared},
        }

    @route("POST", FACTORY + "/pipelines/([^/]+)/createRun", "start")
    def create_run(self, request, name):
        self.pipeline(request, name)
        if request.data and request.headers["Content-Type"] != "application/json":
            raise self.error(415, "UnsupportedMediaType", "Send JSON.")
        run_id = request.headers["x-ms-client-request-id"] if self.uses_request_id else str(uuid.uuid4())
        run = self.add_job(run_id, request.json, PipelineRun, pipeline=name.lower())
        run.queued_reads = run.canceling_reads = self.passing_reads
        self.runs[run.id] = run
        self._unfinished.append(run)
        if self.turn_away:
            self.turn_away -= 1
            run.seconds, run.turned_away, run.error = 0, True, "The run was throttled: the queue is full."
        return {"runId": run.id}

    @route("GET", FACTORY + "/pipelineruns/([^/]+)", "read")
    def read_run(self, request, run_id):
        if run_id not in self.runs:
            raise self.error(404, "NotFound", f"Run {run_id} was not found.")
        run = self.runs[run_id]
        status, message = self.status(run), run.error if run.turned_away else self.message
        if run.cancelled and run.canceling_reads:
            status, run.canceling_reads = "Canceling", run.canceling_reads - 1
        elif run.queued_reads and not run.cancelled:
            status, run.queued_reads = "Queued", run.queued_reads - 1
        ended = status in ("Succeeded", "Failed", "Cancelled")
        return {
            "runId": run.id,
            "debugRunId": None,
            "runGroupId": run.id,
            "pipelineName": run.pipeline,
            "parameters": {k: v if isinstance(v, str) else json.dumps(v) for k, v in run.parameters.items()},
            "invokedBy": {"name": "Manual", "invokedByType": "Manual"},
            "runStart": stamp(run.start),
            "lastUpdated": stamp(self.updated(run)),
            "runEnd": stamp(run.end) if ended else None,
            "durationInMs": round(run.seconds * 1000) if ended else None,
            "status": status,
            "message": message if status == "Failed" else None if status == "Queued" else "",
            "annotations": [],
            "runDimension": {},
            "isLatest": True,
        }

    @route("POST", FACTORY + "/pipelineruns/([^/]+)/cancel", "cancel")
    def cancel(self, request, run_id):
        if self.read_run(request, run_id)["runEnd"]:
            raise self.error(400, "PipelineRunNotRunning", "The run is not running.")
        self.runs[run_id].recursive = request.query.get("isRecursive") == "true"
        self.runs[run_id].cancel()
        return b""

    @route("POST", FACTORY + "/queryPipelineRuns", "list")
    def query(self, request):
        body = request.json
        after, before = (
            datetime.fromisoformat(body[f"lastUpdated{end}"]).timestamp() for end in ("After", "Before")
        )
        runs = self.jobs
        if any(each["operand"] == "Status" and "Succeeded" not in each["values"] for each in body["filters"]):
            # A short cut, so that the stand-in's own cost does not grow with a benchmark's size.
            self._unfinished = [run for run in self._unfinished if run.active]
            runs = self._unfinished
        for each in body.get("filters", []):
            field = {"PipelineName": lambda run: run.pipeline, "Status": self.status}[each["operand"]]
            runs = [run for run in runs if field(run) in each["values"]]
        runs = [
            run
            for run in runs
            if after <= self.updated(run) <= before and run.start + self.lag <= time.time()
        ]
        hidden = {} if self.lists_parameters else {"parameters": {}}
        return self.page(body, runs, lambda run: self.read_run(request, run.id) | hidden)

    @route("POST", FACTORY + "/pipelineruns/([^/]+)/queryActivityruns", "activities")
    def activities(self, request, run_id):
        run = self.runs[run_id]
        if self.activity_rows:
            return self.page(request.json, self.activity_rows(run), lambda row: row)
        # The failed activity lies on the second page.
        rows = [{"activityName": f"Lookup{n}", "status": "Succeeded", "error": {}} for n in range(PAGE)]
        error = {"errorCode": "2200", "message": run.error, "failureType": "UserError", "target": "Copy"}
        rows.append(
            {"activityName": "Copy", "status": "Failed" if run.error else "Succeeded", "error": error}
        )
        return self.page(request.json, [] if run.turned_away else rows, lambda row: row)

    def page(self, body, rows, render):
        start = int(body.get("continuationToken") or 0)
        more = {"continuationToken": str(start + PAGE)} if start + PAGE < len(rows) else {}
        return {"value": [render(row) for row in rows[start : start + PAGE]], **more}

    def status(self, run):
        return (
            "InProgress"
            if run.active
            else "Cancelled"
            if run.cancelled
            else "Failed"
            if run.error
            else "Succeeded"
        )

    def updated(self, run):
        return run.start if run.active else run.end
