"""What slotwise's bookkeeping costs, beside the same calls made with no orchestrator.

Times are taken on the service's side, from the first start to the last end, so start-up is left out.
"""

import json
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from benchmarks.fan_out import SERVICES, Bench, bench
from benchmarks.harness import measure, print_table
from tests.support.postgres import postgres
from tests.support.processes import BIN, prefect_server, running, wait_until

BARE_POOL = Path(__file__).with_name("peers") / "jobs" / "bare_pool.py"
Row = list[str]


def row(work: str, beside: str, ours: float, theirs: float) -> Row:
    return [work, f"{ours:.2f} s", beside, f"{theirs:.2f} s", f"{ours / theirs:.2f}"]


def bare_pool(bench: Bench, items: int, slots: int, seconds: str) -> list[object]:
    bench.cloud.jobs.clear()
    bench.cloud.runs.clear()
    bench.cloud.tokens.add("bare")
    return [BIN / "python", BARE_POOL, bench.name, bench.cloud.url, items, slots, seconds]


def instant_items(bench: Bench, items: int = 2000) -> Row:
    ours = bench.run([0] * items, 50, poll=0.25)
    done = measure(bare_pool(bench, items, 50, "0"), bench.cloud.env)
    assert done.code == 0 and len(bench.cloud.jobs) == items, done.stderr
    theirs = bench.cloud.jobs[-1].end - bench.cloud.jobs[0].start
    return row(f"{items:,} instant items on 50 slots, {bench.name}", "A thread pool", ours, theirs)


def filling(bench: Bench, slots: int = 500) -> Row:
    items, jobs = bench.folder / "items.json", bench.cloud.jobs
    items.write_text(json.dumps([{"name": str(n), "seconds": "inf"} for n in range(slots)]))
    ours = [BIN / "slotwise", *SERVICES[bench.name][1], "--items", items, "--concurrency", slots]
    times = []
    for command in (ours, bare_pool(bench, slots, slots, "inf")):
        jobs.clear()
        with running(command, {"PREFECT_API_URL": bench.url, **bench.cloud.env}, stderr=subprocess.DEVNULL):
            wait_until(lambda: len(jobs) == slots, "the slots to fill")
        times.append(jobs[-1].start - jobs[0].start)
        for job in jobs:
            job.finish()
    return row(f"Filling {slots} slots, {bench.name}", "A thread pool", *times)


def inserts(url: str, folder: Path, count: int = 3000) -> Iterator[Row]:
    """Start-up is the time of the same script with no INSERT. It varies, so each figure is a median of nine."""
    import duckdb
    import psycopg2
    from prefect.settings import PREFECT_API_URL, temporary_settings
    from prefect_sqlalchemy import SqlAlchemyConnector

    statements = [f"INSERT INTO t VALUES ({n}, 'name {n}', {n}.25, '2026-01-31')" for n in range(count)]
    create = "CREATE TABLE t (id int PRIMARY KEY, name text, price numeric(9, 2), day date)"

    def compare(engine: str, connection: str, execute) -> Row:
        def seconds(script: list[str]) -> float:
            (folder / "s.sql").write_text(
                ";\n".join(["DROP TABLE IF EXISTS t", create, *script, "SELECT count(*) FROM t"])
            )
            command = [BIN / "slotwise", "sql", "s.sql", "--connection", connection, "--format", "csv"]
            done = measure(command, {"PREFECT_API_URL": url}, folder)
            assert done.stdout.split()[-1:] == [str(len(script))], done.stderr
            return done.seconds

        def bare_seconds() -> float:
            execute("DROP TABLE IF EXISTS t")
            execute(create)
            began = time.perf_counter()
            for statement in statements:
                execute(statement)
            return time.perf_counter() - began

        times = [(seconds(statements) - seconds([]), bare_seconds()) for _ in range(9)]
        ours, bare = map(median, zip(*times, strict=True))
        return row(f"{count:,} INSERTs, {engine}", "The driver in autocommit", ours, bare)

    with postgres() as database, temporary_settings({PREFECT_API_URL: url}):
        SqlAlchemyConnector(connection_info=database.replace("postgresql", "postgresql+psycopg2", 1)).save(
            "bench"
        )
        connection = psycopg2.connect(database)
        connection.autocommit = True
        yield compare("PostgreSQL", "sqlalchemy-connector/bench", connection.cursor().execute)
    with duckdb.connect(folder / "bare.duckdb") as connection:
        yield compare("DuckDB", "ours.duckdb", lambda text: connection.execute(text).fetchall())


