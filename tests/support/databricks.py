"""A stand-in for a Databricks workspace: its sign-in and the Jobs API 2.2, after their documented contracts."""

import base64
import itertools
import time
import uuid
from dataclasses import dataclass, field
from urllib.parse import parse_qsl

from tests.support.cloud import Cloud, Job, Reply, route

TOKEN, CLIENT_ID, SECRET = "made-up-token", "made-up-client", "made-up-client-secret"
# What a CI system proves a job's identity with, and what a machine shows to its identity endpoint.
ID_TOKEN, MACHINE_SECRET = "made-up-id-token", "made-up-machine-secret"
AZURE_DATABRICKS = "2ff814a6-3304-4ab8-85cb-cd0e6f879c1d"
JOBS = "/api/2.2/jobs"
PAGE = 100


@dataclass
class Run:
    """`attempts` holds the first execution and each repair. Only the last task ever fails."""

    id: int
    job_id: int
    tasks: list
    body: dict
    attempts: list = field(default_factory=list)
    repair_requests: list = field(default_factory=list)
    # Replaces the state fields of the ended run.
    ending: dict | None = None
    # How many more reads show the run as it was before its latest repair.
    stale_reads: int = 0


class Workspace(Cloud):
    def __init__(self):
        super().__init__()
        self.truncates = False
        self.tokens.add(TOKEN)
        self.token_seconds = 3600
        declared = [{"name": name, "default": ""} for name in ("name", "seconds", "fail", "day")]
        notebook = [{"task_key": "model", "notebook_task": {"notebook_path": "/Shared/model"}}]
        self.definitions = {
            11: {"name": "nightly", "max_concurrent_runs": 1000, "parameters": declared, "tasks": notebook},
            12: {"name": "serial", "parameters": declared},
            13: {"name": "twin"},
            14: {"name": "Twin"},
        }
        self.task_keys = ["extract", "model"]
        self.runs = {}
        self.ending = None
        self.stale_reads = 0
        # With an id, the host is shared by several workspaces, and each request must name this one.
        self.shared_host_id = None
        # The client id of each sign-in that used no secret, or None where it gave none.
        self.identities = []
        self._by_token = {}
        self._ids = itertools.count(1000)

    def save_block(self, name, oauth=False):
        from prefect_databricks import DatabricksCredentials

        sign_in = {"client_id": CLIENT_ID, "client_secret": SECRET} if oauth else {"token": TOKEN}
        DatabricksCredentials(databricks_instance=self.host, **sign_in).save(name, overwrite=True)

    def error(self, status, code, message, headers=None):
        return Reply(status, {"error_code": code, "message": message}, headers)

    def answer(self, method, target, headers, data):
        if target.startswith("/api/"):
            if headers.get("Authorization", "").removeprefix("Bearer ") not in self.tokens:
                with self.lock:
                    self.calls["refused"] += 1
                return self.error(403, 403, "Invalid access token.")
            if self.shared_host_id not in (None, headers.get("X-Databricks-Workspace-Id")):
                return self.error(400, "BAD_REQUEST", "The request names no workspace of this host.")
        return super().answer(method, target, headers, data)

    def issue_token(self):
        self.tokens.add(token := uuid.uuid4().hex)
        return token

    @route("GET", "/.well-known/databricks-config", "discovery", public=True)
    def metadata(self, request):
        if self.shared_host_id:
            return {"oidc_endpoint": f"{self.url}/oidc/accounts/{{account_id}}", "account_id": "account"}
        return {"oidc_endpoint": f"{self.url}/oidc", "workspace_id": "1"}

    @route(
        "GET", "/oidc(/accounts/account|)/.well-known/oauth-authorization-server", "discovery", public=True
    )
    def discovery(self, request, account):
        if bool(account) != bool(self.shared_host_id):
            raise self.error(404, "NOT_FOUND", "A shared host signs in through its account.")
        return {
            "authorization_endpoint": f"{self.url}/oidc/v1/authorize",
            "token_endpoint": f"{self.url}/oidc/v1/token",
        }

    @route("POST", "/oidc/v1/token", "token", public=True)
    def token(self, request):
        form = dict(parse_qsl(request.data.decode()))
        if form["grant_type"] == "urn:ietf:params:oauth:grant-type:token-exchange":
            if form["subject_token"] != ID_TOKEN:
                raise Reply(
                    400, {"error": "invalid_grant", "error_description": "No federation policy matches."}
                )
            self.identities.append(form.get("client_id"))
        elif (
            request.headers["Authorization"]
            != "Basic " + base64.b64encode(f"{CLIENT_ID}:{SECRET}".encode()).decode()
        ):
            raise Reply(401, {"error": "invalid_client", "error_description": "Client authentication failed"})
        return {"access_token": self.issue_token(), "token_type": "Bearer", "expires_in": self.token_seconds}

    @route("GET", "/github/id-token", "id token", public=True)
    def github_id_token(self, request):
        if request.headers["Authorization"] != f"Bearer {MACHINE_SECRET}":
            raise Reply(401)
        return {"value": ID_TOKEN}

    @route("POST", "/devops/.*/oidctoken", "id token", public=True)
    def azure_devops_id_token(self, request):
        return {"oidcToken": self.github_id_token(request)["value"]}

    @route("GET", "/azure/identity", "token", public=True)
    def managed_identity_token(self, request):
        """The endpoint that App Service and Container Apps name in IDENTITY_ENDPOINT."""
        if (request.headers["X-IDENTITY-HEADER"], request.query["resource"]) != (
            MACHINE_SECRET,
            AZURE_DATABRICKS,
        ):
            raise Reply(400, {"statusCode": 400, "message": "Unable to load the proper Managed Identity."})
        self.identities.append(request.query.get("client_id"))
        expiry = str(int(time.time() + self.token_seconds))
        return {"access_token": self.issue_token(), "token_type": "Bearer", "expires_on": expiry}

    @route("GET", JOBS + "/list", "definition")
    def list_jobs(self, request):
        name = request.query.get("name", "").lower()
        named = [(i, job) for i, job in self.definitions.items() if name in ("", job["name"].lower())]
        return {"jobs": [{"job_id": i, "settings": job} for i, job in named]} if named else {}

    @route("GET", JOBS + "/get", "definition")
    def get_job(self, request):
        job_id = int(request.query["job_id"])
        return {"job_id": job_id, "settings": self.existing(self.definitions, job_id, "Job")}

    @route("POST", JOBS + "/run-now", "start")
    def run_now(self, request):
        body = request.json
        self.existing(self.definitions, body["job_id"], "Job")
        return self.begin(body, body["job_id"], self.task_keys, body.get("job_parameters", {}))

    @route("POST", JOBS + "/runs/submit", "start")
    def submit(self, request):
        body = request.json
        parameters = body["tasks"][0].get("notebook_task", {}).get("base_parameters", {})
        return self.begin(body, 0, [task["task_key"] for task in body["tasks"]], parameters)

    def begin(self, body, job_id, tasks, parameters):
        token = body.get("idempotency_token") or uuid.uuid4().hex
        if len(token) > 64 or not all(isinstance(value, str) for value in parameters.values()):
            raise self.error(
                400, "INVALID_PARAMETER_VALUE", "A token has 64 characters, and parameters are text."
            )
        if token not in self._by_token:
            run = Run(next(self._ids), job_id, tasks, body, ending=self.ending)
            run.attempts.append(self.add_job(str(run.id), parameters))
            self.runs[run.id] = self._by_token[token] = run
        return {"run_id": self._by_token[token].id}

    @route("POST", JOBS + "/runs/repair", "repair")
    def repair(self, request):
        body = request.json
        run = self.existing(self.runs, body["run_id"], "Run")
        if run.attempts[-1].active:
            raise self.error(400, "INVALID_STATE", "The run is still active.")
        if body.get("latest_repair_id") != (len(run.attempts) - 1 or None):
            raise self.error(400, "INVALID_PARAMETER_VALUE", "latest_repair_id is not the latest repair's.")
        run.repair_requests.append(body)
        parameters = body.get("job_parameters", {}) if run.job_id else run.attempts[0].parameters
        run.attempts.append(self.add_job(str(run.id), parameters))
        run.stale_reads, run.ending = self.stale_reads, None
        return {"repair_id": len(run.attempts) - 1}

    @route("POST", JOBS + "/runs/cancel", "cancel")
    def cancel_run(self, request):
        self.existing(self.runs, request.json["run_id"], "Run").attempts[-1].cancel()

    @route("GET", JOBS + "/runs/list", "list")
    def list_runs(self, request):
        job_id, start = int(request.query.get("job_id", 0)), int(request.query.get("page_token", 0))
        found = [run for run in self.runs.values() if run.attempts[-1].active and run.job_id == job_id]
        more = {"next_page_token": str(start + 25)} if start + 25 < len(found) else {}
        return {
            "runs": [{"run_id": run.id, **states(run.attempts[-1])} for run in found[start : start + 25]],
            **more,
        }

    @route("GET", JOBS + "/runs/get", "read")
    def get_run(self, request):
        if (run_id := int(request.query["run_id"])) not in self.runs:
            raise self.error(400, "INVALID_PARAMETER_VALUE", f"Run: {run_id} in job: 11 doesn't exist")
        run = self.runs[run_id]
        shown = run.attempts[:-1] if run.stale_reads else run.attempts
        run.stale_reads = max(0, run.stale_reads - 1)
        passed = states(Job("", {}, 0, start=shown[0].start))
        attempts = [(key, 0, passed) for key in run.tasks[:-1]]
        attempts += [(run.tasks[-1], number, states(each)) for number, each in enumerate(shown)]
        tasks = [
            {"task_key": key, "attempt_number": number, "run_id": run.id * 1000 + place, **state}
            for place, (key, number, state) in enumerate(attempts)
        ]
        history = [
            {"type": "REPAIR" if n else "ORIGINAL", "id": n, **states(each)} for n, each in enumerate(shown)
        ]
        start = int(request.query.get("page_token", 0))
        return {
            "run_id": run.id,
            "run_page_url": f"{self.url}/jobs/{run.job_id}/runs/{run.id}",
            **states(shown[-1]),
            **(run.ending or {}),
            "tasks": tasks[start : start + PAGE],
            **({"next_page_token": str(start + PAGE)} if start + PAGE < len(tasks) else {}),
            **(
                {"repair_history": history}
                if request.query.get("include_history") == "true" and not start
                else {}
            ),
        }

    @route("GET", JOBS + "/runs/get-output", "output")
    def get_output(self, request):
        run_id, place = divmod(int(request.query["run_id"]), 1000)
        if run_id not in self.runs:
            raise self.error(400, "INVALID_PARAMETER_VALUE", "Retrieve the output of each task's own run.")
        run = self.runs[run_id]
        attempt = place - len(run.tasks) + 1
        if attempt >= 0 and (error := run.attempts[attempt].error):
            return {
                "error": f"ValueError: {error}",
                "error_trace": "\x1b[0;31mFile <command-1>, line 3\x1b[0m",
            }
        key = run.tasks[min(place, len(run.tasks) - 1)]
        return {
            "notebook_output": {"result": f"{key} of {run.attempts[0].name}", "truncated": self.truncates}
        }

    def existing(self, things, key, noun):
        if key not in things:
            raise self.error(400, "INVALID_PARAMETER_VALUE", f"{noun} {key} does not exist.")
        return things[key]


def states(job):
    start = {"start_time": int(job.start * 1000)}
    if job.active:
        return {
            "state": {"life_cycle_state": "RUNNING"},
            "status": {"state": "RUNNING"},
            "end_time": 0,
            **start,
        }
    stage, result, code = (
        ("TERMINATED", "CANCELED", "USER_CANCELED")
        if job.cancelled
        else ("INTERNAL_ERROR", "FAILED", "RUN_EXECUTION_ERROR")
        if job.error
        else ("TERMINATED", "SUCCESS", "SUCCESS")
    )
    return {
        "state": {"life_cycle_state": stage, "result_state": result},
        "status": {"state": "TERMINATED", "termination_details": {"code": code}},
        "end_time": int(job.end * 1000),
        **start,
    }
