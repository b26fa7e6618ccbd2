"""The interface of a file store. Names are relative to the store, with `/` between folders."""

from collections.abc import Iterable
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


class Readable(Protocol):
    def where(self, name: str) -> str:
        """The path or URL to show. It holds no secret."""

    def read(self, name: str) -> bytes: ...


class FileStore(Readable, Protocol):
    def list(self, folder: str) -> Listing: ...

    def write(self, name: str, data: bytes) -> None: ...

    def delete(self, names: Iterable[str]) -> None:
        """Delete those of the files that exist."""


def joined(*parts: str) -> str:
    return "/".join(filter(None, (part.strip("/") for part in parts)))


def missing(where: str) -> MissingFile:
    return MissingFile(f"{where}: there is no such file", "Check the ticker and --source.")


def check_size(size: int, where: str) -> None:
    if size > MAX_BYTES:
        raise SlotwiseError(
            f"{where}: the file is larger than the limit of {MAX_BYTES >> 20} MiB",
            "Split it into several files.",
        )
