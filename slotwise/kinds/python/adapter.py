"""Calling a user's function in a child process, which a cancel or a timeout can end, as it could not end a thread."""

import json
import os
import selectors
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from prefect.settings import get_current_settings

from slotwise.common import masking
from slotwise.common.errors import SlotwiseError
from slotwise.common.stop import Stopped, current_stop
from slotwise.engine.in_process import InProcess
from slotwise.kinds.python.source import argument_names
from slotwise.service import Parameters
from slotwise.services.containers.output import Output
from slotwise.state.ledger.outputs import MOST_BYTES, too_large
from slotwise.values import codec
from slotwise.values.references import BARE

GRACE_SECONDS = 2.0
_CHILD = Path(__file__).with_name("child.py")


class FunctionAdapter(InProcess):
    """With `takes_bare_item`, each item is a plain value, and is the function's first argument."""

    def __init__(self, target: str, file: Path, function: str, takes_bare_item: bool) -> None:
        super().__init__(target)
        self._file, self._function, self._takes_bare_item = file, function, takes_bare_item
        self.parameter_names = None if takes_bare_item else argument_names(file, function)

    def run(self, values: Parameters) -> Any:
        keywords = dict(values)
        call = {
            "file": str(self._file),
            "function": self._function,
            "arguments": [keywords.pop(BARE)] if self._takes_bare_item else [],
            "keywords": keywords,
            "wants_output": self.output_is_needed,
        }
        with tempfile.TemporaryDirectory(prefix="slotwise-") as name:
            folder, output = Path(name), Output("the function's own log")
            (folder / "call").write_text(codec.encode(call), "utf-8")
            with closing(_SecretsPipe()) as secrets:
                code = _run(folder, output, secrets)
            if (folder / "error").exists():
                raise SlotwiseError(json.loads((folder / "error").read_text()))
            if code:
                how = f"exited with code {code}" if code > 0 else f"was ended by signal {-code}"
                raise SlotwiseError(output.after(f"The process of {self._function} {how}."))
            return _returned(folder)


class _SecretsPipe:
    """The child writes to it each secret that it loads, as a line of JSON, so that none touches a disk."""

    def __init__(self) -> None:
        self._reader, self.writer = os.pipe()
        self._unfinished = b""
        os.set_blocking(self._reader, False)

    def hide_new(self) -> None:
        with suppress(BlockingIOError):
            while data := os.read(self._reader, 2**16):
                self._unfinished += data
        *lines, self._unfinished = self._unfinished.split(b"\n")
        for line in lines:
            masking.hide(json.loads(line))

    def close(self) -> None:
        os.close(self._reader)
        os.close(self.writer)


def _run(folder: Path, output: Output, secrets: _SecretsPipe) -> int:
    # Prefect's private variables would make a flow in the user's code take itself for ours.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT__")}
    environment |= {
        "PYTHONUNBUFFERED": "1",
        "PYTHONUTF8": "1",
        "PREFECT_API_URL": get_current_settings().api.url or "",
    }
    arguments = [codec.__file__, masking.__file__, str(folder), str(secrets.writer)]
    command, stop = [sys.executable, "-P", str(_CHILD), *arguments], current_stop()
    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with (
        subprocess.Popen(
            command, env=environment, start_new_session=True, pass_fds=[secrets.writer], **pipes
        ) as child,
        selectors.DefaultSelector() as readable,
    ):
        assert child.stdout
        readable.register(child.stdout, selectors.EVENT_READ)
        kill_at = None
        while child.poll() is None and not (kill_at and time.monotonic() > kill_at):
            if stop.is_set() and not kill_at:
                kill_at = time.monotonic() + GRACE_SECONDS
                with suppress(OSError):
                    os.killpg(child.pid, signal.SIGTERM)
            data = os.read(child.stdout.fileno(), 2**16) if readable.select(0.1) else b""
            # A secret is reported before it can be printed, so this must come after the reading.
            secrets.hide_new()
            if data:
                output.log(output.lines(data))
                continue
            with suppress(subprocess.TimeoutExpired):
                child.wait(0.05)
        # This also ends whatever the function left running.
        with suppress(OSError):
            os.killpg(child.pid, signal.SIGKILL)
        os.set_blocking(child.stdout.fileno(), False)
        rest = child.stdout.read() or b""
        secrets.hide_new()
        output.log(output.lines(rest))
    output.log(output.lines(b""))
    output.end()
    if kill_at and child.returncode:
        raise Stopped("The function was ended.")
    return child.returncode


def _returned(folder: Path) -> Any:
    if (file := folder / "output").exists():
        if file.stat().st_size > MOST_BYTES:
            raise too_large()
        return codec.decode(file.read_bytes())
    if (folder / "unfit").exists():
        raise SlotwiseError(
            f"The function succeeded, but what it returned cannot be handed on: {(folder / 'unfit').read_text()}.",
            "Return lists, mappings, text, numbers, dates or a DataFrame.",
        )
    return None
