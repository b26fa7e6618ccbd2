"""A run's folder of `price_<TICKER>.csv` files, and clearing out old runs' folders."""

import csv
import hashlib
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote
from uuid import uuid4

import pandas as pd

from slotwise.common.errors import SlotwiseError, UsageError
from slotwise.compat.worker_folder import output_path
from slotwise.services.stocks.highs import COLUMNS, as_text
from slotwise.services.stocks.stores import storage_block
from slotwise.services.stocks.stores.base import FileStore, MissingFile, joined
from slotwise.services.stocks.stores.folder import Folder
from slotwise.slots.stop import raise_if_stopped

_HEADER = f"{','.join(COLUMNS)}\n".encode()
_RUN = re.compile(r"\d{8}T\d{6}\.\d{3}Z-[0-9a-f]{8}")
_FILE = re.compile(r"price_[\w.%~-]+\.csv")
# Written when a run has no more use for its files, and lists them. Nothing else is ever deleted.
_FINISHED = ".finished.json"
_LONGEST_NAME = 150


@dataclass(frozen=True)
class StagingFolder:
    """The folder `run` inside `parent`. It is new for every attempt, so no load meets another's files."""

    store: FileStore
    parent: str
    run: str

    @property
    def folder(self) -> str:
        return joined(self.parent, self.run)

    @property
    def where(self) -> str:
        return self.store.where(self.folder)


@dataclass(frozen=True)
class Staged:
    staging: StagingFolder
    files: Sequence[str]
    rows: int

    @contextmanager
    def as_one_file(self) -> Iterator[Path]:
        """The staged files, read back into one local file. A warehouse's cost is mostly per file."""
        store = self.staging.store
        names = [joined(self.staging.folder, name) for name in self.files]
        with TemporaryDirectory(prefix="slotwise-") as folder, ThreadPoolExecutor(8) as pool:
            path = Path(folder, "prices.csv")
            with path.open("wb") as file:
                file.write(_HEADER)
                for data in (map if isinstance(store, Folder) else pool.map)(store.read, names):
                    file.write(data.removeprefix(_HEADER))
            yield path


def open_staging(place: str) -> StagingFolder:
    if not place.strip():
        raise UsageError("--staging cannot be empty.")
    store, parent = storage_block(place) or (Folder(output_path(place)), "")
    now = datetime.now(UTC)
    return StagingFolder(
        store, parent, f"{now:%Y%m%dT%H%M%S}.{now.microsecond // 1000:03}Z-{uuid4().hex[:8]}"
    )


def file_names(tickers: Iterable[str]) -> dict[str, str]:
    """A name for each ticker that is safe anywhere, and its own even where letter case is ignored."""
    spelled = {ticker: quote(ticker, safe="").replace("~", "%7E") for ticker in tickers}
    lookalikes = Counter(text.lower() for text in spelled.values())
    return {
        ticker: f"price_{text}.csv"
        if lookalikes[text.lower()] == 1 and len(text) <= _LONGEST_NAME
        else f"price_{text[:_LONGEST_NAME]}~{hashlib.sha256(text.encode()).hexdigest()[:16]}.csv"
        for ticker, text in spelled.items()
    }


def write_files(highs: pd.DataFrame, names: Mapping[str, str], staging: StagingFolder) -> None:
    for ticker, rows in groupby(as_text(highs), key=itemgetter(0)):
        raise_if_stopped()
        text = io.StringIO()
        # The csv module leaves a lone carriage return bare, and warehouses would end the row there.
        bare = "\r" not in ticker
        writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_MINIMAL if bare else csv.QUOTE_ALL)
        writer.writerows(rows)
        staging.store.write(joined(staging.folder, names[ticker]), _HEADER + text.getvalue().encode())


def finish(staged: Staged) -> None:
    """Say that the run has no more use for its files. If that cannot be written, they are only kept."""
    with suppress(SlotwiseError):
        listing = json.dumps({"files": staged.files}).encode()
        staged.staging.store.write(joined(staged.staging.folder, _FINISHED), listing)


def delete_old_runs(staging: StagingFolder, keep: int) -> int:
    """Delete the files of all but the newest `keep` finished runs. Returns how many runs' files went."""
    store, finished = staging.store, 0
    for run in sorted(filter(_RUN.fullmatch, store.list(staging.parent).folders), reverse=True):
        marker = joined(staging.parent, run, _FINISHED)
        try:
            names = json.loads(store.read(marker))["files"]
        except (MissingFile, ValueError):  # The run is going, is just writing its marker, or was killed.
            continue
        finished += 1
        if finished > keep:
            store.delete(joined(staging.parent, run, name) for name in names if _FILE.fullmatch(name))
            store.delete([marker])
    return max(finished - keep, 0)
