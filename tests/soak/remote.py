"""One round of a remote fan-out that is run by hand."""

import json
import re
import signal
import time
from collections import Counter

from prefect import get_client

from slotwise.common.files import atomic_write
from slotwise.testing import HELD, item
from tests.soak.pipeline import write_pipeline
from tests.soak.service import count_jobs, ending_jobs, inject, still_running

MOST_RESUMES = 6


def remote_round(draw, faults, remote, commands, server, in_a_pipeline=False):
    seconds = {f"i{n}": draw.uniform(0, 0.8) for n in range(13)}
    spare = [item(name, HELD, fail=int(draw.random() < 0.15)) for name in seconds]
    items, slots = [spare.pop(0) for _ in range(draw.randint(4, 10))], draw.randint(2, 6)
    flags = ["--items", "items.json", "--concurrency", slots, "--poll", 0.1, "--retries", 1]
    arguments = write_pipeline(commands.folder, remote, slots) if in_a_pipeline else [*remote.command, *flags]
    commands.env = {**remote.env, "SLOTWISE_LISTING_LAG": 4}
    inject(draw, faults, remote)
    counts = Counter()

    def start(*flags):
        with atomic_write(commands.folder / "items.json") as file:
            file.write_text(json.dumps(items))
        return commands.start([*arguments, *flags])

    def resume():
        # Once a run has succeeded, other items are new work. So only an unfinished run is edited.
        if "edit" in faults and remote.jobs and command.flow_run() and not _has_succeeded(commands, server):
            items[draw.randrange(len(items))] = spare.pop(0)
            counts["edits"] += 1
        return start("--resume")

    with ending_jobs(remote, seconds) as paused:
        with server.restarting(draw.uniform(0, 2.5) if "restart" in faults else None):
            command = start()
            if "cancel" in faults and _under_way(command, draw, remote):
                # With the jobs held, only a cancel can end them.
                paused.set()
                counts["cancels"] += 1
                _cancel(
                    command, draw.choice([signal.SIGINT, signal.SIGTERM, signal.SIGKILL]), commands, server
                )
                counts["orphans"] += still_running(remote)
                paused.clear()
                command = resume()
            for _ in range(draw.randint(1, 2) if "kill" in faults else 0):
                if _under_way(command, draw, remote):
                    command.send(signal.SIGKILL)
                    command.wait()
                    counts["kills"] += 1
                    command = resume()
        # With no job yet there may be no run to continue, and a second command would rightly be new work.
        if "freeze" in faults and _under_way(command, draw, remote) and remote.jobs:
            frozen = command
            frozen.send(signal.SIGSTOP)
            command = start("--resume")
            command.wait(draw.uniform(0.5, 6))
            frozen.send(signal.SIGCONT)
            frozen.wait()
            counts["freezes"] += 1
        if "two resumes" in faults and _under_way(command, draw, remote) and remote.jobs:
            command.send(signal.SIGKILL)
            command.wait()
            other, command = start("--resume"), start("--resume")
            other.wait()
            counts["two resumes"] += 1
        for tries in range(MOST_RESUMES):
            if command.wait() == 0 or (tries and _in_doubt(command)):
                break
            counts["further resumes"] += 1
            command = start("--resume")
        command.wait()
        paused.set()
        counts["orphans"] += still_running(remote)
    names = [each["name"] for each in items]
    return counts + count_jobs(remote, names, slots, _in_doubt(command), commands.all_logs())


def _has_succeeded(commands, server):
    server.await_up()
    with get_client(sync_client=True) as client:
        runs = filter(None, (command.flow_run() for command in commands.started))
        return any(client.read_flow_run(run).state.is_completed() for run in runs)


def _in_doubt(command):
    """The SQL writes that left no trace. As promised, the command stops and does not send them again."""
    return re.findall(r"^name=(\w+) .*Whether this write ran cannot be told", command.log.read_text(), re.M)


def _under_way(command, draw, remote):
    """Wait for a random moment, most often after the service has been asked for something."""
    calls, moment = sum(remote.calls.values()), draw.uniform(0, 1.5)
    if draw.random() < 0.85:
        while sum(remote.calls.values()) == calls and command.wait(0.02) is None:
            pass
    return command.wait(moment) is None


def _cancel(command, number, commands, server):
    command.send(number)
    time.sleep(0.05)
    command.send(number)
    command.wait()
    if number == signal.SIGKILL and command.flow_run():
        for _ in range(MOST_RESUMES):
            server.await_up()
            if commands.start(["cancel", command.flow_run()]).wait() == 0:
                break
