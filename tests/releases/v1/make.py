"""Store the fixtures of this folder with release 81c8a4b. All of their data is made up.

With a checkout of that commit in OLD, installed in OLD/.venv, and PREFECT_API_URL set to a scratch server:

    PYTHONPATH=OLD OLD/.venv/bin/python tests/releases/v1/make.py

A SQL ledger holds a digest of its database's path, so the work is done in one fixed folder.
"""

import gzip
import inspect
import json
import os
import re
import shutil
import subprocess
import threading
from importlib import import_module
from pathlib import Path

import duckdb
import httpx
from prefect.blocks.core import Block

import slotwise
from slotwise.blocks import DatabricksSql, DataFactory
from tests.support.adf import Factory
from tests.support.cloud import Fault
from tests.support.processes import BIN, run, running, wait_until

HERE = Path(__file__).resolve().parent
WORK = Path("/tmp/slotwise-v1")
API = httpx.Client(base_url=os.environ["PREFECT_API_URL"], timeout=60)
DAY = ["--param", "day=2024-03-01"]


def post(path, **body):
    return API.post(path, json=body).raise_for_status().json()


def pick(record, *names):
    return {name: record[name] for name in names}


def save(name, value):
    (HERE / "stored" / f"{name}.json").write_text(json.dumps(value, indent=1) + "\n")


def save_database(name):
    with duckdb.connect(name) as database:
        database.execute("CHECKPOINT")
    (HERE / "stored" / f"{Path(name).stem}-database.gz").write_bytes(
        gzip.compress(Path(name).read_bytes(), mtime=0)
    )


def command(*arguments):
    result = run("slotwise", *arguments)
    assert result.returncode == 0, result.stderr


def inputs(run_id):
    found = post(f"/flow_runs/{run_id}/input/filter", prefix="slotwise", limit=1000)
    return {each["key"]: json.loads(each["value"]) for each in found}


def flow_run(run_id):
    """A flow run with its inputs, and its subflows with the task runs that stand for them."""
    found = API.get(f"/flow_runs/{run_id}").json()
    record = pick(found, "id", "name", "tags", "parameters", "state_type")
    record["flow"] = API.get(f"/flows/{found['flow_id']}").json()["name"]
    if task := found["parent_task_run_id"]:
        record["task_run"] = pick(API.get(f"/task_runs/{task}").json(), "name", "task_key", "dynamic_key")
    below = post("/flow_runs/filter", flow_runs={"parent_flow_run_id": {"any_": [run_id]}})
    record |= {"inputs": inputs(run_id), "subflows": [flow_run(each["id"]) for each in below]}
    API.delete(f"/flow_runs/{run_id}")
    return record


def killed(arguments, bring_about):
    """Start a command, and kill it once `bring_about`, which is given the flow run's id, has returned."""
    log = Path("log")
    with log.open("w") as stream, running([BIN / "slotwise", *arguments], stdout=stream, stderr=stream):
        run_id = wait_until(lambda: re.search(r"/flow-run/([0-9a-f-]{36})", log.read_text()))[1]
        bring_about(run_id)
    return flow_run(run_id)


def killed_fan_out(name, factory, arguments):
    """Of the four items, one has succeeded, one runs, one has had no reply to its start and one waits."""
    factory.jobs.clear()
    factory.durations = dict.fromkeys(["done", "running", "intent"], "inf")
    released = threading.Event()

    def bring_about(run_id):
        wait_until(lambda: sum(key.endswith("-run") and "x1-1" in key for key in inputs(run_id)) == 2)
        factory.fail("start", Fault(after=True, until=released))
        next(job for job in factory.jobs if job.name == "done").finish()
        wait_until(lambda: len(factory.jobs) == 3)

    record = killed(arguments, bring_about)
    released.set()
    jobs = [{"id": job.id, "parameters": job.parameters, "active": job.active} for job in factory.jobs]
    save(name, {"flow_run": record, "factory_runs": jobs})


def ledgers(factory):
    for name in ("script.duckdb", "pipeline.duckdb"):
        with duckdb.connect(name) as database:
            database.execute("CREATE TABLE events (what VARCHAR, day VARCHAR)")
    flags = ["--factory", "v1-factory", "--items", "items.csv", "--concurrency", 2, "--poll", 0.1]
    killed_fan_out("adf", factory, ["adf", "marked", *flags, *DAY])
    killed_fan_out("pipeline", factory, ["pipeline", "run", "nightly.yaml", *DAY])
    save_database("pipeline.duckdb")

    # Nothing writes to this pipe, so the script waits at its second statement.
    os.mkfifo("gate.csv")
    record = killed(
        ["sql", "load.sql", "--connection", "script.duckdb", *DAY],
        lambda run_id: wait_until(lambda: sum(key.endswith("-intent") for key in inputs(run_id)) == 2),
    )
    save("sql", {"flow_run": record})
    save_database("script.duckdb")


