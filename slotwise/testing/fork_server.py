"""The program behind forking.py. It imports what a command needs, and then forks a process to run the command.

A request comes on standard input, as three file descriptors: a channel, and the command's standard output and
error. The channel brings the arguments as a line of JSON, and takes back the process id and then the exit code.
"""

import gc
import json
import os
import signal
import socket
import sys
from contextlib import suppress
from importlib import import_module
from typing import Any

from slotwise import registry
from slotwise.cli import commands, main
from slotwise.cli.garbage_collection import collect_less
from slotwise.common.errors import SlotwiseError

ALWAYS_NEEDED = [
    "prefect.flow_engine",
    "prefect.task_engine",
    "slotwise.cli.server",
    "slotwise.engine.run_items",
]


def serve() -> list[str]:
    """Returns only in a forked process, with the arguments that it is to run."""
    # A script's `&` starts its programs with Ctrl-C ignored, and the commands would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    collect_less()
    with socket.socket(fileno=os.dup(0)) as requests:
        while files := socket.recv_fds(requests, 1, 3)[1]:
            with socket.socket(fileno=files[0]) as channel:
                with channel.makefile() as lines:
                    request = json.loads(lines.readline())
                _import_for(*request["arguments"][:1])
                if not (child := os.fork()):
                    _fork_command(channel)
                    _take_on(request, *files[1:])
                    return list(request["arguments"])
                os.waitpid(child, 0)
            for file in files[1:]:
                os.close(file)
    os._exit(0)


def _import_for(name: str = "") -> None:
    for module in ALWAYS_NEEDED:
        import_module(module)
    # The command itself reports a name that is unknown and a plug-in that is broken.
    with suppress(SlotwiseError, AttributeError):
        getattr(commands, name)
        service = registry.find(name)
        for part in filter(None, [service.adapter, service.flow]):
            registry.load(service, part)
    # Otherwise each command's garbage collector would search, and so copy, all that it inherits.
    gc.freeze()


def _fork_command(channel: socket.socket) -> None:
    """Returns in the command's process. Its parent only reports the exit code, and is no child of the server."""
    if os.fork():
        os._exit(0)
    if command := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(command, 0)[1])
        with suppress(OSError):
            channel.sendall(code.to_bytes(4, signed=True))
        os._exit(0)
    os.setsid()
    channel.sendall(os.getpid().to_bytes(4))


def _take_on(request: dict[str, Any], stdout: int, stderr: int) -> None:
    """Give this process the files, variables and folder that a new one would have been started with."""
    for number, file in enumerate([os.open(os.devnull, os.O_RDONLY), stdout, stderr]):
        os.dup2(file, number)
        os.close(file)
    os.environ.clear()
    os.environ.update(request["env"])
    os.chdir(request["cwd"])
    sys.argv = ["slotwise", *request["arguments"]]


if __name__ == "__main__":
    sys.exit(main(serve()))
