"""One round of a deployed fan-out, with recovery on. No command is given after its fault."""

import time
from collections import Counter
from contextlib import contextmanager, suppress

from prefect.types.entrypoint import EntrypointType

from slotwise.cli import main
from slotwise.flows.adf_pipeline import adf_pipeline
from slotwise.testing import HELD, item
from tests.soak.service import count_jobs, ending_jobs, inject, still_running
from tests.support.processes import wait_until
from tests.support.site import Site


@contextmanager
def deploy(url, folder):
    site = Site(url, folder)
    site.prefect("work-pool", "create", "slotwise", "--type", "process")
    adf_pipeline.to_deployment(
        "soak", work_pool_name="slotwise", entrypoint_type=EntrypointType.MODULE_PATH
    ).apply()
    assert main(["recovery", "on", "--after", "10", "--format", "csv"]) == 0
    with site.stack:
        yield site


def deployed_round(draw, faults, remote, site):
    # The last item is held until the fault has come, so that no run can end before it.
    seconds = {f"i{n}": draw.uniform(0, 0.8) for n in range(draw.randint(4, 10))} | {"last": float(HELD)}
    items, slots = [item(name, HELD, fail=int(draw.random() < 0.15)) for name in seconds], draw.randint(2, 6)
    name, fault = draw.choice(
        [
            ("kills", lambda run_id: site.process_of(run_id).kill()),
            ("killed workers", site.kill_worker_of),
            ("evictions", lambda run_id: site.evict_worker_of(run_id, everything=draw.random() < 0.5)),
            ("false alarms", site.freeze_until_replaced),
        ]
    )
    inject(draw, faults, remote)
    site.have_workers(1)
    _, pipeline, _, factory = remote.command
    options = {"items": items, "concurrency": slots, "poll": 0.1, "retries": 1}

    with ending_jobs(remote, seconds) as paused:
        run_id = site.start("adf-pipeline/soak", pipeline=pipeline, factory=factory, **options)
        wait_until(lambda: site.claims(run_id))
        time.sleep(draw.uniform(0.2, 2.5))
        fault(run_id)
        seconds["last"] = 0
        site.have_workers(1)
        with suppress(AssertionError):
            wait_until(lambda: site.state(run_id).is_completed())
        paused.set()
        counts = Counter({name: 1, "orphans": still_running(remote)})
    counts["unfinished"] += not site.state(run_id).is_completed()
    logs = "".join(log.read_text() for log in site.folder.glob("worker-*.log"))
    return counts + count_jobs(remote, list(seconds), slots, reported=logs)
