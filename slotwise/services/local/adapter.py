"""The adapter for processes on this machine. A run has a folder, and can outlive its flow."""

import fcntl
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import psutil
from prefect.settings import get_current_settings

from slotwise.common.digest import digest
from slotwise.common.errors import SlotwiseError
from slotwise.service import Adapter, Attempt, NotFound, OutcomeUnknown, Parameters, Phase, Status
from slotwise.services.containers import entrypoint
from slotwise.services.containers.output import LONGEST_LINE, Output
from slotwise.services.containers.program import OUTPUT, Program, read_output
from slotwise.services.containers.secrets import RunSecrets, from_a_block
from slotwise.services.local import supervisor
from slotwise.state.ledger.outputs import MOST_BYTES, too_large
from slotwise.values.references import Scope

KEPT_SECONDS = 30 * 24 * 3600


class LocalAdapter(Adapter):
    """A program with no checkout finds a copy of each of `files` in its working folder, under that file's key."""

    kind = "local"
    idempotent = relays_output = True

    def __init__(
        self, program: Program, scope: Scope, target: str = "", files: Mapping[str, Path] | None = None
    ) -> None:
        self._program, self._scope, self._files = program, scope, files or {}
        self._root = get_current_settings().home.absolute() / "slotwise" / "local"
        self.address = {"host": socket.gethostname(), "root": str(self._root)}
        checkout = program.checkout
        name = checkout.get("main_file") or "".join(program.command[:1])
        self.target = target or f"{name} of {checkout.get('repository')} ({digest(program.as_json())[:8]})"
        self._secrets = RunSecrets({}, from_a_block)
        self._outputs: dict[str, Output] = {}
        self._read: dict[str, int] = {}

    def check(self, concurrency: int) -> None:
        self._secrets = RunSecrets(self._program.secrets, from_a_block)
        self._secrets.current()
        for end in self._root.glob("*/end"):
            with suppress(OSError):
                if end.stat().st_mtime < time.time() - KEPT_SECONDS:
                    shutil.rmtree(end.parent)

    def prepare(self, parameters: Parameters) -> Parameters:
        return self._program.for_run(self._scope.names["parameters"], parameters, self._scope)

    def start(self, attempt: Attempt) -> str:
        folder = self._root / attempt.key
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with (folder / "lock").open("a") as lock:
                if _take(lock, fcntl.LOCK_EX) and not (folder / "started").exists():
                    self._spawn(folder, lock.fileno(), attempt.parameters)
        except OSError as error:
            raise SlotwiseError(f"The process could not be started: {error}") from None
        return f"{attempt.key}#{socket.gethostname()}"

    def find(self, attempt: Attempt) -> list[str]:
        folder = self._root / attempt.key
        if _running(folder) or (folder / "started").exists():
            return [f"{attempt.key}#{socket.gethostname()}"]
        if self.address["host"] != socket.gethostname():
            raise OutcomeUnknown(f"The process may be running on {self.address['host']}.", "Try this there.")
        return []

    def status(self, run_id: str) -> Status:
        folder = self._folder(run_id)
        # The lock is read first: `end` is written before it is let go.
        running, ended = _running(folder), (folder / "end").exists()
        self._relay(run_id, finished=ended or not running)
        if running and not ended:
            return Status(Phase.ACTIVE, "Running")
        if not ended:
            if (folder / "cancel").exists():
                return Status(Phase.CANCELLED, "Cancelled")
            return Status(Phase.FAILED, "Lost", "The process was killed, or the machine restarted.")
        end = json.loads((folder / "end").read_text())
        code, seconds = end["code"], end["seconds"]
        if code is None:
            return Status(Phase.CANCELLED, "Cancelled", seconds=seconds)
        if code == 0:
            return Status(Phase.SUCCEEDED, "Succeeded", seconds=seconds)
        cause = f"exited with code {code}" if code > 0 else f"was ended by signal {-code}"
        return Status(Phase.FAILED, "Failed", self._outputs[run_id].after(f"The program {cause}."), seconds)

    def cancel(self, run_id: str) -> None:
        folder = self._folder(run_id)
        (folder / "cancel").touch()
        with suppress(OSError, psutil.Error):
            processes = json.loads((folder / "processes").read_text())
            if _running(folder) and not (folder / "end").exists() and _dead(processes["supervisor"]):
                os.killpg(processes["group"], signal.SIGKILL)

    def output(self, run_id: str) -> Any:
        try:
            file = self._folder(run_id) / "output"
        except NotFound:
            if self.output_is_needed:
                raise
            return None
        if not file.exists():
            return None
        if file.stat().st_size > MOST_BYTES:
            raise too_large()
        return read_output(file.read_bytes())

    def _spawn(self, folder: Path, lock: int, run: Parameters) -> None:
        python, scratch = [sys.executable, "-P"], folder / "scratch"
        # The run may outlive the originals, which a worker removes when the flow's process ends.
        for name, file in self._files.items():
            (copy := scratch / entrypoint.CODE / name).parent.mkdir(parents=True, exist_ok=True)
            # A deployment keeps no modes, so a run by hand does not go by them either.
            shutil.copyfile(file, copy).chmod(0o755)
        command = ["--command", "--", *run["command"]] if run["command"] else []
        program = [*python, entrypoint.__file__, f"--scratch={scratch}", *command, *run["args"]]
        # Prefect's private variables would make a flow in the user's code take itself for ours.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT__")}
        inherited.pop(entrypoint.TOKEN, None)
        with (folder / "log").open("ab") as log:
            subprocess.run(
                [*python, supervisor.__file__, str(folder), str(lock), *program],
                env={**inherited, **run["env"], **self._secrets.current(), OUTPUT: str(folder / "output")},
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[lock],
                start_new_session=True,
            )

    def _folder(self, run_id: str) -> Path:
        key, _, host = run_id.partition("#")
        if not (folder := self._root / key).is_dir():
            raise NotFound(f"Run {key} was started on {host}, and {self._root} here has no record of it.")
        return folder

    def _relay(self, run_id: str, finished: bool) -> None:
        """Log what the program has written since the last look. Of too much, only the start and the end are read."""
        file = self._folder(run_id) / "log"
        output = self._outputs.setdefault(run_id, Output(str(file), self._secrets.seen))
        if not (self._program.checkout or self._program.command):
            return  # The adapter was reopened from the ledger, and lacks the secrets that the log must not show.
        with file.open("rb") as log:
            size = log.seek(0, os.SEEK_END)
            log.seek(self._read.get(run_id, 0))
            if data := log.read(output.allowance):
                output.log(output.lines(data))
            if size - (place := log.tell()) > 2 * LONGEST_LINE:
                log.seek(size - 2 * LONGEST_LINE)
                # The rest of a cut line goes too, because half a secret would not be recognised.
                log.readline(LONGEST_LINE)
                output.skip(log.tell() - place)
            if data := log.read(2 * LONGEST_LINE):
                output.log(output.lines(data))
            self._read[run_id] = log.tell()
        if finished:
            output.log(output.lines(b""))
            output.end()


adapter_for = LocalAdapter


def reopen(host: str, root: str) -> LocalAdapter:
    job = LocalAdapter(Program(), Scope({}))
    job.address, job._root = {"host": host, "root": root}, Path(root)
    return job


def _take(lock: IO[str], mode: int) -> bool:
    try:
        fcntl.flock(lock, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _running(folder: Path) -> bool:
    try:
        with (folder / "lock").open() as lock:
            return not _take(lock, fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


def _dead(pid: int) -> bool:
    return not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
