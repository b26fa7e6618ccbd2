"""How close a remote fan-out comes to its lower bound, and what its items and a resume cost.

Times run from the first start to the last end, on the stand-in's clock. The lower bound is
max(longest, total / slots). ForEach and first-come order are simulated with no overhead at all.
"""

import json
import random
import tempfile
import time
from argparse import ArgumentParser
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from prefect.settings import PREFECT_API_URL, temporary_settings

from benchmarks.harness import Measured, measure, print_table
from slotwise.engine.order import foreach, makespan
from tests.support.adf import Factory
from tests.support.databricks import Workspace
from tests.support.postgres import postgres
from tests.support.processes import BIN, for_prefect, prefect_server

SERVICES = {
    "adf": (Factory, ["adf", "marked", "--factory", "bench"]),
    "databricks": (Workspace, ["databricks", "nightly", "--credentials", "bench"]),
}


@dataclass
class Bench:
    name: str
    cloud: Factory | Workspace
    url: str
    folder: Path

    def command(self, items: Sequence[object], slots: int, poll: float, *flags: str) -> Measured:
        file = self.folder / "items.json"
        file.write_text(json.dumps(items))
        words = [*SERVICES[self.name][1], "--items", file, "--concurrency", slots, "--poll", poll, *flags]
        return measure([BIN / "slotwise", *words], {"PREFECT_API_URL": self.url, **self.cloud.env})

    def run(self, seconds: Sequence[float], slots: int, poll: float) -> float:
        """The durations are the service's secret: the items hold only names."""
        self.cloud.jobs.clear()
        self.cloud.runs.clear()
        self.cloud.durations = {f"{len(seconds)}-{n}": length for n, length in enumerate(seconds)}
        measured = self.command([{"name": name} for name in self.cloud.durations], slots, poll)
        jobs = self.cloud.jobs
        assert measured.code == 0, measured.stderr[-3000:]
        assert sorted(job.name for job in jobs) == sorted(self.cloud.durations), (
            "not every item ran just once"
        )
        return max(job.end for job in jobs) - min(job.start for job in jobs)

    def compare(self, case: str, seconds: Sequence[float], slots: int, poll: float) -> list[str]:
        bound = max(*seconds, sum(seconds) / slots)
        times = [self.run(seconds, slots, poll), makespan(seconds, slots), foreach(seconds, slots)]
        return [self.name, case, f"{bound:.0f} s", *(f"{each / bound:.3f}" for each in times)]


@contextmanager
def bench(name: str, on_postgres: bool = False) -> Iterator[Bench]:
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        database = for_prefect(stack.enter_context(postgres())) if on_postgres else None
        url = stack.enter_context(prefect_server(folder, env=database))
        cloud = stack.enter_context(SERVICES[name][0]())
        with temporary_settings({PREFECT_API_URL: url}):
            cloud.save_block("bench")
        yield Bench(name, cloud, url, Path(folder))


def skewed(bench: Bench) -> list[str]:
    return bench.compare("[100,1,1,1]*4 on 4 slots, no history", [100, 1, 1, 1] * 4, 4, poll=0.1)


def log_normal(bench: Bench, mean: float) -> list[str]:
    draw = random.Random(3)
    sizes = [draw.lognormvariate(0, 1.1) for _ in range(1000)]
    seconds = [size * mean * len(sizes) / sum(sizes) for size in sizes]
    # The night before, at twenty times the speed, and with each item up to a fifth off.
    bench.run([length / 20 * draw.uniform(0.8, 1.2) for length in seconds], 50, poll=0.25)
    return bench.compare("1,000 log-normal on 50 slots, with history", seconds, 50, poll=0.25)


def cost(bench: Bench, count: int) -> list[str]:
    """The last item fails once. A resume is under way when it has started that item again."""
    jobs = bench.cloud.jobs
    items = [{"name": f"cost-{count}-{n}", "fail": int(n == count - 1)} for n in range(count)]
    jobs.clear()
    first = bench.command(items, 50, 0.25)
    assert first.code == 1 and len({job.name for job in jobs}) == len(jobs) == count, first.stderr[-3000:]
    resumed_at = time.time()
    second = bench.command(items, 50, 0.25, "--resume")
    assert second.code == 0 and len(jobs) == count + 1, second.stderr[-3000:]
    wait = jobs[-1].start - resumed_at
    return [
        bench.name,
        f"{count:,}",
        f"{first.seconds:.0f} s",
        f"{1000 * first.seconds / count:.1f} ms",
        f"{first.peak_mb:.0f} MB",
        f"{wait:.1f} s, or {wait / first.seconds:.2f}",
        f"{second.peak_mb:.0f} MB",
    ]


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--services", nargs="+", choices=SERVICES, default=list(SERVICES))
    parser.add_argument(
        "--cases", nargs="*", choices=["skewed", "log-normal"], default=["skewed", "log-normal"]
    )
    parser.add_argument("--mean", type=float, default=8, help="mean seconds of a log-normal item")
    parser.add_argument(
        "--sizes", nargs="*", type=int, default=[10_000, 100_000], help="counts of instant items"
    )
    parser.add_argument(
        "--postgres", action="store_true", help="keep Prefect's data in PostgreSQL, not SQLite"
    )
    options = parser.parse_args()
    ratios, costs = [], []
    for name in options.services:
        with bench(name, options.postgres) as each:
            if "skewed" in options.cases:
                ratios.append(skewed(each))
            if "log-normal" in options.cases:
                ratios.append(log_normal(each, options.mean))
            costs += [cost(each, items) for items in options.sizes]
    print_table(["Adapter", "Case", "Lower bound", "slotwise", "First come", "ForEach"], ratios)
    print_table(
        ["Adapter", "Instant items", "Wall time", "Each", "Peak memory", "A resume is under way", "Its peak"],
        costs,
    )


if __name__ == "__main__":
    main()
