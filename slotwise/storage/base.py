"""The interface of a file store. Names are relative to the store, with `/` between folders."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple, Protocol

from slotwise.common.errors import SlotwiseError

# The largest file that is read.
MAX_BYTES = 512 * 2**20


class MissingFile(SlotwiseError):
    """There is no such file."""


class Listing(NamedTuple):
    """The names of the files and subfolders directly in a folder."""

    files: list[str]
    folders: list[str]


class FileStat(NamedTuple):
    """What tells one state of a file from the next. Times are in seconds since 1970."""

    size: int
    modified: float
    # When it last changed in this place. A copy may keep its original's `modified`.
    changed: float
    # Whether a program is known to have it open for writing.
    is_open: bool = False


class Readable(Protocol):
    def where(self, name: str) -> str:
        """The path or URL to show. It holds no secret."""

    def read(self, name: str) -> bytes: ...


class FileStore(Readable, Protocol):
    def list(self, folder: str) -> Listing: ...

    def find(self, pattern: str) -> dict[str, FileStat]:
        """The files of that name, whose last part may hold wildcards. A missing folder has none."""

    def write(self, name: str, data: bytes) -> None: ...

    def delete(self, names: Iterable[str]) -> None:
        """Delete those of the files that exist."""


def joined(*parts: str) -> str:
    return "/".join(filter(None, (part.strip("/") for part in parts)))


def matches(name: str, pattern: str) -> bool:
    """A name that holds a wildcard's characters, such as `report[1].csv`, also matches itself."""
    return bool(name) and (name == pattern or fnmatchcase(name, pattern))


def missing(where: str) -> MissingFile:
    return MissingFile(f"{where}: there is no such file", "Check the ticker and --source.")


def check_size(size: int, where: str) -> None:
    if size > MAX_BYTES:
        raise SlotwiseError(
            f"{where}: the file is larger than the limit of {MAX_BYTES >> 20} MiB",
            "Split it into several files.",
        )
