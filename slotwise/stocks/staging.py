"""A run's staged files: `price_<TICKER>.csv` with the highs, and until the load has ended, the daily prices."""

import csv
import hashlib
import io
import json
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
from slotwise.common.stop import raise_if_stopped
from slotwise.compat.worker_folder import output_path
from slotwise.server.lineage import current_lineage
from slotwise.stocks.days import COLUMNS as DAY_COLUMNS
from slotwise.stocks.days import as_csv
from slotwise.stocks.highs import COLUMNS, as_text
from slotwise.storage import storage_block
from slotwise.storage.base import FileStore, joined
from slotwise.storage.folder import Folder

_HEADER = f"{','.join(COLUMNS)}\n".encode()
# Each of these lists the run's files. The first is in its folder once it has no more use for them. The second is
# beside the folder until then, where Snowflake's COPY does not meet it.
FINISHED, RUNNING = ".finished.json", ".running.json"
_LONGEST_NAME = 150
_HIGHS_AS_TEXT_AT_ONCE = 2000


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
    def days_folder(self) -> str:
        return f"{self.folder}-days"

    @property
    def where(self) -> str:
        return self.store.where(self.folder)


@dataclass(frozen=True)
class Staged:
    staging: StagingFolder
    files: Sequence[str]
    rows: int
    day_files: Sequence[str] = ()
    days: int = 0

    @contextmanager
    def as_two_files(self) -> Iterator[tuple[Path, Path]]:
        """The highs and the days, each read back into one local file. A warehouse's cost is mostly per file."""
        with TemporaryDirectory(prefix="slotwise-") as folder:
            yield (
                self._join(self.staging.folder, self.files, COLUMNS, Path(folder, "prices.csv")),
                self._join(self.staging.days_folder, self.day_files, DAY_COLUMNS, Path(folder, "days.csv")),
            )

    def _join(self, folder: str, names: Sequence[str], header: Sequence[str], path: Path) -> Path:
        store, names = self.staging.store, [joined(folder, name) for name in names]
        with path.open("wb") as file, ThreadPoolExecutor(8) as pool:
            file.write(f"{','.join(header)}\n".encode())
            for data in (map if isinstance(store, Folder) else pool.map)(store.read, names):
                file.write(data.partition(b"\n")[2])
        return path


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


def begin(staged: Staged) -> None:
    """List the files before they are written, so that `--keep` can delete them if this run dies."""
    root = current_lineage()[-1]
    marker = {
        "files": staged.files,
        "days": staged.day_files,
        "flow_run": str(root.id),
        "attempt": root.run_count,
    }
    staged.staging.store.write(staged.staging.folder + RUNNING, json.dumps(marker).encode())


def write_files(
    highs: pd.DataFrame,
    names: Mapping[str, str],
    days: Sequence[pd.DataFrame],
    day_file: str,
    staging: StagingFolder,
) -> None:
    staging.store.write(joined(staging.days_folder, day_file), as_csv(days))
    starts = range(0, len(highs), _HIGHS_AS_TEXT_AT_ONCE)
    lines = (line for start in starts for line in as_text(highs[start : start + _HIGHS_AS_TEXT_AT_ONCE]))
    for ticker, rows in groupby(lines, key=itemgetter(0)):
        raise_if_stopped()
        text = io.StringIO()
        # The csv module leaves a lone carriage return bare, and warehouses would end the row there.
        bare = "\r" not in ticker
        writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_MINIMAL if bare else csv.QUOTE_ALL)
        writer.writerows(rows)
        staging.store.write(joined(staging.folder, names[ticker]), _HEADER + text.getvalue().encode())


def finish(staged: Staged) -> None:
    """Say that the run has no more use for its files. If that cannot be written, they are only kept."""
    staging = staged.staging
    with suppress(SlotwiseError):
        staging.store.write(joined(staging.folder, FINISHED), json.dumps({"files": staged.files}).encode())
        staging.store.delete(joined(staging.days_folder, name) for name in staged.day_files)
        staging.store.delete([staging.folder + RUNNING])
