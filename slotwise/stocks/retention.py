"""Deleting the staged files of old runs. Only what a run's own list names is ever deleted."""

import json
import re
from typing import Any
from uuid import UUID

from prefect.client.orchestration import get_client
from prefect.exceptions import ObjectNotFound

from slotwise.engine.overview import Overview
from slotwise.stocks.staging import FINISHED, RUNNING, StagingFolder
from slotwise.storage.base import MissingFile, joined

_RUN = re.compile(r"\d{8}T\d{6}\.\d{3}Z-[0-9a-f]{8}")
_FILE = re.compile(r"(price|days)_[\w.%~-]+\.csv")


def delete_old_runs(staging: StagingFolder, keep: int) -> int:
    """Delete the files of dead runs, and of all but the newest `keep` finished ones. Returns how many runs went."""
    listing, deleted = staging.store.list(staging.parent), 0
    for run in filter(_RUN.fullmatch, (name.removesuffix(RUNNING) for name in listing.files)):
        old = StagingFolder(staging.store, staging.parent, run)
        if (marker := _read(old, old.folder + RUNNING)) and _is_dead(marker):
            _delete(old, old.days_folder, marker["days"])
            if not _read(old, joined(old.folder, FINISHED)):
                _delete(old, old.folder, marker["files"])
                deleted += 1
            old.store.delete([old.folder + RUNNING])
    for run in sorted(filter(_RUN.fullmatch, listing.folders), reverse=True):
        old = StagingFolder(staging.store, staging.parent, run)
        if (marker := _read(old, joined(old.folder, FINISHED))) and (keep := keep - 1) < 0:
            _delete(old, old.folder, marker["files"])
            old.store.delete([joined(old.folder, FINISHED)])
            deleted += 1
    return deleted


def _read(old: StagingFolder, name: str) -> Any:
    try:
        return json.loads(old.store.read(name))
    except (MissingFile, ValueError):  # A run may just be writing or deleting it.
        return None


def _delete(old: StagingFolder, folder: str, names: list[str]) -> None:
    old.store.delete(joined(folder, name) for name in names if _FILE.fullmatch(name))


def _is_dead(marker: dict[str, Any]) -> bool:
    with get_client(sync_client=True) as client:
        try:
            run = client.read_flow_run(UUID(marker["flow_run"]))
        except ObjectNotFound:
            # It may be running on another Prefect server.
            return False
    return run.run_count > marker["attempt"] or not Overview(run, follow=False).is_live
