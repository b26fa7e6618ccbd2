"""Reading a user's text file, and writing a file so that nobody sees half of it."""

import codecs
import io
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import webencodings

from slotwise.common.errors import SlotwiseError, UsageError

UTF_8 = "utf-8"


class BadFile(Exception):
    """A fault in a file's content, to which the reader adds the file's name."""

    def __init__(self, cause: str, remedy: str = "", line: int | None = None) -> None:
        super().__init__(cause)
        self.cause, self.remedy, self.line = cause, remedy, line


class FileError(SlotwiseError):
    """A fault in a user's file. `line` is None where the fault belongs to the file as a whole."""

    path: Path
    line: int | None
    cause: str


def file_error(path: Path, line: int | None, cause: str, remedy: str = "") -> FileError:
    error = FileError(f"{path}{f':{line}' if line else ''}: {cause}.", remedy)
    error.path, error.line, error.cause = path, line, cause
    return error


def check_encoding(name: str) -> None:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise UsageError(
            f"--encoding {name!r} is not a text encoding.", "Give a name such as utf-8, cp1252 or utf-16-le."
        ) from None


def decode(data: bytes, encoding: str | None) -> str:
    """The text, in the encoding that its byte order mark names, or else in `encoding`. Raises BadFile.

    None stands for UTF-8 in a kind of file for which the user can name no other encoding.
    """
    name, remedy = encoding or UTF_8, "Save it as UTF-8."
    if encoding:
        check_encoding(encoding)
        remedy = (
            "Name its encoding, as in --encoding cp1252 or a task's `encoding: cp1252`, or save it as UTF-8."
        )
    try:
        text: str = webencodings.decode(data, webencodings.Encoding(name, codecs.lookup(name)), "strict")[0]
    except UnicodeDecodeError as error:
        # Python calls every code page "charmap".
        used = name if error.encoding == "charmap" else error.encoding
        before = error.object[: error.start].decode(used, "replace")
        raise BadFile(f"the text is not {used.upper()}", remedy, _last_line(before)) from None
    if (zero := text.find("\0")) >= 0:
        cause = f"the text is not {name.upper()}, or is damaged: it holds a zero byte"
        raise BadFile(cause, remedy.replace("cp1252", "utf-16-le"), _last_line(text[:zero]))
    return text


def _last_line(text: str) -> int:
    return text.count("\n") + text.count("\r") - text.count("\r\n") + 1


@contextmanager
def reading(path: Path, most_bytes: int) -> Iterator[bytes]:
    """Yield the file's bytes. Raises FileError, also in place of a BadFile from the block."""
    try:
        with path.open("rb") as file:
            data = file.read(most_bytes + 1)
    except OSError as error:
        remedy = "Check the path. A deployment needs an absolute one, on the worker."
        raise file_error(path, None, str(error.strerror), remedy) from None
    if len(data) > most_bytes:
        raise file_error(path, None, f"the file is larger than the limit of {most_bytes / 2**20:g} MiB")
    try:
        yield data
    except BadFile as fault:
        raise file_error(path, fault.line, fault.cause, fault.remedy) from None


def read_text(path: Path, most_bytes: int, encoding: str | None = None, newline: str | None = None) -> str:
    """The file as `decode` reads it, with its line ends as `open` treats them. Raises FileError."""
    with reading(path, most_bytes) as data:
        return io.StringIO(decode(data, encoding), newline).read()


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
