"""How close whole pipelines come to their lower bounds, and how close the forecast comes to the real time.

The tasks run on the stand-in for Data Factory. Times run from the first start to the last end, on its clock.
"""

import json
import random
import sys
from argparse import ArgumentParser
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, timedelta
from itertools import pairwise
from statistics import median
from typing import Any

from benchmarks.fan_out import Bench, bench
from benchmarks.harness import Measured, measure, print_table
from slotwise.engine.forecast import forecast
from slotwise.engine.plan import Plan, Task
from slotwise.state.profiles import TaskProfile
from tests.support.processes import BIN

POLL = 0.25
Keys = dict[str, Any]
Row = list[str]

IDLE = """
def nothing(item):
    pass

if __name__ == "__main__":
    import multiprocessing, sys, time
    from concurrent.futures import ThreadPoolExecutor

    def call(item):
        process = multiprocessing.get_context("forkserver").Process(target=nothing, args=[item])
        process.start()
        process.join()

    call(0)
    began = time.perf_counter()
    list(ThreadPoolExecutor(4).map(call, range(int(sys.argv[1]))))
    print(time.perf_counter() - began)
"""
EMPTY_FLOWS = """
import sys
from concurrent.futures import ThreadPoolExecutor
from prefect import flow

@flow
def empty(number):
    pass

list(ThreadPoolExecutor(10).map(empty, range(int(sys.argv[1]))))
"""


def remote(name: str, job: str = "", **keys: Any) -> Keys:
    return {
        "name": name,
        "adf": {"pipeline": "marked", "factory": "bench", "param": {"name": job or name}},
        **keys,
    }


def command(bench: Bench, pipeline: Keys, *flags: str) -> Measured:
    (bench.folder / "p.yaml").write_text(json.dumps({**pipeline, "defaults": {"poll": POLL}}))
    words = [BIN / "slotwise", "pipeline", "run", "p.yaml", "--format", "json", *flags]
    done = measure(words, {"PREFECT_API_URL": bench.url, **bench.cloud.env}, bench.folder)
    assert done.code == 0, done.stderr[-3000:]
    return done


def run(bench: Bench, pipeline: Keys, seconds: Mapping[str, float]) -> float:
    jobs = bench.cloud.jobs
    jobs.clear()
    bench.cloud.runs.clear()
    bench.cloud.durations = dict(seconds)
    command(bench, pipeline)
    assert sorted(job.name for job in jobs) == sorted(seconds), "not every job ran just once"
    return max(job.end for job in jobs) - min(job.start for job in jobs)


def with_history(bench: Bench, pipeline: Keys, seconds: Mapping[str, float]) -> tuple[float, float]:
    """The time and its forecast, after a night in which each duration was up to a fifth off."""
    draw = random.Random(1)
    run(bench, pipeline, {name: each * draw.uniform(0.8, 1.2) for name, each in seconds.items()})
    predicted = max(task["end"] for task in json.loads(command(bench, pipeline, "--plan").stdout))
    return run(bench, pipeline, seconds), predicted


def log_normal(names: Sequence[str], mean: float, seed: int) -> dict[str, float]:
    draw = random.Random(seed)
    sizes = [draw.lognormvariate(0, 1.1) for _ in names]
    return {name: size * mean * len(sizes) / sum(sizes) for name, size in zip(names, sizes, strict=True)}


def row(work: str, seconds: float, beside: str, theirs: float) -> Row:
    return [work, f"{seconds:.3g} s", beside, f"{theirs:.3g} s", f"{seconds / theirs:.2f}"]


def copy_then_merge(tables: Sequence[str], **keys: Any) -> Keys:
    steps = [remote(step, f"{step} ${{{{ item.name }}}}", concurrency=50) for step in ("copy", "merge")]
    return {
        "name": "load",
        "for_each": [{"name": name} for name in tables],
        "concurrency": 100,
        "steps": steps,
        **keys,
    }


def steps(bench: Bench, mean: float, count: int = 1000) -> Iterator[Row]:
    """A table's merge takes half as long as its copy."""
    copies = log_normal([f"t{n}" for n in range(count)], mean, 3)
    seconds = {
        f"{s} {name}": each * share
        for name, each in copies.items()
        for s, share in [("copy", 1), ("merge", 0.5)]
    }
    took, predicted = with_history(
        bench, {"name": "steps", "tasks": [copy_then_merge(list(copies))]}, seconds
    )
    bound = max(1.5 * max(copies.values()), sum(copies.values()) / 50)
    yield row(f"{count:,} log-normal tables, copy then merge", took, "The lower bound", bound)
    yield row("Its forecast", predicted, "The real time", took)


def wide(bench: Bench, _: float) -> Iterator[Row]:
    seconds = {f"t{n}": 10.0 for n in range(100)}
    took = run(bench, {"name": "wide", "tasks": list(map(remote, seconds))}, seconds)
    yield row("100 tasks of 10 s, all ready at once", took, "One of them", 10)


def graphs(bench: Bench, mean: float) -> Iterator[Row]:
    """On 16 slots the longest path sets the time, and on 6 the slots do."""
    for seed, slots in [(5, 16), (6, 10), (7, 6)]:
        yield from graph(bench, mean, seed, slots)


