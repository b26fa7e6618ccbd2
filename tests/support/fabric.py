"""A stand-in for Microsoft Fabric's job API, after its published contract and recordings."""

import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from urllib.parse import quote, urlencode

from tests.support.adf import Azure
from tests.support.cloud import Job, Reply, route

WORKSPACE, PIPELINE, NOTEBOOK = (str(uuid.UUID(int=n)) for n in (1, 2, 3))
BASE = f"/v1/workspaces/{WORKSPACE}"
JOB_TYPES = {"DataPipeline": "Pipeline", "Notebook": "RunNotebook"}


@dataclass
class JobInstance(Job):
    item: str = ""
    body: dict | None = None


def stamp(seconds):
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S.%f}1"


class Fabric(Azure):
    def __init__(self):
        super().__init__()
        self.items = [
            {"id": str(uuid.uuid4()), "displayName": "other", "type": "DataPipeline"},
            {"id": PIPELINE, "displayName": "copy", "type": "DataPipeline"},
            {"id": NOTEBOOK, "displayName": "model", "type": "Notebook"},
        ]
        # The real service asks for 60.
        self.retry_after = 0
        self.dedupes = False
        # Where it is set, every run reads as failed for this reason.
        self.failure = None
        self.has_exit_value = True

    def save_block(self, name):
        from slotwise.blocks import FabricWorkspace

        FabricWorkspace(workspace="Sales", api_url=self.url, **self.sign_in).save(name, overwrite=True)

    def error(self, status, code, message, headers=None):
        return Reply(status, {"errorCode": code, "message": message, "requestId": "made-up"}, headers)

    def page(self, request, path, rows, size=1):
        """A token comes URL-encoded."""
        start = int(request.query.get("continuationToken", "0").removesuffix("=="))
        token = f"{start + size}=="
        uri = f"{self.url}{path}?{urlencode(request.query | {'continuationToken': token})}"
        more = {"continuationToken": quote(token), "continuationUri": uri} if start + size < len(rows) else {}
        return {"value": rows[start : start + size], **more}

    @route("GET", "/v1/workspaces", "definition")
    def workspaces(self, request):
        return self.page(
            request,
            "/v1/workspaces",
            [{"id": "x", "displayName": "Other"}, {"id": WORKSPACE, "displayName": "Sales"}],
        )

    @route("GET", BASE + "/items", "definition")
    def list_items(self, request):
        return self.page(
            request, f"{BASE}/items", [each for each in self.items if each["type"] == request.query["type"]]
        )

    @route("GET", BASE + "/items/([^/]+)", "definition")
    def item(self, request, item):
        for each in self.items:
            if each["id"] == item:
                return each
        raise self.error(404, "ItemNotFound", "The item was not found.")

    @route("POST", BASE + "/items/([^/]+)/jobs/instances", "start")
    def start(self, request, item):
        if request.query["jobType"] != JOB_TYPES[self.item(request, item)["type"]]:
            raise self.error(400, "InvalidJobType", "The job type is not this item's.")
        given = request.json.get("executionData", {}).get("parameters", {})
        values = {name: each["value"] for name, each in given.items()} if item == NOTEBOOK else given
        job = self.add_job(str(uuid.uuid4()), values, JobInstance, item=item, body=given)
        place = f"{self.url}{BASE}/items/{item}/jobs/instances/{job.id}"
        raise Reply(202, b"", {"Location": place, "Retry-After": self.retry_after})

    @route("GET", BASE + "/items/([^/]+)/jobs/instances/([^/]+)", "read")
    def read(self, request, item, job_id):
        job = self.job(job_id)
        status = (
            "InProgress"
            if job.active
            else "Cancelled"
            if job.cancelled
            else "Failed"
            if job.error
            else "Completed"
        )
        return {
            "id": job.id,
            "invokeType": "Manual",
            "status": "Deduped" if self.dedupes else status,
            "startTimeUtc": stamp(job.start),
            "endTimeUtc": None if job.active or job.cancelled else stamp(job.end),
            "failureReason": {"errorCode": "Failed", "message": "Job instance failed."}
            if status == "Failed"
            else None,
            **({"status": "Failed", "failureReason": self.failure} if self.failure else {}),
        }

    @route("GET", BASE + "/items/([^/]+)/jobs/instances", "list")
    def list_jobs(self, request, item):
        return self.page(
            request,
            f"{BASE}/items/{item}/jobs/instances",
            [self.read(request, item, job.id) for job in self.jobs if job.item == item],
            100,
        )

    @route("POST", BASE + "/items/([^/]+)/jobs/instances/([^/]+)/cancel", "cancel")
    def cancel(self, request, item, job_id):
        if not self.job(job_id).active:
            raise self.error(400, "JobAlreadyCompleted", "The job has ended.")
        self.job(job_id).cancel()
        raise Reply(202, b"")

    @route("POST", BASE + "/datapipelines/pipelineruns/([^/]+)/queryactivityruns", "activities")
    def activities(self, request, job_id):
        job = self.job(job_id)
        end = {"status": "Failed", "error": {"errorCode": "2200", "message": job.error}} if job.error else {}
        return [{"activityName": "Copy", "status": "Succeeded", "output": {"rowsCopied": 7}, **end}]

    @route("GET", BASE + "/notebooks/([^/]+)/jobs/execute/instances/([^/]+)", "exit value")
    def notebook_run(self, request, item, job_id):
        return {"properties": {"exitValue": f"done {self.job(job_id).name}"} if self.has_exit_value else {}}

    def job(self, job_id):
        for job in self.jobs:
            if job.id == job_id:
                return job
        raise self.error(404, "JobInstanceNotFound", "The job was not found.")
