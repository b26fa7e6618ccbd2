"""Parquet tables."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from slotwise.stocks.prices.cells import DataRows, Row
from slotwise.stocks.prices.containers import check_size, damaged

_TWO_LEVELS = re.compile(r"\('(.*)', '(.*)'\)")
_BYTES_PER_CELL = 8


@dataclass(frozen=True)
class Parquet:
    table: pa.Table
    separator: str = ""
    title: str = "row"

    def rows(self) -> Iterator[Row]:
        """The header is row 0. pandas stores a header of two levels, such as yfinance's, as pairs."""
        names = self.table.column_names
        if any(pairs := [_TWO_LEVELS.fullmatch(name) for name in names]):
            yield 0, [pair[1] if pair else name for pair, name in zip(pairs, names, strict=True)]
            yield 0, [pair[2] if pair else "" for pair in pairs]
        else:
            yield 0, names
        for start in range(0, len(self.table), 4096):
            columns = [_text(column).to_pylist() for column in self.table.slice(start, 4096).columns]
            for number, cells in enumerate(zip(*columns, strict=True), start + 1):
                yield number, [cell or "" for cell in cells]

    def read_columns(self, after: int, width: int, positions: Sequence[int]) -> DataRows | None:
        if after or not len(self.table):
            return None
        return DataRows(
            {position: _text(self.table[position]) for position in positions}, range(1, len(self.table) + 1)
        )


def read_parquet(data: bytes) -> Parquet:
    try:
        file = parquet.ParquetFile(pa.BufferReader(data))
        about = file.metadata
        check_size(sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups)))
        check_size(about.num_rows * about.num_columns * _BYTES_PER_CELL)
        # A value that repeats is stored once, so the size of text is checked before it is expanded into each row.
        texts = [column.path for column in file.schema if column.physical_type == "BYTE_ARRAY"]
        table = parquet.ParquetFile(pa.BufferReader(data), read_dictionary=texts).read()
        table.validate(full=True)
        check_size(sum(_text_bytes(chunk) for column in table.columns for chunk in column.chunks))
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        raise damaged("Parquet", error) from None
    # pandas stores its index last, and a header of two levels has it first.
    names = ["" if name == "__index_level_0__" else name for name in table.column_names]
    order = sorted(range(len(names)), key=lambda position: bool(_TWO_LEVELS.fullmatch(names[position])))
    return Parquet(table.rename_columns(names).select(order))


def _text_bytes(chunk: pa.Array) -> int:
    if not pa.types.is_dictionary(chunk.type) or pa.types.is_primitive(chunk.type.value_type):
        return 0
    return pc.sum(pc.binary_length(chunk.dictionary).take(chunk.indices)).as_py() or 0


def _text(column: pa.ChunkedArray) -> pa.Array:
    kind = column.type
    try:
        if pa.types.is_timestamp(kind):
            column = pc.local_timestamp(column).cast(pa.date32())
        text = column.cast(pa.string()).combine_chunks()
    except pa.ArrowException:
        return pa.repeat(f"<{kind}>", len(column))
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        # With an exponent, the point cannot be taken for a thousands separator.
        return pc.replace_substring_regex(text, r"\.\d+$", r"\0e0")
    return text
