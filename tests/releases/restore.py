"""Putting what release 81c8a4b stored back on a Prefect server, through the server's own API alone."""

import gzip
import hashlib
import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

from tests.support.adf import PipelineRun

V1 = Path(__file__).with_name("v1")


def stored(name):
    return json.loads((V1 / "stored" / f"{name}.json").read_text())


def marker(flow_run_id, intent_key):
    """The `slotwise_key` that the release sent with an attempt."""
    text = f"{flow_run_id} {intent_key.removesuffix('intent')}"
    return f"sw-{hashlib.sha256(text.encode()).hexdigest()[:32]}"


class Restorer:
    def __init__(self, api):
        self.api, self._made = api, []

    def database(self, name):
        Path(name).write_bytes(
            gzip.decompress((V1 / "stored" / f"{Path(name).stem}-database.gz").read_bytes())
        )

    def flow_run(self, record, parent=None):
        """Returns the new id, which the server chooses. Times move up, so that the kill was an hour ago."""
        running = {"type": record["state_type"]}
        body = {name: record[name] for name in ("name", "tags", "parameters")}
        if parent:
            task = self._post("/task_runs/", **record["task_run"], flow_run_id=parent, state=running)
            body["parent_task_run_id"] = task["id"]
        flow = self._post("/flows/", name=record["flow"])
        run_id = self._create("/flow_runs/", **body, flow_id=flow["id"], state=running)
        for key, value in record["inputs"].items():
            if "at" in value:
                value = {**value, "at": (datetime.now(UTC) - timedelta(hours=1)).isoformat()}
            text = json.dumps(value).replace(record["id"], run_id)
            self.api.post(f"/flow_runs/{run_id}/input", json={"key": key, "value": text}).raise_for_status()
        for subflow in record["subflows"]:
            self.flow_run(subflow, run_id)
        return run_id

    def fan_out(self, name, factory, lost_start_arrived=True):
        """A killed run and the factory's side of it. Returns the flow run's id."""
        record = stored(name)["flow_run"]
        run_id = self.flow_run(record)
        markers = {marker(record["id"], key): marker(run_id, key) for key in record["inputs"]}
        for job in stored(name)["factory_runs"]:
            parameters = {**job["parameters"], "slotwise_key": markers[job["parameters"]["slotwise_key"]]}
            if lost_start_arrived or parameters["name"] != "intent":
                run = factory.add_job(job["id"], parameters, PipelineRun, pipeline="marked")
                run.seconds = float("inf") if job["active"] else 0
                factory.runs[run.id] = run
        return run_id

    def durations(self):
        self._create("/artifacts/", **stored("durations"))

    def forget_durations(self):
        for found in self._post(
            "/artifacts/filter", artifacts={"key": {"any_": [stored("durations")["key"]]}}
        ):
            self.api.delete(f"/artifacts/{found['id']}")

    def blocks(self, name):
        for block in stored("blocks"):
            self.api.post("/block_types/", json=block["type"])
            kind = self.api.get(f"/block_types/slug/{block['type']['slug']}").json()["id"]
            schema = self._post("/block_schemas/", **block["schema"], block_type_id=kind)["id"]
            self._create(
                "/block_documents/", name=name, data=block["data"], block_type_id=kind, block_schema_id=schema
            )

    def deployment(self):
        """Returns the id of a new run of it."""
        record = stored("deployment")
        self.api.post("/work_pools/", json={"name": record["work_pool_name"], "type": "process"})
        flow = self._post("/flows/", name=record["name"])
        made = self._create("/deployments/", **record, flow_id=flow["id"])
        return self._post(f"/deployments/{made}/create_flow_run")["id"]

    def remove_all(self):
        for path in reversed(self._made):
            self.api.delete(path)

    def _create(self, path, **body):
        made = self._post(path, **body)["id"]
        self._made.append(path + made)
        return made

    def _post(self, path, **body):
        reply = self.api.post(path, json=body)
        assert reply.is_success, reply.text
        return reply.json()
