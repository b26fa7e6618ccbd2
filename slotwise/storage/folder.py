"""A folder on this machine."""

import glob
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from prefect.filesystems import LocalFileSystem

from slotwise.common.errors import SlotwiseError
from slotwise.compat.worker_folder import output_path
from slotwise.secrets import load_block
from slotwise.storage.base import MAX_BYTES, FileStat, Listing, check_size, missing


@dataclass(frozen=True)
class Folder:
    """`root` is absolute, so that it means the same to a Dask worker."""

    root: Path

    @classmethod
    def of_block(cls, name: str) -> Self:
        return cls(output_path(load_block(LocalFileSystem, name).basepath or "."))

    def where(self, name: str) -> str:
        return os.fsencode(self.root / name).decode(errors="replace")  # A name may not be valid UTF-8.

    def read(self, name: str) -> bytes:
        with self._errors(name, "read"), (self.root / name).open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            check_size(size, self.where(name))
            # A pipe has no size.
            return file.read() if size else file.read(MAX_BYTES + 1)

    def size(self, name: str) -> int:
        with suppress(OSError, ValueError):  # Reading it will say what is wrong.
            return (self.root / name).stat().st_size
        return 0

    def list(self, folder: str) -> Listing:
        listing = Listing([], [])
        with self._errors(folder, "listed"), os.scandir(self.root / folder) as entries:
            for entry in entries:
                (listing.folders if entry.is_dir() else listing.files).append(entry.name)
        return listing

    def find(self, pattern: str) -> dict[str, FileStat]:
        """A folder that matches stands for all that it holds."""
        with self._errors(pattern, "listed"):
            is_a_name = (self.root / pattern).exists()
        names = [pattern] if is_a_name else glob.glob(pattern, root_dir=self.root)  # noqa: PTH207
        being_written, found = _open_for_writing() if names else set(), {}
        for name in names:
            if parts := dict(_stats_under(Path(os.path.realpath(self.root / name)))):
                found[name] = FileStat(
                    sum(each.st_size for each in parts.values()),
                    max(each.st_mtime for each in parts.values()),
                    max(each.st_ctime for each in parts.values()),
                    not being_written.isdisjoint(parts),
                )
        return found

    def write(self, name: str, data: bytes) -> None:
        path = self.root / name
        with self._errors(name, "written"):
            try:
                path.write_bytes(data)
            except FileNotFoundError:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)

    def delete(self, names: Iterable[str]) -> None:
        folders = set()
        for name in names:
            with self._errors(name, "deleted"):
                (self.root / name).unlink(missing_ok=True)
            folders.add((self.root / name).parent)
        for folder in folders - {self.root}:
            with suppress(OSError):  # As in a bucket, a folder is removed with its last file.
                folder.rmdir()

    @contextmanager
    def _errors(self, name: str, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if isinstance(error, FileNotFoundError) and verb != "written":
                raise missing(self.where(name)) from None
            raise SlotwiseError(
                f"{self.where(name)}: it cannot be {verb} ({error.strerror})",
                "Check the path and its permissions.",
            ) from None


def _stats_under(path: Path) -> Iterator[tuple[Path, os.stat_result]]:
    for each in [path, *(Path(folder, name) for folder, _, names in os.walk(path) for name in names)]:
        with suppress(OSError):  # An upload may have renamed it meanwhile.
            yield each, each.stat()


def _open_for_writing() -> set[Path]:
    """As far as the system tells, which on Linux is for this user's programs."""
    found = set()
    for link in map(Path, glob.iglob("/proc/[0-9]*/fd/*")):  # noqa: PTH207
        with suppress(OSError):
            # The link's own mode says how the file was opened.
            if link.lstat().st_mode & stat.S_IWUSR:
                found.add(link.readlink())
    return found
