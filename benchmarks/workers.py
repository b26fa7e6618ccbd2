"""Several deployed fan-outs that share one global concurrency limit, on PostgreSQL, with and without a killed worker.

Times run from the first start to the last end, on the stand-in's clock. The lower bound is total / limit.
"""

import time
from argparse import ArgumentParser

from prefect.settings import PREFECT_API_URL, temporary_settings

from benchmarks.fan_out import Bench, bench
from benchmarks.harness import print_table
from slotwise.testing import most_at_once
from tests.soak.deployed import deploy
from tests.support.processes import wait_until
from tests.support.site import Site

LIMIT, SECONDS_EACH = 60, 10


def case(each: Bench, site: Site, workers: int, items: int, kill: bool) -> list[object]:
    cloud = each.cloud
    cloud.jobs.clear()
    names = [[f"{run}-{n}" for n in range(items // workers)] for run in range(workers)]
    cloud.durations = {name: SECONDS_EACH for own in names for name in own}
    options = {"pipeline": "marked", "factory": "bench", "concurrency": LIMIT, "limit": "shared", "poll": 0.5}
    run_ids = [site.start("adf-pipeline/soak", items=[{"name": n} for n in own], **options) for own in names]
    silence = "none"
    if kill:
        wait_until(lambda: len(cloud.jobs) > items / 4, seconds=600)
        claims, killed_at = len(site.claims(run_ids[0])), time.monotonic()
        site.kill_worker_of(run_ids[0])
        wait_until(lambda: site.claims(run_ids[0])[claims:], seconds=600)
        silence = f"{time.monotonic() - killed_at:.0f} s"
    while not all(site.state(run_id).is_completed() for run_id in run_ids):
        assert not any(site.state(run_id).is_failed() for run_id in run_ids), "a run failed"
        time.sleep(2)
    assert sorted(job.name for job in cloud.jobs) == sorted(cloud.durations), "not every item ran just once"
    seconds = max(job.end for job in cloud.jobs) - min(job.start for job in cloud.jobs)
    bound = len(cloud.jobs) * SECONDS_EACH / LIMIT
    return [int(kill), f"{bound:.0f} s", f"{seconds / bound:.2f}", most_at_once(cloud.jobs), silence]


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=3, help="how many workers, and so how many runs")
    parser.add_argument("--items", type=int, default=600, help="of all runs together")
    options = parser.parse_args()
    with (
        bench("adf", on_postgres=True) as each,
        temporary_settings({PREFECT_API_URL: each.url}),
        deploy(each.url, each.folder) as site,
    ):
        site.prefect("gcl", "create", "shared", "--limit", LIMIT)
        site.have_workers(options.workers)
        rows = [case(each, site, options.workers, options.items, kill) for kill in (False, True)]
    print_table(["Workers killed", "Lower bound", "Over it", "Most runs at once", "Until taken over"], rows)


if __name__ == "__main__":
    main()
