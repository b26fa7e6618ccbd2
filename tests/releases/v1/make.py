"""Store the fixtures of this folder with release 81c8a4b. All of their data is made up.

With a checkout of that commit in OLD, installed in OLD/.venv, and PREFECT_API_URL set to a scratch server:

    PYTHONPATH=OLD:tests/releases OLD/.venv/bin/python tests/releases/v1/make.py

A SQL ledger holds a digest of its database's path, so the work is done in one fixed folder.
"""

import os
import shutil
import threading
from pathlib import Path

from slotwise.sql.results import SqlResult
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
    public_names,
)

from slotwise.blocks import DatabricksSql, DataFactory
from slotwise.stocks.summary import Summary
from tests.support.adf import Factory
from tests.support.cloud import Fault
from tests.support.processes import BIN, wait_until

STORE = Store(Path(__file__).resolve().parent)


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

    record = flow_run(killed([BIN / "slotwise", *arguments], bring_about))
    released.set()
    jobs = [{"id": job.id, "parameters": job.parameters, "active": job.active} for job in factory.jobs]
    STORE.save(name, {"flow_run": record, "factory_runs": jobs})


def ledgers(factory):
    for name in ("script.duckdb", "pipeline.duckdb"):
        create_events(name)
    flags = ["--factory", "v1-factory", "--items", "items.csv", "--concurrency", 2, "--poll", 0.1]
    killed_fan_out("adf", factory, ["adf", "marked", *flags, *DAY])
    killed_fan_out("pipeline", factory, ["pipeline", "run", "nightly.yaml", *DAY])
    STORE.save_database("pipeline.duckdb")

    # Nothing writes to this pipe, so the script waits at its second statement.
    os.mkfifo("gate.csv")
    run_id = killed(
        [BIN / "slotwise", "sql", "load.sql", "--connection", "script.duckdb", *DAY],
        lambda run_id: wait_until(lambda: sum(key.endswith("-intent") for key in inputs(run_id)) == 2),
    )
    STORE.save("sql", {"flow_run": flow_run(run_id)})
    STORE.save_database("script.duckdb")


def history(factory):
    factory.durations = {"short": 0.1, "long": 0.9, "middle": 0.5}
    command("adf", "plain", "--factory", "v1-factory", "--items", "sized.csv", "--poll", 0.1)
    STORE.save("durations", durations("plain of v1"))


def table():
    command("stocks", "--source", "prices.csv", "--months", "all")
    STORE.save_database("stocks.duckdb")


def blocks():
    factory = {"subscription_id": "sub", "resource_group": "group", "factory_name": "works"}
    warehouse = {"host": "example.com", "http_path": "/sql/1.0/warehouses/abc", "schema_name": "sales"}
    made = [
        DataFactory(**factory, tenant_id="tenant", client_id="client", client_secret="made-up"),
        DatabricksSql(**warehouse, catalog="main", token="made-up"),
    ]
    STORE.save("blocks", list(map(block_document, made)))


def modules_and_deployment():
    STORE.save_modules()
    add_remote()
    API.post("/work_pools/", json={"name": "v1-pool", "type": "process"})
    command("pipeline", "deploy", "nightly.yaml")
    STORE.save("deployment", deployment("v1-nightly"))


if __name__ == "__main__":
    STORE.save("names", public_names(Summary, SqlResult))
    blocks()
    STORE.begin()
    with Factory() as factory:
        os.environ.update(factory.env)
        factory.save_block("v1-factory")
        ledgers(factory)
        history(factory)
    table()
    modules_and_deployment()
    shutil.rmtree(STORE.work)
