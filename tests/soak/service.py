"""The service's side of a round: its faults, the ends of its jobs, and what it saw."""

import threading
import time
from collections import Counter
from contextlib import contextmanager
from itertools import pairwise

from slotwise.testing import active, most_at_once
from tests.support.cloud import Fault


def inject(draw, faults, remote):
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


def still_running(remote):
    deadline = time.monotonic() + 15
    # A Kubernetes Job starts and ends its pod a moment after it is told to.
    time.sleep(0.5)
    while active(remote) and time.monotonic() < deadline:
        time.sleep(0.1)
    return len(active(remote))


@contextmanager
def ending_jobs(remote, seconds):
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


def count_jobs(remote, names, slots, in_doubt=(), reported=""):
    """`names` must have succeeded. A second run is no duplicate if it was cancelled and the log `reported` it."""
    second = [
        job for job in remote.jobs if reported and f"Run {getattr(job, 'id', '')} is a second run" in reported
    ]
    jobs = [job for job in remote.jobs if not (job in second and job.cancelled)]
    counts = Counter({"remote runs": len(remote.jobs), "second runs cancelled": len(remote.jobs) - len(jobs)})
    for name in {*names, *(job.name for job in jobs)}:
        own = [job for job in jobs if job.name == name]
        if name in names and not any(job.succeeded for job in own):
            counts["stopped in doubt" if name in in_doubt else "unfinished"] += 1
        counts["duplicates"] += sum(a.succeeded or a.end > b.start for a, b in pairwise(own))
    counts["over the limit"] += bool(jobs) and most_at_once(jobs) > slots
    return counts
