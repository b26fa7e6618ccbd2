"""Playing rounds: the faults that each draws, and the service and the server that it runs on."""

import os
import random
import sys
import threading
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, contextmanager

from tests.soak.commands import Commands
from tests.support.environment import OFFLINE
from tests.support.processes import answers, free_port, prefect_server, wait_until

KINDS = [
    "adf",
    "databricks",
    "sql",
    "kubernetes",
    "stocks",
    "deployed",
    "pipeline",
    "model",
    "ticks",
    "lease",
]
CHANCES = {
    "kill": 0.6,
    "freeze": 0.3,
    "edit": 0.5,
    "two resumes": 0.3,
    "lost reply": 0.5,
    "throttling": 0.4,
    "late listing": 0.4,
    "cancel": 0.4,
    "restart": 0.1,
}
DONE = [
    *["rounds", "remote runs", "kills", "cancels", "freezes", "edits", "two resumes", "restarts"],
    *[
        "killed workers",
        "evictions",
        "false alarms",
        "lost leases",
        "further resumes",
        "stopped in doubt",
        "second runs cancelled",
    ],
]
BROKEN = ["duplicates", "orphans", "wrong rows", "over the limit", "out of order", "unfinished"]
BROKEN += ["unlike the model", "cancelled by a restart", "leaked slots"]


class Server:
    """A Prefect server that can be killed and started again on the same port and database."""

    def __init__(self, home):
        self.home, self.port, self.process = home, free_port(), ExitStack()
        self.url = f"http://127.0.0.1:{self.port}/api"

    def start(self):
        self.process.enter_context(prefect_server(self.home, self.port))

    def await_up(self):
        wait_until(lambda: answers(f"{self.url}/health"), "the Prefect server")

    @contextmanager
    def restarting(self, after):
        def restart():
            if after is not None:
                time.sleep(after)
                self.process.close()
                self.start()

        thread = threading.Thread(target=restart)
        thread.start()
        try:
            yield
        finally:
            thread.join()


@contextmanager
def service(kind, name, folder, draw, cluster):
    from tests.support.adf import Factory
    from tests.support.databricks import Workspace
    from tests.support.databricks_sql import WRITE_JOB, SqlWorkspace
    from tests.support.kubernetes import Namespace

    if kind == "kubernetes":
        with Namespace(cluster) as namespace:
            yield namespace
    elif kind == "sql":
        with SqlWorkspace() as workspace:
            yield workspace.as_remote(name, folder, "warehouse", WRITE_JOB)
    else:
        is_adf = kind in ("adf", "deployed", "pipeline", "ticks", "lease")
        with (Factory if is_adf else Workspace)() as cloud:
            cloud.save_block(name)
            if is_adf:
                cloud.command = ["adf", draw.choice(["marked", "plain"]), "--factory", name]
            else:
                cloud.command = ["databricks", "nightly", "--credentials", name]
            yield cloud


def play(number, kind, seed, home, server, cluster, site):
    from tests.soak.deployed import deployed_round
    from tests.soak.leases import lease_round
    from tests.soak.model import model_round
    from tests.soak.remote import remote_round
    from tests.soak.stocks import stock_round
    from tests.soak.ticks import ticks_round

    draw = random.Random(f"{seed} {number}")
    faults = [fault for fault, chance in CHANCES.items() if draw.random() < chance]
    if kind == "pipeline":
        # A pipeline's items come from a stored output, which an edit of their file does not change.
        faults = [fault for fault in faults if fault != "edit"]
    if kind == "model":
        # Its history has failures and edits of its own.
        faults = []
    folder = home / f"round-{number}"
    folder.mkdir()
    with Commands(folder) as commands:
        if kind == "stocks":
            counts = stock_round(draw, faults, commands, server)
        elif kind == "model":
            counts = model_round(draw.randrange(1_000_000), commands)
        else:
            with service(kind, folder.name, folder, draw, cluster) as remote:
                if kind == "deployed":
                    counts = deployed_round(draw, faults, remote, site)
                elif kind == "ticks":
                    counts = ticks_round(draw, faults, remote, commands, server)
                elif kind == "lease":
                    counts = lease_round(draw, faults, remote, commands, server, site)
                else:
                    counts = remote_round(draw, faults, remote, commands, server, kind == "pipeline")
    broken = {name: counts[name] for name in BROKEN if counts[name]}
    print(
        f"round {number}, {kind}, {faults}:", f"{broken}; see {folder}" if broken else "ok", file=sys.stderr
    )
    return counts + Counter(rounds=1, restarts=int("restart" in faults and kind not in ("deployed", "lease")))


def play_rounds(rounds, seed, home):
    """Play the numbered rounds one after another, on a server of their own."""
    server = Server(home / "prefect")
    server.home.mkdir(parents=True)
    # Prefect reads these as it is imported, which is why the imports above stand inside functions.
    os.environ.update(OFFLINE, PREFECT_HOME=str(server.home), PREFECT_API_URL=server.url)
    from tests.soak.deployed import deploy
    from tests.support.kubernetes import control_plane

    totals, kinds = defaultdict(Counter), {kind for _, kind in rounds}
    with server.process, ExitStack() as stack:
        server.start()
        cluster = stack.enter_context(control_plane()) if "kubernetes" in kinds else None
        site = stack.enter_context(deploy(server.url, home)) if {"deployed", "lease"} & kinds else None
        for number, kind in rounds:
            totals[kind] += play(number, kind, seed, home, server, cluster, site)
    return totals
