"""One round in which the server restarts while a deployed run holds its deployment's lease and slots of a limit."""

import json
import time
from collections import Counter
from contextlib import suppress

from prefect import get_client
from prefect.client.schemas.actions import GlobalConcurrencyLimitCreate

from slotwise.cli import main
from slotwise.testing import HELD, item
from tests.soak.service import count_jobs, ending_jobs, inject, still_running
from tests.support.processes import wait_until

# Prefect renews a lease every 225 s, and learns only then that it is lost.
RENEWAL_SECONDS = 400


def lease_round(draw, faults, remote, commands, server, site):
    """A second run waits for the deployment's one place, and must get it afterwards."""
    name, slots, lasts_until_renewal = commands.folder.name, draw.randint(2, 4), draw.random() < 0.4
    seconds = {f"i{n}": draw.uniform(0, 1.5) for n in range(draw.randint(6, 12))}
    first = [item(each, HELD) for each in ["long", *seconds]]
    seconds |= {"long": float(HELD), "second": 0}
    _deploy(name, slots, remote, commands)
    assert main(["recovery", *draw.choice([["on"], ["off"]]), "--format", "csv"]) == 0
    inject(draw, faults, remote)
    site.have_workers(1)

    def logs():
        return "".join(log.read_text() for log in site.folder.glob("worker-*.log"))

    with ending_jobs(remote, seconds) as paused:
        runs, earlier = [site.start(f"{name}/{name}", rows=first)], len(logs())
        site.until(runs[0], lambda: remote.jobs)
        runs.append(site.start(f"{name}/{name}", rows=[item("second", HELD)]))
        time.sleep(draw.uniform(0, 2))
        with server.restarting(0):
            pass
        site.have_workers(1)
        if lasts_until_renewal:
            wait_until(
                lambda: "lease renewal failed - slots" in logs()[earlier:] or site.claims(runs[0])[1:],
                "the renewal of the lease",
                RENEWAL_SECONDS,
            )
            # A cancel that the failed renewal set off would reach the service within this time.
            time.sleep(10)
        seconds["long"] = 0
        with suppress(AssertionError):
            wait_until(lambda: all(site.state(run).is_completed() for run in runs), seconds=300)
        paused.set()
        counts = Counter(
            {"restarts": 1, "lost leases": int(lasts_until_renewal), "orphans": still_running(remote)}
        )
    counts["unfinished"] += sum(not site.state(run).is_completed() for run in runs)
    counts["cancelled by a restart"] += sum(job.cancelled for job in remote.jobs)
    with get_client(sync_client=True) as client:
        deployment = client.read_deployment_by_name(f"{name}/{name}")
        limits = [client.read_global_concurrency_limit_by_name(name), deployment.global_concurrency_limit]
    counts["leaked slots"] += sum(limit.active_slots for limit in limits)
    # The deployed rounds on the same server need this setting.
    assert main(["recovery", "on", "--after", "10", "--format", "csv"]) == 0
    return counts + count_jobs(remote, list(seconds), slots, reported=logs())


def _deploy(name, slots, remote, commands):
    _, pipeline, _, factory = remote.command
    with get_client(sync_client=True) as client:
        client.create_global_concurrency_limit(GlobalConcurrencyLimitCreate(name=name, limit=slots))
    copy = {"name": "copy", "for_each": "${{ parameters.rows }}", "concurrency": 8, "limit": name}
    copy["adf"] = {"pipeline": pipeline, "factory": factory, "poll": 0.5}
    keys = {"name": name, "max_active_runs": 1, "parameters": {"rows": {"type": "list"}}, "tasks": [copy]}
    (commands.folder / "p.yaml").write_text(json.dumps(keys))
    assert commands.start(["pipeline", "deploy", "p.yaml"]).wait() == 0, commands.all_logs()