def graph(bench: Bench, mean: float, seed: int, slots: int, count: int = 200) -> Iterator[Row]:
    draw, seconds = random.Random(seed), log_normal([f"t{n}" for n in range(count)], mean, seed)
    names = list(seconds)
    needs = {name: draw.sample(names[:at], min(at, draw.randrange(3))) for at, name in enumerate(names)}
    tasks = [remote(name, depends_on=needs[name]) for name in names]
    took, predicted = with_history(
        bench, {"name": f"graph{seed}", "max_active_tasks": slots, "tasks": tasks}, seconds
    )
    plan = Plan(
        name="", tasks=[Task(name=n, kind="adf", depends_on=needs[n]) for n in names], max_active_tasks=slots
    )
    load = {name: [{"": each}] for name, each in seconds.items()}
    ideal = forecast(plan, {name: TaskProfile(1, rows) for name, rows in load.items()}, load).seconds
    yield row(f"A random graph of {count} tasks on {slots} slots", took, "Its order with no overhead", ideal)
    yield row("Its forecast", predicted, "The real time", took)


def gaps(bench: Bench, _: float) -> Iterator[Row]:
    seconds = {f"t{n}": 0.3 + n / 100 for n in range(25)}
    names = list(seconds)
    chain = [remote(name, depends_on=names[at - 1 : at] if at else []) for at, name in enumerate(names)]
    found = []
    for tasks in (chain, [remote("each", "${{ item }}", for_each=names, sequential=True)]):
        run(bench, {"name": "gaps", "tasks": tasks}, seconds)
        jobs = bench.cloud.jobs
        found.append(median(later.start - earlier.end for earlier, later in pairwise(jobs)))
    yield row("From a task's end to the next one's start", found[0], "The same for items", found[1])


def called(bench: Bench, _: float, count: int = 200) -> Iterator[Row]:
    tables = [f"t{n}" for n in range(count)]
    seconds = {f"{step} {name}": 2.0 for name in tables for step in ("copy", "merge")}
    inner = [
        remote("copy", "copy ${{ parameters.name }}"),
        remote("merge", "merge ${{ parameters.name }}", depends_on=["copy"]),
    ]
    child = {"name": "child", "parameters": {"name": ""}, "defaults": {"poll": POLL}, "tasks": inner}
    (bench.folder / "child.yaml").write_text(json.dumps(child))
    as_steps = copy_then_merge(tables, concurrency=50)
    calling = {**as_steps, "pipeline": {"file": "child.yaml"}}
    del calling["steps"]
    took = [run(bench, {"name": "called", "tasks": [task]}, seconds) for task in (calling, as_steps)]
    yield row(f"{count} items through a called pipeline of two tasks", took[0], "The same as steps", took[1])


def functions(bench: Bench, _: float, count: int = 1000) -> Iterator[Row]:
    """Both have four processes at a time. Start-up is the time of one item."""
    (bench.folder / "idle.py").write_text(IDLE)

    def seconds(items: int) -> float:
        task = {"name": "each", "for_each": list(range(items)), "python": {"function": "idle.py:nothing"}}
        return command(bench, {"name": "functions", "tasks": [task]}).seconds

    ours = seconds(count + 1) - seconds(1)
    theirs = float(measure([BIN / "python", "idle.py", count], cwd=bench.folder).stdout)
    yield row(f"{count:,} python items that do nothing", ours, "multiprocessing's fork server", theirs)


def backfill(bench: Bench, _: float, count: int = 100) -> Iterator[Row]:
    """Each tick has one task, which only joins another that is skipped. Start-up is the time of one tick.

    The times are medians of three, because both sides wait at random after SQLite has refused a write.
    """
    tasks = [{**remote("never"), "when": "${{ false }}"}, {"name": "join", "depends_on": ["never"]}]
    (bench.folder / "ticks.yaml").write_text(json.dumps({"name": "ticks", "tasks": tasks}))
    (bench.folder / "flows.py").write_text(EMPTY_FLOWS)

    def seconds(*words: object) -> float:
        done = measure([BIN / str(words[0]), *words[1:]], {"PREFECT_API_URL": bench.url}, bench.folder)
        assert done.code == 0, done.stderr[-3000:]
        return done.seconds

    def ticks(first: date, more: int) -> float:
        dates = ["--from", first, "--to", first + timedelta(more)]
        return seconds("slotwise", "pipeline", "backfill", "ticks.yaml", *dates, "--concurrency", 10)

    def both(year: int) -> tuple[float, float]:
        return (
            ticks(date(year, 1, 1), count) - ticks(date(year, 12, 1), 0),
            seconds("python", "flows.py", count + 1) - seconds("python", "flows.py", 1),
        )

    ours, theirs = map(median, zip(*map(both, [2023, 2024, 2025]), strict=True))
    yield row(f"A backfill of {count} instant ticks on 10 slots", ours, "Empty flows on 10 threads", theirs)


def main() -> None:
    cases = {case.__name__: case for case in (steps, wide, graphs, gaps, called, functions, backfill)}
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=cases, default=list(cases))
    parser.add_argument("--mean", type=float, default=8, help="mean seconds of a log-normal job")
    options = parser.parse_args()
    with bench("adf") as each:
        rows = []
        for found in (found for name in options.cases for found in cases[name](each, options.mean)):
            print(*found, sep=", ", file=sys.stderr)
            rows.append(found)
    print_table(["Work", "slotwise", "Beside", "Its figure", "Ratio"], rows)


if __name__ == "__main__":
    main()
