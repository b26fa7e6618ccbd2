"""Made-up functions. Each call that succeeds leaves a line in calls.txt."""

import json
import os
import time
from pathlib import Path


def note(name):
    """Only make.py sets the two variables, so in a test every call succeeds at once."""
    if name in os.environ.get("MADE_UP_FAILURES", "").split(","):
        raise RuntimeError(f"{name} is made to fail")
    time.sleep(json.loads(os.environ.get("MADE_UP_SECONDS", "{}")).get(name, 0))
    with Path("calls.txt").open("a") as calls:
        calls.write(f"{name}\n")
    return name.upper()


def report(**values):
    note("report")
    Path("report.json").write_text(json.dumps(values, default=repr))
