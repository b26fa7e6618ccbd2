"""The flow's side of child.py: starting the fork server, and following one call's process to its end."""

import json
import os
import selectors
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from prefect.settings import get_current_settings

from slotwise.common import masking
from slotwise.common.stop import Stopped, current_stop
from slotwise.services.containers.output import Output
from slotwise.values import codec

GRACE_SECONDS = 2.0
_CHILD = Path(__file__).with_name("child.py")


class ForkServer:
    """It starts with the first call. `env` is laid over this process's variables."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env, self._lock = env, threading.Lock()
        self._server: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def call(self, folder: Path, secrets: Mapping[str, str], output: Output) -> int:
        """Make the call that lies in `folder`, and return the exit code of its process."""
        (printed, their_output), (channel, their_channel) = os.pipe(), socket.socketpair()
        with open(printed, "rb", buffering=0), channel:  # noqa: PTH123
            with open(their_output, "wb"), their_channel, self._lock:  # noqa: PTH123
                socket.send_fds(self._requests(), [b"."], [their_output, their_channel.fileno()])
            # Secrets go through the channel, so that none touches a disk.
            channel.sendall(json.dumps({"folder": str(folder), "secrets": secrets}).encode() + b"\n")
            return _Call(printed, channel, output).follow()

    def close(self) -> None:
        if self._server:
            (process, requests), self._server = self._server, None
            requests.close()
            process.wait()

    def _requests(self) -> socket.socket:
        if not self._server or self._server[0].poll() is not None:
            self.close()
            ours, theirs = socket.socketpair()
            command = [
                sys.executable,
                "-P",
                str(_CHILD),
                codec.__file__,
                masking.__file__,
                str(theirs.fileno()),
            ]
            with theirs:
                process = subprocess.Popen(
                    command,
                    env={**_inherited(), **self._env},
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                    pass_fds=[theirs.fileno()],
                )
            self._server = process, ours
        return self._server[1]


def _inherited() -> dict[str, str]:
    # Prefect's private variables would make a flow in the user's code take itself for ours.
    found = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT__")}
    url = get_current_settings().api.url or ""
    return found | {"PYTHONUNBUFFERED": "1", "PYTHONUTF8": "1", "PREFECT_API_URL": url}


class _Call:
    """The channel brings lines of JSON: the process group, each secret that the function loads, and the exit code."""

    def __init__(self, printed: int, channel: socket.socket, output: Output) -> None:
        self._printed, self._channel, self._output = printed, channel, output
        self._group: int | None = None
        self._code: int | None = None
        self._unfinished = b""
        os.set_blocking(printed, False)
        channel.setblocking(False)

    def follow(self) -> int:
        stop, kill_at = current_stop(), None
        with selectors.DefaultSelector() as readable:
            readable.register(self._printed, selectors.EVENT_READ)
            readable.register(self._channel, selectors.EVENT_READ)
            while self._code is None:
                if stop.is_set() and self._group and time.monotonic() > (kill_at or 0):
                    with suppress(OSError):
                        os.killpg(self._group, signal.SIGKILL if kill_at else signal.SIGTERM)
                    kill_at = time.monotonic() + GRACE_SECONDS
                readable.select(0.1)
                self._read()
        self._read()
        self._output.log(self._output.lines(b""))
        self._output.end()
        if kill_at and self._code:
            raise Stopped("The function was ended.")
        return self._code

    def _read(self) -> None:
        data = b""
        with suppress(BlockingIOError):
            data = os.read(self._printed, 2**20)
        # A secret is reported before it can be printed, so this must come after the reading.
        self._read_news()
        if data:
            self._output.log(self._output.lines(data))

    def _read_news(self) -> None:
        with suppress(BlockingIOError):
            with suppress(ConnectionError):
                while data := self._channel.recv(2**16):
                    *lines, self._unfinished = (self._unfinished + data).split(b"\n")
                    for news in map(json.loads, lines):
                        self._group, self._code = news.get("group", self._group), news.get("code", self._code)
                        if "secret" in news:
                            masking.hide(news["secret"])
            # The channel has closed. If no code came first, the whole group was killed.
            self._code = -signal.SIGKILL if self._code is None else self._code
