"""What one process's slots cost while they wait, and how soon Ctrl-C or SIGTERM has cancelled them all."""

import json
import signal
import subprocess
import time
from argparse import ArgumentParser

import psutil

from benchmarks.fan_out import SERVICES, Bench, bench
from benchmarks.harness import print_table
from tests.support.processes import BIN, running, wait_until

WATCHED_SECONDS = 20


def hold(bench: Bench, slots: int, number: signal.Signals) -> list[str]:
    """Fill the slots with runs that never end, at the default poll, and then send the signal twice."""
    cloud, items = bench.cloud, bench.folder / "items.json"
    cloud.jobs.clear()
    items.write_text(json.dumps([{"name": str(n), "seconds": "inf"} for n in range(2 * slots)]))
    command = [BIN / "slotwise", *SERVICES[bench.name][1], "--items", items, "--concurrency", slots]
    env = {"PREFECT_API_URL": bench.url, **cloud.env}
    with running(command, env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        wait_until(lambda: len(cloud.jobs) == slots, "the slots to fill", 600)
        filled = cloud.jobs[-1].start - cloud.jobs[0].start
        time.sleep(10)
        watched = psutil.Process(process.pid)
        watched.cpu_percent()
        reads = cloud.calls["read"] + cloud.calls["list"]
        time.sleep(WATCHED_SECONDS)
        hourly = (cloud.calls["read"] + cloud.calls["list"] - reads) * 3600 / WATCHED_SECONDS
        cost = [
            f"{hourly:,.0f}",
            f"{watched.cpu_percent():.0f}%",
            f"{watched.memory_info().rss / 1e6:.0f} MB",
        ]
        sent = time.time()
        process.send_signal(number)
        time.sleep(0.05)
        process.send_signal(number)
        process.wait()
    assert [job.cancelled for job in cloud.jobs] == [True] * slots, "a run was orphaned, or another started"
    cancelled = max(job.end for job in cloud.jobs) - sent
    return [bench.name, f"{slots:,}", f"{filled:.1f} s", *cost, f"{cancelled:.1f} s ({number.name})"]


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--slots", nargs="+", type=int, default=[50, 500])
    options = parser.parse_args()
    rows = []
    for name, number in zip(SERVICES, (signal.SIGINT, signal.SIGTERM), strict=True):
        with bench(name) as each:
            rows += [hold(each, slots, number) for slots in options.slots]
    print_table(
        ["Adapter", "Slots", "To fill", "Reads an hour", "Of one core", "Memory", "To cancel all"], rows
    )


if __name__ == "__main__":
    main()