def sql_fan_out(url: str, folder: Path) -> Row:
    def seconds(count: int) -> float:
        (folder / "items.json").write_text(json.dumps([{"n": n} for n in range(count)]))
        flags = ["--connection", "fan.duckdb", "--items", "items.json", "--format", "csv"]
        done = measure(
            [BIN / "slotwise", "sql", "--query", "SELECT :n AS n", *flags], {"PREFECT_API_URL": url}, folder
        )
        assert done.stdout.split() == ["n", *map(str, range(count))], done.stderr[-2000:]
        return done.seconds

    start_up = seconds(1)
    return row(
        "A SQL fan-out of 5,000 items",
        "Ten times 500",
        seconds(5000) - start_up,
        10 * (seconds(500) - start_up),
    )


def chain(url: str, folder: Path, length: int = 50) -> Row:
    (folder / "steps.py").write_text("def nothing():\n    pass\n")
    tasks = [
        {"name": f"t{n}", "depends_on": [f"t{n - 1}"] * bool(n), "python": {"function": "steps.py:nothing"}}
        for n in range(length)
    ]
    (folder / "chain.yaml").write_text(json.dumps({"name": "chain", "tasks": tasks}))
    plain = f"from prefect import flow\nstep = flow(lambda: None)\nflow(lambda: [step() for _ in range({length})])()"
    commands = ([BIN / "slotwise", "pipeline", "run", "chain.yaml"], [BIN / "python", "-c", plain])
    done = [measure(command, {"PREFECT_API_URL": url}, folder) for command in commands]
    assert [each.code for each in done] == [0, 0], done[0].stderr
    return row(
        f"A chain of {length} Python tasks, with start-up",
        "Plain Prefect subflows",
        *(d.seconds for d in done),
    )


@contextmanager
def counting_requests(url: str) -> Iterator[tuple[str, list[tuple[float, str]]]]:
    """A relay to the server that notes the time and path of each HTTP request."""
    import re
    import socket
    import socketserver
    import threading

    seen: list[tuple[float, str]] = []

    class Relay(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            def copy(source: socket.socket, sink: socket.socket) -> None:
                while data := source.recv(2**16):
                    if found := re.match(rb"(GET|POST|PUT|PATCH|DELETE) (\S+) HTTP", data):
                        seen.append((time.time(), re.sub(r"[0-9a-f-]{36}", "ID", found[2].decode())))
                    sink.sendall(data)
                sink.shutdown(socket.SHUT_WR)

            with socket.create_connection(("127.0.0.1", port)) as server, ThreadPoolExecutor(2) as both:
                both.submit(copy, self.request, server)
                both.submit(copy, server, self.request)

    port = int(url.rpartition(":")[2].partition("/")[0])
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        relay.daemon_threads = True
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{relay.server_address[1]}/api", seen
        relay.shutdown()


def requests_a_minute(bench: Bench, minutes: int) -> Row:
    """Items of 30 to 90 s on 50 slots. The count begins after the first minute, and the run is then cut short."""
    items = bench.folder / "items.json"
    items.write_text(json.dumps([{"name": str(n), "seconds": 30 + n * 37 % 61} for n in range(1000)]))
    command = [BIN / "slotwise", *SERVICES[bench.name][1], "--items", items, "--concurrency", 50]
    with (
        counting_requests(bench.url) as (url, seen),
        running(command, {"PREFECT_API_URL": url, **bench.cloud.env}, stderr=subprocess.DEVNULL),
    ):
        time.sleep(70 + 60 * minutes)
        paths = Counter(path for at, path in seen if at > time.time() - 60 * minutes)
    print(paths.most_common(), file=sys.stderr)
    each = paths.total() / minutes
    return [
        f"Requests to Prefect a minute, {bench.name}",
        f"{each:.0f}",
        "Cloud's free plan",
        "400",
        f"{each / 400:.2f}",
    ]


def main() -> None:
    cases = ["instant", "filling", "inserts", "sql-fan-out", "chain", "requests"]
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases)
    parser.add_argument("--services", nargs="+", choices=SERVICES, default=list(SERVICES))
    options = parser.parse_args()
    rows = []
    for name in options.services if {"instant", "filling", "requests"} & {*options.cases} else ():
        with bench(name) as each:
            rows += [instant_items(each)] if "instant" in options.cases else []
            rows += [filling(each)] if "filling" in options.cases else []
            rows += [requests_a_minute(each, 2)] if "requests" in options.cases and name == "adf" else []
    if {"inserts", "sql-fan-out", "chain"} & {*options.cases}:
        with tempfile.TemporaryDirectory() as home, prefect_server(home) as url:
            rows += inserts(url, Path(home)) if "inserts" in options.cases else []
            rows += [sql_fan_out(url, Path(home))] if "sql-fan-out" in options.cases else []
            rows += [chain(url, Path(home))] if "chain" in options.cases else []
    print_table(["Work", "slotwise", "Beside", "Its figure", "Ratio"], rows)


if __name__ == "__main__":
    main()
