"""A real PostgreSQL server on loopback, with its data in a temporary folder."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.environment import ROOT, missing
from tests.support.processes import free_port, running, wait_until

PASSWORD = "made-up-postgres-password"


def programs():
    found = [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), *ROOT.glob(".tools/postgres/bin/initdb")]
    initdb = found[0] if found else shutil.which("initdb")
    return Path(initdb).resolve().parent if initdb else missing("PostgreSQL")


def dump(url, *flags):
    return subprocess.run([programs() / "pg_dump", *flags, url], check=True, capture_output=True).stdout


@contextmanager
def postgres():
    """Yields `postgresql://postgres:PASSWORD@127.0.0.1:PORT/postgres`."""
    folder, port = programs(), free_port()
    with tempfile.TemporaryDirectory(prefix="slotwise-postgres-") as home:
        options = {"cwd": home}
        if os.geteuid() == 0:
            # PostgreSQL refuses to run as root.
            shutil.chown(home, "nobody")
            options["user"] = "nobody"
        Path(home, "password").write_text(PASSWORD)
        Path(home, "password").chmod(0o644)
        setup = ["-U", "postgres", "-A", "password", "--pwfile=password", "-E", "UTF8", "--no-locale", "-N"]
        subprocess.run([folder / "initdb", *setup, "data"], check=True, stdout=subprocess.DEVNULL, **options)
        serve = [folder / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", "", "-F", "-N", 200]
        ready = [folder / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(port)]
        log = Path(home, "log")
        with log.open("w") as stream, running(serve, stderr=stream, **options) as server:
            wait_until(lambda: server.poll() is not None or not subprocess.call(ready), "PostgreSQL")
            assert server.poll() is None, log.read_text()
            try:
                yield f"postgresql://postgres:{PASSWORD}@127.0.0.1:{port}/postgres"
            finally:
                # Its children leave the process group, so only the server itself can end them.
                server.send_signal(signal.SIGQUIT)
                server.wait()