def durations(factory):
    factory.durations = {"short": 0.1, "long": 0.9, "middle": 0.5}
    command("adf", "plain", "--factory", "v1-factory", "--items", "sized.csv", "--poll", 0.1)
    found = post("/artifacts/filter", artifacts={"key": {"like_": "slotwise-durations"}}, sort="UPDATED_DESC")
    artifact = next(each for each in found if "plain of v1" in each["description"].replace("\\", ""))
    save("durations", pick(artifact, "key", "type", "data", "description"))


def table():
    command("stocks", "--source", "prices.csv", "--months", "all")
    save_database("stocks.duckdb")


def blocks():
    factory = {"subscription_id": "sub", "resource_group": "group", "factory_name": "works"}
    warehouse = {"host": "example.com", "http_path": "/sql/1.0/warehouses/abc", "schema_name": "sales"}
    documents = []
    for block in (
        DataFactory(**factory, tenant_id="tenant", client_id="client", client_secret="made-up"),
        DatabricksSql(**warehouse, catalog="main", token="made-up"),
    ):
        saved = block.save("v1-block", overwrite=True)
        found = API.get(f"/block_documents/{saved}", params={"include_secrets": True}).json()
        documents.append(
            {
                "type": pick(found["block_type"], "name", "slug"),
                "schema": pick(found["block_schema"], "fields", "capabilities", "version"),
                "data": found["data"],
            }
        )
        API.delete(f"/block_documents/{saved}")
    save("blocks", documents)


def modules_and_deployment():
    command("pipeline", "build", ".")
    for folder in ("generated", "cluster/generated"):
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(folder, HERE / "project" / folder, ignore=ignore, dirs_exist_ok=True)
    subprocess.run(["git", "init", "--quiet"], check=True)
    subprocess.run(["git", "remote", "add", "origin", "https://git.example.com/team/pipelines"], check=True)
    API.post("/work_pools/", json={"name": "v1-pool", "type": "process"})
    command("pipeline", "deploy", "nightly.yaml")
    found = API.get("/deployments/name/v1-nightly/v1-nightly").json()
    names = "name version description tags entrypoint pull_steps parameters parameter_openapi_schema"
    record = pick(found, *names.split(), "work_pool_name")
    save("deployment", record | {"schedules": [pick(s, "schedule", "active") for s in found["schedules"]]})
    API.delete(f"/deployments/{found['id']}")


def public_names():
    """Each name in the reference's table, with its arguments. A dataclass's arguments are its fields."""
    reference = Path(slotwise.__file__).parents[1] / "docs/reference.md"
    names = {}
    for module, cell in re.findall(r"^\| `(slotwise[\w.]*)` \| (.*?) \|", reference.read_text(), re.M):
        for name in re.findall(r"`(\w+)`", cell):
            if value := getattr(import_module(module), name, None):
                names[f"{module}:{name}"] = arguments(value)
    fields = {
        name: list(getattr(import_module(module), name).__dataclass_fields__)
        for module, name in [("slotwise.stocks.summary", "Summary"), ("slotwise.sql.results", "SqlResult")]
    }
    save("names", {"arguments": names, "fields": fields})


def arguments(value):
    if isinstance(value, type) and issubclass(value, Block):
        return {"positional": [], "keyword": list(value.model_fields)}
    found = inspect.signature(getattr(value, "fn", value)).parameters.values()
    return {
        "positional": [each.name for each in found if each.kind <= each.POSITIONAL_OR_KEYWORD],
        "keyword": [each.name for each in found if each.kind == each.KEYWORD_ONLY],
    }


if __name__ == "__main__":
    public_names()
    blocks()
    shutil.rmtree(WORK, ignore_errors=True)
    shutil.copytree(HERE / "project", WORK, ignore=shutil.ignore_patterns("generated"))
    os.chdir(WORK)
    with Factory() as factory:
        os.environ.update(factory.env)
        factory.save_block("v1-factory")
        ledgers(factory)
        durations(factory)
    table()
    modules_and_deployment()
    shutil.rmtree(WORK)
