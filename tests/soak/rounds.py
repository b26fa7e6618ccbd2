"""One round of a remote fan-out, or of the stock load. Each returns what it counted."""

import json
import math
import re
import signal
import threading
import time
from collections import Counter
from contextlib import contextmanager
from datetime import date, timedelta
from itertools import pairwise

import duckdb

from slotwise.testing import HELD, active, item, most_at_once
from tests.soak.commands import Command
from tests.support.cloud import Fault

MOST_RESUMES = 6


def remote_round(draw, faults, remote, folder, server):
    seconds = {f"i{n}": draw.uniform(0, 0.8) for n in range(draw.randint(4, 10))}
    slots = draw.randint(2, 6)
    items = [item(name, HELD, fail=int(draw.random() < 0.15)) for name in seconds]
    (folder / "items.json").write_text(json.dumps(items))
    arguments = [
        *remote.command,
        "--items",
        "items.json",
        "--concurrency",
        slots,
        "--poll",
        0.1,
        "--retries",
        1,
    ]
    env = {**remote.env, "SLOTWISE_LISTING_LAG": 4}
    _inject(draw, faults, remote)
    counts = Counter()

    with _ending_jobs(remote, seconds) as paused:
        with server.restarting(draw.uniform(0, 2.5) if "restart" in faults else None):
            command = Command(arguments, env, folder)
            if "cancel" in faults and _under_way(command, draw, remote):
                # With the jobs held, only a cancel can end them.
                paused.set()
                counts["cancels"] += 1
                _cancel(
                    command, draw.choice([signal.SIGINT, signal.SIGTERM, signal.SIGKILL]), env, folder, server
                )
                counts["orphans"] += _still_running(remote)
                paused.clear()
                command = Command([*arguments, "--resume"], env, folder)
            for _ in range(draw.randint(1, 2) if "kill" in faults else 0):
                if _under_way(command, draw, remote):
                    command.send(signal.SIGKILL)
                    command.wait()
                    counts["kills"] += 1
                    command = Command([*arguments, "--resume"], env, folder)
        for tries in range(MOST_RESUMES):
            if command.wait() == 0 or (tries and _in_doubt(command)):
                break
            counts["further resumes"] += 1
            command = Command([*arguments, "--resume"], env, folder)
        command.wait()
        paused.set()
        counts["orphans"] += _still_running(remote)

    for name in seconds:
        jobs = [job for job in remote.jobs if job.name == name]
        if not any(job.succeeded for job in jobs):
            counts["stopped in doubt" if name in _in_doubt(command) else "unfinished"] += 1
        counts["duplicates"] += sum(a.succeeded or a.end > b.start for a, b in pairwise(jobs))
    counts["over the limit"] += bool(remote.jobs) and most_at_once(remote.jobs) > slots
    counts["remote runs"] += len(remote.jobs)
    return counts


def _in_doubt(command):
    """The SQL writes that left no trace. As promised, the command stops and does not send them again."""
    return re.findall(r"^name=(\w+) .*Whether this write ran cannot be told", command.log.read_text(), re.M)


def _inject(draw, faults, remote):
    pending = {"start": [], "read": [], "cancel": [], "list": [], "repair": []}
    if "lost reply" in faults:
        for kind in pending:
            pending[kind] += [
                Fault(draw.choice([None, 500, 503, 504]), draw.random() < 0.7) for _ in range(2)
            ]
    if "throttling" in faults:
        for kind in pending:
            pending[kind] += [Fault(429, headers=draw.choice([{}, {"Retry-After": "1"}])) for _ in range(3)]
    if "late listing" in faults:
        remote.lag = remote.history_lag = draw.uniform(0.5, 2.5)
    for kind, queue in pending.items():
        # None lets a request through.
        queue += [None] * len(queue)
        remote.fail(kind, *draw.sample(queue, len(queue)))


def _under_way(command, draw, remote):
    """Wait for a random moment, most often after the service has been asked for something."""
    calls, moment = sum(remote.calls.values()), draw.uniform(0, 1.5)
    if draw.random() < 0.85:
        while sum(remote.calls.values()) == calls and command.wait(0.02) is None:
            pass
    return command.wait(moment) is None


def _cancel(command, number, env, folder, server):
    command.send(number)
    time.sleep(0.05)
    command.send(number)
    command.wait()
    if number == signal.SIGKILL and command.flow_run():
        for _ in range(MOST_RESUMES):
            server.await_up()
            if Command(["cancel", command.flow_run()], env, folder).wait() == 0:
                break


def _still_running(remote):
    deadline = time.monotonic() + 15
    # A Kubernetes Job starts and ends its pod a moment after it is told to.
    time.sleep(0.5)
    while active(remote) and time.monotonic() < deadline:
        time.sleep(0.1)
    return len(active(remote))


@contextmanager
def _ending_jobs(remote, seconds):
    paused, over = threading.Event(), threading.Event()

    def end_them():
        while not over.wait(0.02):
            for job in active(remote):
                if not paused.is_set() and time.time() > job.start + seconds[job.name]:
                    job.finish()

    threading.Thread(target=end_them, daemon=True).start()
    try:
        yield paused
    finally:
        over.set()


def stock_round(draw, faults, folder, server):
    """Load prices, correct them all, and load again under faults. The table is ever the old one or the new."""
    tickers = [f"T{n}" for n in range(draw.randint(3, 60))]
    arguments = ["stocks", "--source", "prices", "--months", "all", "--warehouse", "w.duckdb"]
    counts = Counter()
    old = _write_prices(draw, tickers, folder)
    assert Command(arguments, {}, folder).wait() == 0
    new = _write_prices(draw, tickers, folder)

    with server.restarting(draw.uniform(0, 2) if "restart" in faults else None):
        for fault, number in [("kill", signal.SIGKILL), ("cancel", signal.SIGTERM)]:
            if fault in faults:
                command = Command(arguments, {}, folder)
                if command.wait(draw.uniform(0.5, 3)) is None:
                    command.send(number)
                    counts[f"{fault}s"] += 1
                command.wait()
                counts["wrong rows"] += min(_differences(folder, old), _differences(folder, new))
    twins = [Command(arguments, {}, folder) for _ in range(2)]
    counts["unfinished"] += sum(command.wait() != 0 for command in twins)
    counts["wrong rows"] += _differences(folder, new)
    return counts


def _write_prices(draw, tickers, folder):
    """Write made-up prices, and return the rows that they should give."""
    (folder / "prices").mkdir(exist_ok=True)
    days = [date(2024, 1, 1) + timedelta(n) for n in range(121)]
    best = {}
    for ticker in tickers:
        rows = [(day, draw.randint(40, 80) / 4, draw.randrange(10**10)) for day in days]
        lines = ["date,open,volume", *(f"{day},{price},{volume}" for day, price, volume in rows)]
        (folder / "prices" / f"{ticker}.csv").write_text("\n".join(lines) + "\n")
        for day, price, volume in rows:
            key = (ticker, f"{day:%Y-%m}")
            if price > best.get(key, (None, -math.inf))[1]:
                best[key] = (day, price, volume)
    return Counter((*key, *row) for key, row in best.items())


def _differences(folder, expected):
    with duckdb.connect(folder / "w.duckdb") as database:
        found = Counter(database.sql("SELECT ticker, month, date, open, volume FROM stock_data").fetchall())
    return (found - expected).total() + (expected - found).total()
