"""Store the fixtures of this folder with release 5c194bb. All of their data is made up.

With a checkout of that commit in OLD, installed in OLD/.venv, and PREFECT_API_URL set to a scratch server:

    PYTHONPATH=OLD:tests/releases OLD/.venv/bin/python tests/releases/v2/make.py [FUNCTION ...]

A SQL ledger holds a digest of its database's path, so the work is done in one fixed folder.
"""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

from storing import (
    API,
    DAY,
    Store,
    add_remote,
    block_document,
    command,
    create_events,
    deployment,
    durations,
    flow_run,
    inputs,
    killed,
    newest_run,
    pick,
    post,
    public_names,
)

from slotwise import blocks as types
from slotwise.services.sql.results import SqlResult
from slotwise.stocks.summary import Summary
from tests.support.adf import Factory
from tests.support.cloud import Fault
from tests.support.databricks import Workspace
from tests.support.git import commit
from tests.support.processes import wait_until

STORE = Store(Path(__file__).resolve().parent)
SLOTWISE = [sys.executable, "-P", STORE.folder / "noting_digests.py"]
# No process has this id, so whichever machine opens a killed run knows that its owner is dead.
PID = 2**22 + 1
PLUG_IN_MODULES = ["slotwise.service", "slotwise.testing"]


def ended(code, *arguments, **variables):
    """Run a command to its end, and return its flow run's id."""
    assert subprocess.run([*SLOTWISE, *arguments], env=os.environ | variables).returncode == code
    return newest_run()


def failed(file, failures="", *flags):
    return ended(1, "pipeline", "run", file, *flags, MADE_UP_FAILURES=failures)


def killed_pipeline(file, bring_about, *flags):
    return killed([*SLOTWISE, "pipeline", "run", file, *flags], bring_about)


def records(run_id, kind):
    groups = (group for key, group in inputs(run_id).items() if key.startswith("slotwise2-"))
    return [record for group in groups for record in group["records"] if record["type"] == kind]


def tasks_in(state, run_id):
    return {each["name"] for each in records(run_id, "task") if each["value"]["state"] == state}


def at_the_gate(run_id, statements):
    """Nothing writes to the pipe that a script reads, so it waits at the last of so many statements."""
    wait_until(
        lambda: (len(records(run_id, "intent")), len(records(run_id, "end"))) == (statements, statements - 1)
    )


def files(*patterns):
    found = (path for pattern in patterns for path in sorted(Path().glob(pattern)) if path.is_file())
    return {path.as_posix(): path.read_text() for path in found}


def save_run(name, run_id, service=None, **more):
    """Store a run with the calls that it has made, and with neither this machine's name nor a process id."""
    record = flow_run(run_id, "flow_id", "run_count", "idempotency_key", "expected_start_time")
    text = json.dumps({"flow_run": record, "files": files("calls.txt", "home/slotwise/local/*/*"), **more})
    # A digest of a flow's id or of a stand-in's port is stored with its values, so that it can be made again.
    changing = [*re.findall(r'"flow_id": "(.*?)"', text), *([service.host] if service else [])]
    digests = {}
    for made, values in map(json.loads, Path("digests.jsonl").read_text().splitlines()):
        if made in text and any(each in json.dumps(values) for each in [*changing, *digests]):
            digests[made] = values
    text = re.sub(rf'(?<=["#]){re.escape(socket.gethostname())}(?=")', "made-up-host", text)
    STORE.save(name, json.loads(re.sub(r'"pid": \d+', f'"pid": {PID}', text)) | {"digests": digests})


def runs_of(factory):
    return [
        {"id": job.id, "parameters": job.parameters, "active": job.active, "error": job.error}
        for job in factory.jobs
    ]


@contextmanager
def serving(kind, block):
    with kind() as service:
        os.environ.update(service.env)
        service.save_block(block)
        yield service


def kill_with_a_start_unanswered(service, arguments, started):
    """`done` has succeeded, `running` runs, `intent` has had no reply to its start, and `unstarted` waits."""
    service.durations = dict.fromkeys(["done", "running", "intent"], "inf")
    released = threading.Event()

    def bring_about(run_id):
        def is_recorded():
            known = {each["value"]["id"] for each in records(run_id, "run")}
            return sum(job.id in known for job in service.jobs) == started

        wait_until(is_recorded)
        service.fail("start", Fault(after=True, until=released))
        next(job for job in service.jobs if job.name == "done").finish()
        wait_until(lambda: len(service.jobs) == started + 1)

    run_id = killed([*SLOTWISE, *arguments], bring_about)
    released.set()
    return run_id


