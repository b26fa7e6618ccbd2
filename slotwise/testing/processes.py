"""Starting and ending real processes, among them a Prefect server."""

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx

from slotwise.testing.waiting import wait_until

# Variables to lay over this process's own. None unsets one.
Variables = Mapping[str, object]

# These turn off telemetry, and the SDKs' look-ups of a cloud's metadata address.
OFFLINE = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "AWS_EC2_METADATA_DISABLED": "true",
    "SNOWFLAKE_DISABLE_PLATFORM_DETECTION": "true",
}


def environment(env: Variables | None = None) -> dict[str, str]:
    variables = {**os.environ, **OFFLINE, **(env or {})}
    return {name: str(value) for name, value in variables.items() if value is not None}


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def answers(url: str) -> bool:
    try:
        # The tests' servers speak plain HTTP, and loading the certificates would cost more than the request.
        return httpx.get(url, verify=False).status_code < 500
    except httpx.TransportError:
        return False


def kill_group(leader: int) -> None:
    # To `killpg`, 0 means this process's own group and 1 means every process of the user.
    if leader <= 1:
        raise ValueError(f"{leader} is not the id of a process that a test started.")
    with suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)


@contextmanager
def running(
    command: Iterable[object], env: Variables | None = None, **options: Any
) -> Iterator[subprocess.Popen[str]]:
    """Run `command` in a process group of its own, and kill that group afterwards."""
    words = [str(word) for word in command]
    process = subprocess.Popen(words, env=environment(env), start_new_session=True, text=True, **options)
    try:
        yield process
    finally:
        kill_group(process.pid)
        process.wait()


@contextmanager
def prefect_server(home: str | Path, port: int | None = None, env: Variables | None = None) -> Iterator[str]:
    """A real Prefect server that keeps its data in `home`. Yields the API's URL."""
    port = port or free_port()
    url = f"http://127.0.0.1:{port}/api"
    settings = {
        "PREFECT_HOME": home,
        "PREFECT_API_URL": url,
        # Saving a block registers its type, and importing every integration here takes many seconds.
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
        "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",
        **(env or {}),
    }
    command = [sys.executable, "-m", "prefect", "server", "start", "--host", "127.0.0.1", "--port", port]
    Path(home).mkdir(parents=True, exist_ok=True)
    with (
        Path(home, "server.log").open("a") as log,
        running(command, settings, stdout=log, stderr=log) as process,
    ):
        wait_until(lambda: process.poll() is not None or answers(f"{url}/health"), "the Prefect server")
        assert process.poll() is None, Path(log.name).read_text()
        yield url
