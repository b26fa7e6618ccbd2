"""Running the mapped tasks on a Dask cluster that is already up."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

from prefect.client.orchestration import get_client
from prefect.context import SettingsContext, get_settings_context

from slotwise.common.errors import SlotwiseError
from slotwise.stocks.runners import BatchRunner, Work
from slotwise.stocks.sources import PriceSource
from slotwise.stocks.staging import StagingFolder
from slotwise.storage.base import joined
from slotwise.storage.folder import Folder

_SECONDS_TO_WAIT_FOR_A_WORKER = 60
_SHARING_REMEDY = (
    "Use s3-bucket/NAME, azure-blob-storage-container/NAME, or a folder that all mount at the same path."
)


@contextmanager
def dask_cluster(address: str, source: PriceSource, staging: StagingFolder) -> Iterator[BatchRunner]:
    try:
        from distributed import KilledWorker
        from distributed.client import FutureCancelledError
        from prefect_dask.task_runners import DaskTaskRunner
    except ImportError:
        raise SlotwiseError(
            "--dask needs prefect-dask.", "In a clone of slotwise: pip install '.[dask]'"
        ) from None

    with DaskTaskRunner(address=address, client_kwargs={"timeout": 10}) as runner:
        try:
            client = runner.client
            client.wait_for_workers(1, timeout=_SECONDS_TO_WAIT_FOR_A_WORKER)
        except (OSError, ValueError) as error:
            raise SlotwiseError(
                f"No Dask scheduler with a worker answers at {address}: {error}",
                "Start them with `dask scheduler` and `dask worker ADDRESS`.",
            ) from None
        _check_workers(client, source, staging)
        try:
            yield BatchRunner(runner, slots=sum(client.nthreads().values()), serialize=_pickled)
        except (KilledWorker, FutureCancelledError) as error:
            raise SlotwiseError(
                f"Dask gave up on a batch: {error}", "Nothing was loaded. See the cluster's logs."
            ) from None


def _pickled(work: Work) -> Work:
    """Delay unpickling until the task runs, because only then can a store load its block from the Prefect server."""
    return partial(_unpickle_and_run, pickle.dumps(work))


def _unpickle_and_run(work: bytes) -> object:
    return pickle.loads(work)()


def _check_workers(client: Any, source: PriceSource, staging: StagingFolder) -> None:
    """Every worker must run slotwise, reach the Prefect server, and see the same files as this process."""

    def installed() -> bool:  # Dask sends a nested function's code, so it runs without slotwise.
        from importlib.util import find_spec

        return bool(find_spec("slotwise") and find_spec("prefect_dask"))

    _require(client.run(installed), "lacks slotwise", "Install 'slotwise[dask]' on every worker.")
    _require(
        client.run(_reaches_server, get_settings_context().serialize()),
        "cannot reach the Prefect server",
        "Set PREFECT_API_URL here to an address that the workers can reach.",
    )
    if isinstance(source.store, Folder):
        paths = [source.store.root / file.name for file in source.files]
        if path := next((path for path in paths if path.is_file()), None):
            _require(
                client.run(_has_size, path, path.stat().st_size),
                f"cannot see the source {path}",
                _SHARING_REMEDY,
            )
    if isinstance(store := staging.store, Folder):
        probe = joined(staging.folder, f".probe-{uuid4().hex}")
        store.write(probe, b"")
        try:
            answers = client.run(_has_size, store.root / probe, 0)
        finally:
            store.delete([probe])
        _require(answers, f"does not share the staging folder {store.where(staging.parent)}", _SHARING_REMEDY)


def _require(answers: dict[str, bool], fault: str, remedy: str) -> None:
    for worker, answer in answers.items():
        if not answer:
            raise SlotwiseError(f"The Dask worker at {worker} {fault}.", remedy)


def _reaches_server(settings: dict[str, Any]) -> bool:
    with SettingsContext(**settings), get_client(sync_client=True) as client:
        return client.api_healthcheck() is None


def _has_size(path: Path, size: int) -> bool:
    return path.is_file() and path.stat().st_size == size
