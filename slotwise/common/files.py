"""Reading a user's text file, and writing a file so that nobody sees half of it."""

import io
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from slotwise.common.errors import SlotwiseError


class FileError(SlotwiseError):
    """A fault in a user's file. `line` is None where the fault belongs to the file as a whole."""

    path: Path
    line: int | None
    cause: str


def file_error(path: Path, line: int | None, cause: str, remedy: str = "") -> FileError:
    error = FileError(f"{path}{f':{line}' if line else ''}: {cause}.", remedy)
    error.path, error.line, error.cause = path, line, cause
    return error


def read_text(path: Path, most_bytes: int, newline: str | None = None) -> str:
    """The file as UTF-8 text, with its line ends as `open` treats them. Raises FileError."""
    try:
        with path.open("rb") as file:
            data = file.read(most_bytes + 1)
        if len(data) > most_bytes:
            raise file_error(path, None, f"the file is larger than the limit of {most_bytes / 2**20:g} MiB")
        return io.StringIO(data.decode("utf-8-sig"), newline).read()
    except OSError as error:
        remedy = "Check the path. A deployment needs an absolute one, on the worker."
        raise file_error(path, None, str(error.strerror), remedy) from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise file_error(path, line, "the text is not UTF-8", "Save the file as UTF-8.") from None


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path beside `path`, and rename it to `path` if the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
