"""A round's commands, each in a process that can be signalled and with a log of its own."""

import re
from contextlib import ExitStack
from subprocess import TimeoutExpired

from tests.support.processes import forked


class Command:
    def __init__(self, process, log):
        self._process, self.log, self.send = process, log, process.send_signal

    def wait(self, seconds=None):
        """The exit code, or None if it still runs after `seconds`. With no limit given, a hang is an error."""
        try:
            return self._process.wait(240 if seconds is None else seconds)
        except TimeoutExpired:
            if seconds is None:
                raise TimeoutError(f"The command hangs; see {self.log}") from None
            return None

    def flow_run(self):
        found = re.search(r"/runs/flow-run/([0-9a-f-]{36})", self.log.read_text())
        return found and found[1]


class Commands(ExitStack):
    """Leaving the block kills whatever still runs."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.env, self.started = folder, {}, []

    def start(self, arguments):
        log = self.folder / f"command-{len(self.started) + 1}.log"
        with log.open("w") as stream:
            process = self.enter_context(
                forked(arguments, self.env, cwd=self.folder, stdout=stream, stderr=stream)
            )
        self.started.append(Command(process, log))
        return self.started[-1]

    def all_logs(self):
        return "".join(command.log.read_text() for command in self.started)
