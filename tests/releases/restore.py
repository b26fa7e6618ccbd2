"""Putting what a release stored back on a Prefect server, through the server's own API alone.

The server chooses the ids of flows and runs anew, and a stand-in has a new port. Whatever a release made from those
is made again here in that release's way, so that the ledger is the one that it would have written on this server.
"""

import gzip
import hashlib
import json
import os
import re
import socket
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import groupby
from pathlib import Path

from tests.support.adf import PipelineRun


@dataclass(frozen=True)
class Release:
    name: str

    @property
    def folder(self):
        return Path(__file__).with_name(self.name)

    @property
    def work(self):
        """Where the project stood when its ledgers were written."""
        return Path(f"/tmp/slotwise-{self.name}")

    def stored(self, name):
        return json.loads((self.folder / "stored" / f"{name}.json").read_text())


def digest(values):
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def keys(attempt):
    """The `slotwise_key` that was sent with an attempt, and the request's id, which a factory gives to its run."""
    key = f"sw-{hashlib.sha256(attempt.encode()).hexdigest()[:32]}"
    return key, str(uuid.uuid5(uuid.NAMESPACE_OID, key))


def attempts(record):
    """For each attempt in a ledger of either version, the text from which its keys are made."""
    for name, value in record["inputs"].items():
        if name.endswith("-intent"):
            yield f"{record['id']} {name.removesuffix('intent')}"
        for each in value["records"] if name.startswith("slotwise2-") else ():
            if each["type"] == "intent":
                home, target = each["scope"].split("/")
                yield f"{home} slotwise1-{target}-{each['entry']}-{each['number']}-"


def with_subflows(record):
    return [record, *(each for subflow in record["subflows"] for each in with_subflows(subflow))]


def renamed(value, names):
    text = json.dumps(value)
    for old, new in names.items():
        text = text.replace(old, new)
    return json.loads(text)


def write_files(files):
    for name, text in files.items():
        path = Path(re.sub("^home/", lambda _: f"{os.environ['PREFECT_HOME']}/", name))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