def adf():
    flags = ["--factory", "v2-factory", "--items", "items.csv", "--concurrency", 2, "--poll", 0.1]
    with serving(Factory, "v2-factory") as factory:
        run_id = kill_with_a_start_unanswered(factory, ["adf", "marked", *flags, *DAY], 2)
        save_run("adf", run_id, factory_runs=runs_of(factory))


def pipeline():
    create_events("pipeline.duckdb")
    with serving(Factory, "v2-factory") as factory:
        run_id = kill_with_a_start_unanswered(factory, ["pipeline", "run", "nightly.yaml", *DAY], 2)
        save_run("pipeline", run_id, factory_runs=runs_of(factory))
    STORE.save_database("pipeline.duckdb")


def sql():
    create_events("script.duckdb")
    os.mkfifo("gate.csv")
    words = [*SLOTWISE, "sql", "load.sql", "--connection", "script.duckdb", *DAY]
    save_run("sql", killed(words, lambda run_id: at_the_gate(run_id, 2)))
    STORE.save_database("script.duckdb")


def functions():
    save_run("functions", failed("functions.yaml", "south"))


def waits():
    def bring_about(run_id):
        wait_until(lambda: "v2-waits/late" in tasks_in("Running", run_id))

    Path("early-1.txt").touch()
    save_run("waits", killed_pipeline("waits.yaml", bring_about, "--date", "2024-03-01"))


def loads():
    """The second item's file is missing."""
    save_run("loads", failed("loads.yaml"))
    STORE.save_database("loads.duckdb")


def scripts():
    create_events("scripts.duckdb")
    Path("gate-north.csv").write_text("n\n1\n")
    os.mkfifo("gate-south.csv")
    save_run("scripts", killed_pipeline("scripts.yaml", lambda run_id: at_the_gate(run_id, 5)))
    STORE.save_database("scripts.duckdb")


def jobs():
    with serving(Workspace, "v2-workspace") as workspace:
        run_id = kill_with_a_start_unanswered(workspace, ["pipeline", "run", "jobs.yaml"], 3)
        runs = [
            {"id": run.id, "body": run.body, "active": run.attempts[0].active}
            for run in workspace.runs.values()
        ]
        save_run("jobs", run_id, workspace, workspace_host=workspace.host, workspace_runs=runs)


def programs():
    commit(STORE.work / "repository", {"program.py": Path("program.py").read_text()})
    run_id = failed("programs.yaml", "south")
    # This file holds only process ids, which mean nothing once the run has ended.
    for path in Path().glob("home/slotwise/local/*/processes"):
        path.unlink()
    save_run("programs", run_id)


def outputs():
    lines = (f"{n},2024-03-01,10.50,made-up row {n}\n" for n in range(1, 101))
    Path("control.csv").write_text("".join(["n,day,price,label\n", *lines]))
    run_id = failed("outputs.yaml", "report")
    assert sum(key.startswith("output-") for key in inputs(run_id)) == 1
    save_run("outputs", run_id)


def rules():
    save_run("rules", failed("rules.yaml", "optional,work"))


def rounds():
    """The run succeeds. In its second round, one item of each of two tasks fails."""
    with serving(Factory, "v2-factory") as factory:
        ended(0, "pipeline", "run", "rounds.yaml")

        def fail_the_new_run(kind):
            for job in factory.jobs[2:]:
                job.error = "It is made to fail." if job.name == "failed" else None

        factory.chaos = fail_the_new_run
        run_id = failed("rounds.yaml", "south", "--from", "each", "--from", "copy")
        save_run("rounds", run_id, factory_runs=runs_of(factory))


def parent():
    create_events("nested.duckdb")
    os.mkfifo("gate.csv")
    save_run("parent", killed_pipeline("parent.yaml", lambda run_id: at_the_gate(run_id, 2)))
    STORE.save_database("nested.duckdb")


