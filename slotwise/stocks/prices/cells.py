"""The common form of every kind of file: rows of text cells, or whole columns of them."""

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


@dataclass(frozen=True)
class Column:
    """The cells of one or more columns, end to end. `lines` has the line of each row."""

    cells: pa.Array
    lines: Sequence[int]

    def line(self, index: int) -> int:
        return self.lines[index % len(self.lines)]

    def quoted(self, index: int) -> str:
        return quote_cell(self.cells[index].as_py() or "")


@dataclass(frozen=True)
class DataRows:
    """The data rows: the columns that were asked for, by position."""

    columns: dict[int, pa.Array]
    lines: Sequence[int]

    def column(self, *positions: int) -> Column:
        arrays = [self.columns[position] for position in positions]
        return Column(arrays[0] if len(arrays) == 1 else pa.concat_arrays(arrays), self.lines)


class Grid(Protocol):
    """A text file, a sheet or a Parquet table."""

    @property
    def separator(self) -> str:
        """The field separator of a text file. It is empty for a sheet or a Parquet table."""

    @property
    def title(self) -> str:
        """The words before a row's number in an error, such as `line` or `sheet 'Prices', row`."""

    def rows(self) -> Iterator[Row]: ...

    def read_columns(self, after: int, width: int, positions: Sequence[int]) -> DataRows | None:
        """Read whole columns below the line `after`, or return None if the rows are irregular.

        This is the fast path. It does not count blank lines, so its line numbers are not fit for errors.
        """


def quote_cell(text: str) -> str:
    return repr(text if len(text) <= 60 else f"{text[:60]}...")


def fold_case(text: str) -> str:
    """Lower case, with no accents."""
    if text.isascii():
        return text.lower()
    letters = unicodedata.normalize("NFKD", text.casefold())
    return "".join(c for c in letters if not unicodedata.combining(c)).translate(_PLAIN_LETTERS)


def first_true(mask: pa.Array) -> int | None:
    """The index of the first true value."""
    return int(pc.indices_nonzero(mask)[0].as_py()) if mask.true_count else None


def scalar(text: str) -> pa.Scalar:
    """The same as `pa.scalar(text)`, without its import of pandas, which takes longer than reading 100 files."""
    data = text.encode(errors="replace")
    buffers = [None, pa.py_buffer(struct.pack("ii", 0, len(data))), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string(), 1, buffers)[0]
