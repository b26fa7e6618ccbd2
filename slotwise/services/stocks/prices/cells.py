"""What every kind of file is reduced to: rows, or whole columns, of text."""

import struct
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa
import pyarrow.compute as pc

Row = tuple[int, list[str]]
"""A row's line, counted from 1, and its cells."""

_PLAIN_LETTERS = str.maketrans("łøıđ", "loid")


class Refusal(Exception):
    """A fault in the file, to which the reader adds the file's name."""

    def __init__(self, cause: str, remedy: str = "", line: int | None = None) -> None:
        super().__init__(cause)
        self.cause, self.remedy, self.line = cause, remedy, line


@dataclass(frozen=True)
class Column:
    """The cells of one or more columns, end to end. `lines` has the line of each row."""

    cells: pa.Array
    lines: Sequence[int]

    def line(self, index: int) -> int:
        return self.lines[index % len(self.lines)]

    def shown(self, index: int) -> str:
        return shown(self.cells[index].as_py() or "")


@dataclass(frozen=True)
class Body:
    """The data rows: the columns that were asked for, by place."""

    columns: dict[int, pa.Array]
    lines: Sequence[int]

    def column(self, *places: int) -> Column:
        arrays = [self.columns[place] for place in places]
        return Column(arrays[0] if len(arrays) == 1 else pa.concat_arrays(arrays), self.lines)


class Grid(Protocol):
    """A text file, a sheet or a Parquet table."""

    @property
    def separator(self) -> str:
        """Empty where cells have fixed places, so that none can slip into its neighbour's."""

    @property
    def title(self) -> str:
        """What an error says between the file's name and a row's number."""

    def rows(self) -> Iterator[Row]: ...

    def rectangle(self, after: int, width: int, places: Sequence[int]) -> Body | None:
        """The columns below a line, if they can be had without looking at each row. Lines may be off."""


def shown(text: str) -> str:
    return repr(text if len(text) <= 60 else f"{text[:60]}...")


def folded(text: str) -> str:
    """Lower case, with no accents."""
    if text.isascii():
        return text.lower()
    letters = unicodedata.normalize("NFKD", text.casefold())
    return "".join(c for c in letters if not unicodedata.combining(c)).translate(_PLAIN_LETTERS)


def first(mask: pa.Array) -> int | None:
    """The index of the first true value."""
    return int(pc.indices_nonzero(mask)[0].as_py()) if mask.true_count else None


def scalar(text: str) -> pa.Scalar:
    """`pa.scalar(text)`, which would import pandas and so take longer than reading hundreds of files."""
    data = text.encode(errors="replace")
    buffers = [None, pa.py_buffer(struct.pack("ii", 0, len(data))), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string(), 1, buffers)[0]
