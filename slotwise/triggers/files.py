"""`trigger: {file: ...}`: one look for new or changed files, which gives each version to exactly one run.

The runs are numbered, and a run's number is in its idempotency key. So of several looks that try for the same number
one makes the run, and all get that run back. Each then notes that run's files as taken, and not those that it found
itself. A look that dies in between, or notes an older number over a newer one, is made good by the next.
"""

import json
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import PurePosixPath
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import FlowRun
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.responses import DeploymentResponse
from prefect.exceptions import ObjectNotFound

from slotwise.common.errors import SlotwiseError
from slotwise.common.logs import logger
from slotwise.common.text import count, markdown
from slotwise.pipelines.schedule.dated_runs import FILES, files_of
from slotwise.pipelines.schedule.environment import Environment
from slotwise.server.notifications import send
from slotwise.state.durations import in_environment, store, stored
from slotwise.storage import SECONDS_BETWEEN_LOOKS, UNCHANGED_SECONDS, Files
from slotwise.storage.base import FileStat

MOST_FILES_IN_A_RUN = 500
MOST_FILES = 50_000
# A file that has gone is remembered for this long, so that a folder which is briefly missing starts nothing anew.
DAYS_REMEMBERED = 30


@dataclass
class _Taken:
    """What one pipeline's runs have been given. It is kept in an artifact that belongs to no flow run."""

    runs: int = 0
    # For each path, its version, and the date on which it was first missed, if it has gone.
    files: dict[str, tuple[str, str | None]] = field(default_factory=dict)
    # Why the last look failed. That is told only once.
    error: str = ""


class FileTrigger:
    def __init__(self, client: SyncPrefectClient, deployment: DeploymentResponse, pattern: str) -> None:
        self._client, self._deployment, self._pattern = client, deployment, pattern
        self._pipeline, environments = (
            client.read_flow(deployment.flow_id).name,
            Environment.of(deployment).names,
        )
        self._names = [
            in_environment(f"the files of {self._pipeline}", environments[at:])
            for at in range(len(environments))
        ]
        found = stored(*self._names)
        self._taken = _Taken(**json.loads(str(found.data))) if found else _Taken()

    def look(self, tell: str | None, run: FlowRun) -> None:
        """`tell` is the block that hears of a look which fails, and `run` is this look's own."""
        try:
            new = self._finished_and_new()
        except SlotwiseError as error:
            subject = f"{self._pipeline} Cannot look for its files"
            if self._taken.error != str(error) and (not tell or send(tell, subject, str(error), run)):
                self._taken.error = str(error)
                self._save()
            raise
        while new:
            given = self._start(dict(list(new.items())[:MOST_FILES_IN_A_RUN]))
            self._taken.runs += 1
            self._taken.files |= {path: (version, None) for path, version in given.items()}
            self._save()
            # Where another look's run has the path, its version may be the newer one. The next look will tell.
            new = {path: version for path, version in new.items() if path not in given}

    def _finished_and_new(self) -> dict[str, str]:
        """Their versions by their paths, oldest first."""
        files = Files(self._pattern)
        if len(found := files.find()) > MOST_FILES:
            raise SlotwiseError(
                f"More than {MOST_FILES:,} files match {files.place}.",
                "Move those that have been loaded away.",
            )
        self._note_what_has_gone(found)
        known = {path: version for path, (version, _) in self._taken.files.items()}
        if not (new := {path: each for path, each in found.items() if known.get(path) != _version(each)}):
            return {}
        age = time.time() - max(each.changed for each in new.values())
        time.sleep(min(UNCHANGED_SECONDS, max(SECONDS_BETWEEN_LOOKS, UNCHANGED_SECONDS - age)))
        again, oldest_first = files.find(), sorted(new, key=lambda path: (new[path].modified, path))
        return {p: _version(new[p]) for p in oldest_first if again.get(p) == new[p] and not new[p].is_open}

    def _note_what_has_gone(self, found: dict[str, FileStat]) -> None:
        today = datetime.now(UTC).date()
        oldest = str(today - timedelta(days=DAYS_REMEMBERED))
        files = {
            path: (version, None if path in found else gone or str(today))
            for path, (version, gone) in self._taken.files.items()
            if path in found or not gone or gone >= oldest
        }
        if self._taken.error or files != {path: tuple(each) for path, each in self._taken.files.items()}:
            self._taken.files, self._taken.error = files, ""
            self._save()

    def _start(self, files: dict[str, str]) -> dict[str, str]:
        """Returns the files of the run with the next number."""
        first, *others = (PurePosixPath(path).name for path in files)
        run = self._client.create_flow_run_from_deployment(
            self._deployment.id,
            name=f"{self._pipeline} {first[:60]}" + (f" and {len(others):,} more" if others else ""),
            labels={FILES: json.dumps(files)},
            idempotency_key=f"slotwise files {self._deployment.id} {self._taken.runs + 1}",
        )
        logger().info("The run %s has %s.", run.id, count(len(files_of(run)), "file"))
        return files_of(run)

    def _save(self) -> None:
        about = f"The files that have started {markdown(self._pipeline)}. Without this, they start it again."
        store(self._names[0], stored(self._names[0]), "result", asdict(self._taken), about)


def delete_earlier_looks(client: SyncPrefectClient, deployment: UUID) -> None:
    """Those that have ended would otherwise fill Prefect's list of runs. One that failed stays for a day."""
    yesterday = datetime.now(UTC) - timedelta(days=1)
    for match in (
        {"state": {"type": {"any_": ["COMPLETED", "CANCELLED"]}}},
        {"expected_start_time": {"before_": yesterday}},
    ):
        only = FlowRunFilter.model_validate({"deployment_id": {"any_": [deployment]}, **match})
        for run in client.read_flow_runs(flow_run_filter=only):
            with suppress(ObjectNotFound):
                client.delete_flow_run(run.id)


def _version(file: FileStat) -> str:
    return f"{file.size} {file.modified!r}"
