"""What each release's make.py needs to store its fixtures. It runs with that release's code."""

import gzip
import inspect
import json
import os
import re
import shutil
import subprocess
from importlib import import_module
from pathlib import Path

import duckdb
import httpx
from prefect.blocks.core import Block

import slotwise
from tests.support.processes import run, running, wait_until

API = httpx.Client(base_url=os.environ["PREFECT_API_URL"], timeout=60)
DAY = ["--param", "day=2024-03-01"]


def post(path, **body):
    return API.post(path, json=body).raise_for_status().json()


def pick(record, *names):
    return {name: record[name] for name in names}


def command(*arguments):
    result = run("slotwise", *arguments)
    assert result.returncode == 0, result.stderr


def inputs(run_id):
    found = post(f"/flow_runs/{run_id}/input/filter", prefix="", limit=1000)
    return {each["key"]: json.loads(each["value"]) for each in found}


def flow_run(run_id, *more):
    """A flow run with its inputs, and its subflows with the task runs that stand for them. It is then deleted."""
    found = API.get(f"/flow_runs/{run_id}").json()
    record = pick(found, "id", "name", "tags", "parameters", "state_type", *more)
    record["flow"] = API.get(f"/flows/{found['flow_id']}").json()["name"]
    if task := found["parent_task_run_id"]:
        record["task_run"] = pick(API.get(f"/task_runs/{task}").json(), "name", "task_key", "dynamic_key")
    below = post("/flow_runs/filter", flow_runs={"parent_flow_run_id": {"any_": [run_id]}})
    record |= {"inputs": inputs(run_id), "subflows": [flow_run(each["id"], *more) for each in below]}
    API.delete(f"/flow_runs/{run_id}")
    return record


def newest_run():
    roots = {"parent_task_run_id": {"is_null_": True}, "start_time": {"is_null_": False}}
    found = post("/flow_runs/filter", flow_runs=roots, sort="START_TIME_DESC", limit=1)
    return found[0]["id"] if found else None


def killed(words, bring_about):
    """Start a command, and kill it once `bring_about`, which is given the flow run's id, has returned."""
    before = newest_run()
    with running(words):
        run_id = wait_until(lambda: (newest := newest_run()) != before and newest)
        bring_about(run_id)
    return run_id


def create_events(name):
    with duckdb.connect(name) as database:
        database.execute("CREATE TABLE events (what VARCHAR, day VARCHAR)")


def add_remote():
    """A deployment records the repository that it came from."""
    subprocess.run(["git", "init", "--quiet"], check=True)
    subprocess.run(["git", "remote", "add", "origin", "https://git.example.com/team/pipelines"], check=True)


def durations(about):
    """The artifact whose description has these words."""
    found = post("/artifacts/filter", artifacts={"key": {"like_": "slotwise-durations"}}, sort="UPDATED_DESC")
    artifact = next(each for each in found if about in each["description"].replace("\\", ""))
    return pick(artifact, "key", "type", "data", "description")


def block_document(block):
    saved = block.save("made-up-block", overwrite=True)
    found = API.get(f"/block_documents/{saved}", params={"include_secrets": True}).json()
    API.delete(f"/block_documents/{saved}")
    return {
        "type": pick(found["block_type"], "name", "slug"),
        "schema": pick(found["block_schema"], "fields", "capabilities", "version"),
        "data": found["data"],
    }


def deployment(name):
    """A deployment, which is then deleted."""
    found = API.get(f"/deployments/name/{name}/{name}").json()
    API.delete(f"/deployments/{found['id']}")
    names = "name version description tags entrypoint pull_steps parameters parameter_openapi_schema"
    record = pick(found, *names.split(), "work_pool_name")
    if limit := found["global_concurrency_limit"]:
        record["concurrency_limit"] = limit["limit"]
    return record | {"schedules": [pick(each, "schedule", "active") for each in found["schedules"]]}


def public_names(*results):
    """Each name in the reference's table, with its arguments, and the fields of the flows' `results`."""
    reference = Path(slotwise.__file__).parents[1] / "docs/reference.md"
    names = {}
    for module, cell in re.findall(r"^\| `(slotwise[\w.]*)` \| (.*?) \|", reference.read_text(), re.M):
        for name in re.findall(r"`(\w+)`", cell):
            if value := getattr(import_module(module), name, None):
                names[f"{module}:{name}"] = arguments(value)
    fields = {each.__name__: list(each.__dataclass_fields__) for each in results}
    return {"arguments": names, "fields": fields}


def arguments(value):
    if isinstance(value, type) and issubclass(value, Block):
        return {"positional": [], "keyword": list(value.model_fields)}
    found = inspect.signature(getattr(value, "fn", value)).parameters.values()
    return {
        "positional": [each.name for each in found if each.kind <= each.POSITIONAL_OR_KEYWORD],
        "keyword": [each.name for each in found if each.kind == each.KEYWORD_ONLY],
    }


class Store:
    """The folder of one release's fixtures."""

    def __init__(self, folder):
        self.folder, self.work = folder, Path(f"/tmp/slotwise-{folder.name}")

    def begin(self):
        """Work in a new copy of the project."""
        shutil.rmtree(self.work, ignore_errors=True)
        shutil.copytree(self.folder / "project", self.work, ignore=shutil.ignore_patterns("generated"))
        os.chdir(self.work)

    def save(self, name, value):
        (self.folder / "stored" / f"{name}.json").write_text(json.dumps(value, indent=1) + "\n")

    def save_database(self, name):
        with duckdb.connect(name) as database:
            database.execute("CHECKPOINT")
        packed = gzip.compress(Path(name).read_bytes(), mtime=0)
        (self.folder / "stored" / f"{Path(name).stem}-database.gz").write_bytes(packed)

    def save_modules(self):
        command("pipeline", "build", ".")
        for folder in ("generated", "cluster/generated"):
            ignore = shutil.ignore_patterns("__pycache__")
            shutil.copytree(folder, self.folder / "project" / folder, ignore=ignore, dirs_exist_ok=True)
