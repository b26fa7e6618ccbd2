"""A statement's result on this machine's disk, so that memory stays bounded and a resumed run still has it.

A file is its number of rows, then pickles: the column names, and each chunk. Only its user can reach it.
"""

import hashlib
import pickle
import shutil
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import pyarrow as pa
from prefect.settings import get_current_settings

from slotwise.common.digest import digest
from slotwise.common.files import atomic_write

CHUNK_ROWS = 10_000
KEEP_SECONDS = 7 * 24 * 3600
_COUNT_BYTES = 8

Chunk: TypeAlias = "pa.RecordBatch | list[tuple[Any, ...]]"


@dataclass(frozen=True)
class ResultSet:
    """With no columns, it stands for a statement that gives no result."""

    columns: Sequence[str] = ()
    chunks: Iterable[Chunk] = ()


@dataclass(frozen=True)
class Spool:
    path: Path

    @classmethod
    def of(cls, run_id: str) -> "Spool":
        return cls(_folder() / f"{digest(run_id)}.v1")

    def save(self, table: ResultSet) -> None:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        rows = 0
        with atomic_write(self.path) as temporary, temporary.open("wb") as file:
            file.seek(_COUNT_BYTES)
            pickle.dump(list(table.columns), file)
            for chunk in table.chunks:
                pickle.dump(chunk, file, protocol=5)
                rows += len(chunk)
            file.seek(0)
            file.write(rows.to_bytes(_COUNT_BYTES))

    def head(self) -> tuple[int, list[str]]:
        """The number of rows, and the columns."""
        with self.path.open("rb") as file:
            return int.from_bytes(file.read(_COUNT_BYTES)), pickle.load(file)

    def chunks(self) -> Iterator[Chunk]:
        with self.path.open("rb") as file:
            file.seek(_COUNT_BYTES)
            pickle.load(file)
            while file.peek(1):
                yield pickle.load(file)


def keep_script(data: bytes, name: str) -> Path:
    """Keep a script that is in no file of the user's, for as long as a result is kept."""
    _folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    path = _folder() / hashlib.sha256(data).hexdigest()[:32] / name
    with atomic_write(path) as temporary:
        temporary.write_bytes(data)
    return path


def remove_old_spools() -> None:
    for path in _folder().glob("*"):
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - KEEP_SECONDS:
                (shutil.rmtree if path.is_dir() else Path.unlink)(path)


def _folder() -> Path:
    return get_current_settings().home.absolute() / "slotwise" / "sql-results"
