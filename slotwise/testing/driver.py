"""Running an adapter's command on a list of items."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from subprocess import CompletedProcess

from slotwise.testing.forking import ForkedProcess, forked
from slotwise.testing.processes import Variables
from slotwise.testing.remote import Remote
from slotwise.testing.waiting import wait_until

Items = Sequence[Mapping[str, object]]
Command = Callable[..., CompletedProcess[str]]


class Driver:
    """The fixture `drive`. For a service that is run in another way, supply a subclass with other `arguments`."""

    def __init__(self, remote: Remote, slotwise: Command, folder: Path) -> None:
        self.remote, self.slotwise, self.folder = remote, slotwise, folder
        # All that the latest `process` has printed.
        self.log = folder / "stderr.log"

    def arguments(self, items: Items, *flags: object) -> list[object]:
        """The command line for these items and shared flags, without the word `slotwise`."""
        file = self.folder / "items.json"
        file.write_text(json.dumps(items))
        return [
            *self.remote.command,
            "--items",
            file,
            *([] if "--poll" in flags else ["--poll", 0.1]),
            *flags,
        ]

    def __call__(self, items: Items, *flags: object) -> CompletedProcess[str]:
        """Run the command to its end, in this process."""
        return self.slotwise(*self.arguments(items, *flags))

    @contextmanager
    def process(self, items: Items, *flags: object, env: Variables | None = None) -> Iterator[ForkedProcess]:
        """Start the command in a process that the test can signal. Leaving the block kills it."""
        with (
            self.log.open("w") as log,
            forked(self.arguments(items, *flags), env, cwd=self.folder, stdout=log, stderr=log) as process,
        ):
            self._process = process
            yield process

    def until(self, condition: Callable[[], object]) -> None:
        """Wait for something that the latest `process` should bring about. Fails with its log if it does not."""
        try:
            wait_until(lambda: condition() or self._process.poll() is not None)
        finally:
            assert condition(), self.log.read_text()

    def flow_run_id(self) -> str:
        """The id of the latest `process`'s flow run."""
        found = re.search(r"/runs/flow-run/([0-9a-f-]{36})", self.log.read_text())
        assert found, self.log.read_text()
        return found[1]