def tables():
    """One child has succeeded, one has failed in its last task, and one has a run in the factory."""

    def is_halfway(run_id):
        items = {each["value"]["state"] for each in records(run_id, "task-item")}
        # The first child has three tasks and its own record. The others have finished two tasks and one.
        return {"Succeeded", "Failed"} <= items and (
            len(records(run_id, "done")),
            len(records(run_id, "run")),
        ) == (7, 3)

    with serving(Factory, "v2-factory") as factory:
        factory.durations = {"running": "inf"}
        os.environ["MADE_UP_FAILURES"] = "load failed"
        run_id = killed_pipeline("tables.yaml", lambda run_id: wait_until(lambda: is_halfway(run_id)))
        del os.environ["MADE_UP_FAILURES"]
        save_run("tables", run_id, factory_runs=runs_of(factory))


def history():
    with serving(Factory, "v2-factory") as factory:
        factory.durations = {"short": 0.1, "long": 0.9, "middle": 0.5}
        command("adf", "plain", "--factory", "v2-factory", "--items", "sized.csv", "--poll", 0.1)
    STORE.save("durations", durations("plain of v2"))
    ended(0, "pipeline", "run", "timed.yaml", MADE_UP_SECONDS=json.dumps({"long": 4, "middle": 2}))
    STORE.save("function-durations", durations("v2-timed"))


def table():
    command("stocks", "--source", "prices.csv", "--months", "all")
    STORE.save_database("stocks.duckdb")


def blocks():
    sign_in = {"tenant_id": "tenant", "client_id": "client", "client_secret": "made-up"}
    warehouse = {"host": "example.com", "http_path": "/sql/1.0/warehouses/abc", "schema_name": "sales"}
    made = [
        types.DataFactory(subscription_id="sub", resource_group="group", factory_name="works", **sign_in),
        types.SynapseWorkspace(endpoint="https://synapse.example.com", **sign_in),
        types.FabricWorkspace(workspace="Sales", **sign_in),
        types.KeyVault(vault_url="https://vault.example.com", **sign_in),
        types.DatabricksWorkspace(
            host="example.com", workspace_id="7", client_id="client", auth_type="github-oidc"
        ),
        types.DatabricksSql(**warehouse, catalog="main", token="made-up"),
    ]
    STORE.save("blocks", list(map(block_document, made)))


def modules():
    STORE.save_modules()
    # Only the modules that the tests load are kept.
    kept = ["every_kind", "nightly", "tables"]
    for path in (STORE.folder / "project/generated").iterdir():
        if path.name not in [f"v2_{name}_flow.py" for name in kept]:
            path.unlink()


def deployments():
    add_remote()
    API.post("/work_pools/", json={"name": "v2-pool", "type": "process"})
    command("pipeline", "deploy", "nightly.yaml", "yearly.yaml")
    STORE.save("deployment", deployment("v2-nightly"))
    [variable] = post("/variables/filter", variables={"name": {"like_": "slotwise-catchup-"}})
    assert variable["value"].startswith("2021-01-01")
    STORE.save(
        "catch-up", {"deployment": deployment("v2-yearly"), "variable": pick(variable, "name", "value")}
    )
    API.delete(f"/variables/{variable['id']}")
    API.delete(f"/flows/{API.get('/flows/name/v2-yearly').json()['id']}")


def imported():
    command("import", "adf", "export", "--output", "imported")
    STORE.save("imported", {"files": files("imported/**/*")})


def names():
    exported = {module.__name__: list(module.__all__) for module in map(import_module, PLUG_IN_MODULES)}
    STORE.save("names", public_names(Summary, SqlResult) | {"exported": exported})


RUNS = [
    adf,
    pipeline,
    sql,
    functions,
    waits,
    loads,
    scripts,
    jobs,
    programs,
    outputs,
    rules,
    rounds,
    parent,
    tables,
]

if __name__ == "__main__":
    os.environ["PREFECT_HOME"] = str(STORE.work / "home")
    for make in [*RUNS, history, table, blocks, modules, deployments, imported, names]:
        if make.__name__ in sys.argv[1:] or not sys.argv[1:]:
            STORE.begin()
            Path("home").mkdir()
            # Durations from an earlier function would change the order of the starts.
            for artifact in post("/artifacts/filter", artifacts={"key": {"like_": "slotwise-durations"}}):
                API.delete(f"/artifacts/{artifact['id']}")
            make()
    shutil.rmtree(STORE.work)
