"""The manual's two example pipelines, deployed and backfilled on a real worker."""

import shutil
from pathlib import Path

import duckdb
from prefect.client.orchestration import get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.workers.process import ProcessWorker

from tests.support.environment import ROOT
from tests.support.pipelines import write
from tests.support.processes import BIN, running


def test_the_examples_run_on_a_worker(slotwise, factory, unique):
    factory.pipelines["copy_table"] = dict.fromkeys(["table", "since", "day"], "String")
    write("platform.yaml", f"work_pool: {unique}\ndefaults: {{poll: 0.1}}")
    template = ProcessWorker.get_default_base_job_template()
    with get_client(sync_client=True) as client:
        client.create_work_pool(WorkPoolCreate(name=unique, type="process", base_job_template=template))
    for folder, name in [("example-pipeline", "nightly"), ("example-steps", "tables")]:
        shutil.copytree(ROOT / "docs" / folder, ".", dirs_exist_ok=True)
        text = Path(f"{name}.yaml").read_text().replace(name, f"{unique}-{name}", 1).replace("prod", unique)
        write(f"{name}.yaml", text.replace("Paris}", "Paris, paused: true}"))
    # On a worker, a relative path leads into PREFECT_HOME.
    control, env = "home/slotwise/control.duckdb", {"PREFECT_HOME": Path("home").absolute()}
    Path(control).parent.mkdir(parents=True)
    slotwise("sql", "control.sql", "--connection", control)
    assert slotwise("pipeline", "deploy", "nightly.yaml", "tables.yaml").returncode == 0

    worker, day = [BIN / "prefect", "worker", "start", "--pool", unique], "2026-01-31"
    with (
        Path("log").open("w") as log,
        running(worker, env | {"PREFECT_WORKER_QUERY_SECONDS": 1}, stdout=log, stderr=log),
    ):
        for file in ("nightly.yaml", "tables.yaml"):
            result = slotwise("pipeline", "backfill", file, "--from", day, "--to", day, "--deployed")
            assert result.returncode == 0, result.stderr + Path("log").read_text()

    assert sorted(job.parameters["table"] for job in factory.jobs) == ["customers"] * 2 + ["orders"] * 2
    moved = duckdb.connect(control).sql("SELECT DISTINCT watermark::TEXT FROM tables WHERE enabled")
    assert moved.fetchall() == [("2026-01-31 01:00:00",)]
