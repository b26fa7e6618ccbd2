"""Starting, awaiting and ending real processes.

To start `slotwise`, prefer `forked` or `run_forked`: `running` and `run` spend seconds on imports each time.
They are for other programs, for a command with PREFECT_ variables of its own, and for tests of a cold start.
"""

import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from slotwise.testing import wait_until
from slotwise.testing.forking import forked
from slotwise.testing.processes import answers, free_port, prefect_server, running

__all__ = [
    "BIN",
    "answers",
    "for_prefect",
    "forked",
    "free_port",
    "prefect_server",
    "run",
    "run_forked",
    "running",
    "wait_until",
]

BIN = Path(sys.executable).parent

# A script's `&` starts us with Ctrl-C ignored, and the commands under test would inherit that.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


def run(*command, env=None, cwd=None):
    """Run a program of this environment, such as `slotwise`, to its end. None unsets a variable."""
    command = [BIN / command[0], *command[1:]]
    with running(command, env, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        stdout, stderr = process.communicate()
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


def run_forked(*arguments, env=None, cwd="."):
    """Run `slotwise ARGUMENTS` to its end, in a process of its own."""
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        with forked(arguments, env, cwd=cwd, stdout=stdout, stderr=stderr) as process:
            code = process.wait()
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(arguments, code, stdout.read(), stderr.read())


def for_prefect(postgres_url):
    """The `env` that gives `prefect_server` a PostgreSQL database."""
    return {"PREFECT_SERVER_DATABASE_CONNECTION_URL": postgres_url.replace("://", "+asyncpg://")}