class Restorer:
    def __init__(self, api, release):
        self.api, self._release, self._made = api, release, []

    def database(self, name):
        packed = self._release.folder / "stored" / f"{Path(name).stem}-database.gz"
        Path(name).write_bytes(gzip.decompress(packed.read_bytes()))

    def run(self, name, service=None, lost_start_arrived=True):
        """A half-done run, the files that it has written, and the service's side of it. Returns the new id."""
        stored = self._release.stored(name)
        root = stored["flow_run"]
        names = {
            "made-up-host": socket.gethostname(),
            f"{self._release.work}/home": os.environ["PREFECT_HOME"],
        }
        if "workspace_host" in stored:
            names[stored["workspace_host"]] = service.host
        for record in with_subflows(root):
            if "flow_id" in record:
                names[record["flow_id"]] = self._flow(record["flow"])
        for old, values in stored.get("digests", {}).items():
            names[old] = digest(renamed(values, names))
        names |= self._flow_run(renamed(root, names))
        for attempt in attempts(root):
            names |= zip(keys(attempt), keys(renamed(attempt, names)), strict=True)
        stored = renamed(stored, names)

        for record in with_subflows(stored["flow_run"]):
            self._inputs(record)
        write_files(stored.get("files", {}))
        for job in stored.get("factory_runs", ()):
            if lost_start_arrived or job["parameters"]["name"] != "intent":
                run = service.add_job(job["id"], job["parameters"], PipelineRun, pipeline="marked")
                run.seconds, run.error = float("inf") if job["active"] else 0, job.get("error")
                service.runs[run.id] = run
        for job in stored.get("workspace_runs", ()):
            body = job["body"]
            reply = service.begin(body, body["job_id"], service.task_keys, body["job_parameters"])
            assert reply == {"run_id": job["id"]}
            service.jobs[-1].seconds = float("inf") if job["active"] else 0
        return stored["flow_run"]["id"]

    def durations(self, name="durations"):
        self._create("/artifacts/", **self._release.stored(name))

    def forget_durations(self, name="durations"):
        key = self._release.stored(name)["key"]
        for found in self._post("/artifacts/filter", artifacts={"key": {"any_": [key]}}):
            self.api.delete(f"/artifacts/{found['id']}")

    def blocks(self, name):
        for block in self._release.stored("blocks"):
            self.api.post("/block_types/", json=block["type"])
            kind = self.api.get(f"/block_types/slug/{block['type']['slug']}").json()["id"]
            schema = self._post("/block_schemas/", **block["schema"], block_type_id=kind)["id"]
            self._create(
                "/block_documents/", name=name, data=block["data"], block_type_id=kind, block_schema_id=schema
            )

    def deployment(self, record):
        """Returns its id. Its flow is removed afterwards, and with that all its runs."""
        self.api.post("/work_pools/", json={"name": record["work_pool_name"], "type": "process"})
        flow = self._create("/flows/", name=record["name"])
        return self._create("/deployments/", **record, flow_id=flow)

    def ticks(self, deployment, states):
        """The runs that a catch-up made, by their times, as they ended. Returns their ids."""
        ids = []
        for time, state in states.items():
            body = {"idempotency_key": f"slotwise tick {deployment} {time.isoformat()}"}
            body["state"] = {"type": "SCHEDULED", "state_details": {"scheduled_time": time.isoformat()}}
            ids.append(self._post(f"/deployments/{deployment}/create_flow_run", **body)["id"])
            for each in ("RUNNING", state):
                self._post(f"/flow_runs/{ids[-1]}/set_state", state={"type": each}, force=True)
        return ids

    def variable(self, record):
        self._create("/variables/", **record)

    def remove_all(self):
        for path in reversed(self._made):
            self.api.delete(path)

    def _flow(self, name):
        return self._post("/flows/", name=name)["id"]

    def _flow_run(self, record, parent=None):
        """Make a run and its subflows, and return their new ids by their old ones."""
        body = {name: record[name] for name in ("name", "tags", "parameters")}
        # A run for a date has the release's own key, and stands for the time for which it was scheduled.
        is_dated = (record.get("idempotency_key") or "").startswith("slotwise ")
        when = {"scheduled_time": record["expected_start_time"]} if is_dated else {}
        body["state"] = {"type": "SCHEDULED" if is_dated else "PENDING", "state_details": when}
        if parent:
            task = self._post(
                "/task_runs/", **record["task_run"], flow_run_id=parent, state={"type": "PENDING"}
            )
            body["parent_task_run_id"] = task["id"]
        run_id = self._create("/flow_runs/", **body, flow_id=self._flow(record["flow"]))
        # The server counts how often a run has begun, and a claim names that count.
        states = [*["RUNNING", "PENDING"] * (record.get("run_count", 1) - 1), "RUNNING", record["state_type"]]
        for state, _ in groupby(states):
            self._post(f"/flow_runs/{run_id}/set_state", state={"type": state}, force=True)
        ids = {record["id"]: run_id}
        for subflow in record["subflows"]:
            ids |= self._flow_run(subflow, run_id)
        return ids

    def _inputs(self, record):
        """Times move up, so that the run stopped an hour ago."""
        then = (datetime.now(UTC) - timedelta(hours=1)).isoformat()
        for key, value in record["inputs"].items():
            body = {"key": key, "value": re.sub(r'"at": ".*?"', f'"at": "{then}"', json.dumps(value))}
            self.api.post(f"/flow_runs/{record['id']}/input", json=body).raise_for_status()

    def _create(self, path, **body):
        made = self._post(path, **body)["id"]
        self._made.append(path + made)
        return made

    def _post(self, path, **body):
        reply = self.api.post(path, json=body)
        assert reply.is_success, reply.text
        return reply.json()
