"""One round in which two backfills, `--date` and at times a catch-up all ask for the same ticks."""

import json
import signal
import time
from collections import Counter
from contextlib import ExitStack
from itertools import pairwise

from prefect import get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.client.schemas.filters import FlowFilter
from prefect.workers.process import ProcessWorker

from slotwise.testing import HELD, most_at_once
from tests.soak.remote import MOST_RESUMES
from tests.soak.service import count_jobs, ending_jobs, inject, still_running
from tests.support.processes import BIN, running

DATES = ["2026-01-01", "2026-01-02", "2026-01-03"]


def ticks_round(draw, faults, remote, commands, server):
    most, depends_on_past, has_catch_up = draw.randint(1, 3), draw.random() < 0.6, draw.random() < 0.4
    _write_pipeline(commands.folder, remote, max_active_runs=most, depends_on_past=depends_on_past)
    commands.env = {**remote.env, "SLOTWISE_LISTING_LAG": 4}
    inject(draw, faults, remote)
    real = [f"prod real {date}" for date in DATES]
    others = {
        f"prod test {DATES[0]}": ["--param", "target=test"],
        f"dev real {DATES[0]}": ["--platform", "dev.yaml"],
    }
    seconds = {name: draw.uniform(0, 0.8) for name in [*real, *others]}
    counts = Counter()

    def backfill(first, last, *flags):
        dates = ["--from", first, "--to", last, "--concurrency", draw.randint(1, 3)]
        return commands.start(["pipeline", "backfill", "p.yaml", *dates, *flags])

    def finish(*arguments):
        """Give the command again, as its message says to, and count it if it never succeeds."""
        counts["unfinished"] += all(backfill(*arguments).wait() for _ in range(MOST_RESUMES))

    with ending_jobs(remote, seconds) as paused, ExitStack() as worker:
        if has_catch_up:
            worker.enter_context(_deployed(commands))
        with server.restarting(draw.uniform(2, 8) if "restart" in faults else None):
            starters = [backfill(DATES[0], DATES[-1]), backfill(DATES[0], draw.choice(DATES))]
            while not remote.jobs and any(each.wait(0.05) is None for each in starters):
                pass
            # It comes after the first tick has been taken, or else it would rightly have no tick to wait for.
            date = draw.choice(DATES[:2])
            starters.append(commands.start(["pipeline", "run", "p.yaml", "--date", date]))
            starters += [backfill(DATES[0], DATES[0], *flags) for flags in others.values()]
            if "kill" in faults:
                time.sleep(draw.uniform(0, 3))
                if (victim := draw.choice(starters)).wait(0) is None:
                    victim.send(signal.SIGKILL)
                    counts["kills"] += 1
            for each in starters:
                each.wait()
        for flags in others.values():
            finish(DATES[0], DATES[0], *flags)
        finish(DATES[0], DATES[-1])
        _delete_ended_runs(commands.folder.name)
        finish(DATES[0], DATES[-1])
        paused.set()
        counts["orphans"] += still_running(remote)
    counts += count_jobs(remote, list(seconds), len(seconds), reported=commands.all_logs())
    # The job of a killed command goes on, though its run has lost its place.
    in_production = [job for job in remote.jobs if job.name.startswith("prod") and job.succeeded]
    counts["over the limit"] += not counts["kills"] and most_at_once(in_production) > most
    in_order = sorted((job for job in in_production if job.name in real), key=lambda job: job.name)
    counts["out of order"] += depends_on_past and any(a.end > b.start for a, b in pairwise(in_order))
    return counts


def _write_pipeline(folder, remote, **keys):
    _, pipeline, _, factory = remote.command
    name = "${{ vars.site }} ${{ parameters.target }} ${{ run.date }}"
    copy = {"pipeline": pipeline, "factory": factory, "poll": 0.1, "param": {"name": name, "seconds": HELD}}
    definition = {
        "name": folder.name,
        "schedule": {"cron": "0 2 * * *", "start": DATES[0], "end": DATES[-1]},
        "catchup": True,
        "parameters": {"target": "real"},
        "tasks": [{"name": "copy", "retries": 1, "adf": copy}],
    }
    (folder / "p.yaml").write_text(json.dumps(definition | keys))
    for file, site in [("platform.yaml", "prod"), ("dev.yaml", "dev")]:
        (folder / file).write_text(json.dumps({"work_pool": folder.name, "vars": {"site": site}}))


def _deployed(commands):
    """Deploy the pipeline, which starts its catch-up. Returns a context in which a worker runs."""
    pool, template = commands.folder.name, ProcessWorker.get_default_base_job_template()
    with get_client(sync_client=True) as client:
        client.create_work_pool(WorkPoolCreate(name=pool, type="process", base_job_template=template))
    assert commands.start(["pipeline", "deploy", "p.yaml"]).wait() == 0, commands.all_logs()
    log = commands.enter_context((commands.folder / "worker.log").open("w"))
    command, env = [BIN / "prefect", "worker", "start", "--pool", pool], {"PREFECT_WORKER_QUERY_SECONDS": 1}
    return running(command, commands.env | env, cwd=commands.folder, stdout=log, stderr=log)


def _delete_ended_runs(pipeline):
    with get_client(sync_client=True) as client:
        for run in client.read_flow_runs(flow_filter=FlowFilter(name={"any_": [pipeline]})):
            if run.state.is_final():
                client.delete_flow_run(run.id)
