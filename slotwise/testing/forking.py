"""Running `slotwise` in a process that a test can signal or kill, with no wait for its imports.

A new Python process needs seconds to import Prefect. So fork_server.py imports it once, and forks for each command.
"""

import json
import os
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, Any

from slotwise.testing.processes import Variables, environment, kill_group

# Python and Prefect read their variables at start-up, so each set of values needs its own fork server.
READ_AT_START = ("PYTHON", "PREFECT_")


class ForkedProcess:
    """The part of `subprocess.Popen` that tests need. A process that a signal killed has a negative code."""

    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self.returncode: int | None = None
        self.pid = self._receive()

    def poll(self) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        if self.returncode is None:
            if not select.select([self._channel], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired("slotwise", timeout or 0)
            self.returncode = self._receive()
        return self.returncode

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)

    def _receive(self) -> int:
        if not (number := self._channel.recv(4, socket.MSG_WAITALL)):
            raise ChildProcessError("The fork server has ended. Its error is in the captured standard error.")
        return int.from_bytes(number, signed=True)


@contextmanager
def forked(
    arguments: Iterable[object],
    env: Variables | None = None,
    *,
    cwd: str | Path = ".",
    stdout: IO[Any] | None = None,
    stderr: IO[Any] | None = None,
) -> Iterator[ForkedProcess]:
    """Run `slotwise ARGUMENTS` in a process group of its own, and kill that group afterwards."""
    variables = environment(env)
    request = {"arguments": list(map(str, arguments)), "env": variables, "cwd": str(Path(cwd).resolve())}
    settings = frozenset(pair for pair in variables.items() if pair[0].startswith(READ_AT_START))
    channel, far_end = socket.socketpair()
    with channel:
        with far_end:
            files = [far_end.fileno(), stdout.fileno() if stdout else 1, stderr.fileno() if stderr else 2]
            socket.send_fds(_fork_server(settings)[1], [b"."], files)
        channel.sendall(json.dumps(request).encode() + b"\n")
        process = ForkedProcess(channel)
        try:
            yield process
        finally:
            kill_group(process.pid)
            process.wait()


@cache
def _fork_server(settings: frozenset[tuple[str, str]]) -> tuple[subprocess.Popen[bytes], socket.socket]:
    """It ends by itself when this process does, because its standard input closes."""
    others = {name: value for name, value in environment().items() if not name.startswith(READ_AT_START)}
    requests, far_end = socket.socketpair()
    with far_end:
        server = subprocess.Popen(
            [sys.executable, "-P", Path(__file__).with_name("fork_server.py")],
            env=others | dict(settings),
            stdin=far_end.fileno(),
            stdout=far_end.fileno(),
            start_new_session=True,
        )
    return server, requests
