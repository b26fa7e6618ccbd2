"""A result's chunks as rows to print, or as Arrow batches of one schema for Parquet."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import timedelta
from decimal import Decimal
from typing import Any

import pyarrow as pa

from slotwise.common.errors import SlotwiseError
from slotwise.common.output import Format
from slotwise.services.sql.spool import CHUNK_ROWS, Chunk

Row = tuple[Any, ...]
_UNFIT = (pa.ArrowException, KeyError, OverflowError, TypeError, ValueError)


def rows(chunks: Iterable[Chunk], format: Format | None = None) -> Iterator[Row]:
    """Python's values; with `format`, those that it cannot show become text."""
    for chunk in chunks:
        for start in range(0, len(chunk), CHUNK_ROWS):
            columns = _columns(chunk[start : start + CHUNK_ROWS])
            yield from zip(*(_showable(each, format) if format else each for each in columns), strict=True)


def distinct(names: Sequence[str]) -> list[str]:
    """A second `id` becomes `id_1`: a reader of JSON or Parquet would keep only one of the two."""
    taken, met, result = set(names), Counter[str](), []
    for name in names:
        new = name
        while met[name] and new in taken:
            new, met[name] = f"{name}_{met[name]}", met[name] + 1
        met[name] = met[name] or 1
        taken.add(new)
        result.append(new)
    return result


def arrow_schema(names: Sequence[str], chunks: Iterable[Chunk]) -> pa.Schema:
    """Types that hold every chunk. Drivers that give Python's values name no types, so the values tell."""
    seen: list[set[pa.DataType]] = [set() for _ in names]
    for chunk in chunks:
        types = map(_type, _columns(chunk)) if isinstance(chunk, list) else chunk.schema.types
        for kinds, kind in zip(seen, types, strict=False):
            kinds.add(kind)
    return pa.schema(zip(distinct(names), map(_widest, seen), strict=True))


def arrow_batch(chunk: Chunk, schema: pa.Schema) -> pa.RecordBatch:
    if not isinstance(chunk, list):
        arrays = [column.cast(kind) for column, kind in zip(chunk.columns, schema.types, strict=True)]
    else:
        arrays = [
            pa.array(
                [None if v is None else str(_text(v)) for v in column] if kind == pa.string() else column,
                kind,
            )
            for column, kind in zip(_columns(chunk), schema.types, strict=True)
        ]
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def _columns(chunk: Chunk) -> list[Sequence[Any]]:
    if isinstance(chunk, list):
        return list(zip(*chunk, strict=True))
    columns = []
    for name, column in zip(chunk.schema.names, chunk.columns, strict=True):
        try:
            columns.append(column.to_pylist(maps_as_pydicts="strict"))
        except _UNFIT as error:
            raise SlotwiseError(
                f"The column {name} holds a value that cannot be shown, such as an infinite date: {error}.",
                "Cast it to text in the query.",
            ) from None
    return columns


def _showable(column: Sequence[Any], format: Format) -> Sequence[Any]:
    odd: tuple[type, ...] = (bytes, timedelta, pa.MonthDayNano)
    if format != "json":
        odd += (dict, list, bool, Decimal)
    if not any(issubclass(kind, odd) for kind in set(map(type, column))):
        return column
    return [_text(value) if isinstance(value, odd) else value for value in column]


def _text(value: Any) -> Any:
    spell = next((spell for kind, spell in _SPELLINGS.items() if isinstance(value, kind)), None)
    return spell(value) if spell else value


def _interval(months: int, days: int, nanoseconds: int) -> str:
    return f"P{months}M{days}DT{Decimal(nanoseconds).scaleb(-9).normalize():f}S"


_SPELLINGS: dict[Any, Callable[[Any], Any]] = {
    bytes: bytes.hex,
    pa.MonthDayNano: lambda value: _interval(*value),
    timedelta: lambda value: _interval(0, value.days, value.seconds * 10**9 + value.microseconds * 1000),
    dict | list | bool: lambda value: json.dumps(value, default=str, ensure_ascii=False),
    # str() spells a zero of ten places 0E-10.
    Decimal: lambda value: f"{value:f}" if "E" in str(value) else value,
}


def _holds_objects(values: Sequence[Any]) -> bool:
    return any(isinstance(v, dict) or (isinstance(v, list) and _holds_objects(v)) for v in values)


def _type(column: Sequence[Any]) -> pa.DataType:
    # A JSON column has no one shape.
    if _holds_objects(column):
        return pa.string()
    try:
        kind = pa.array(column).type
    except _UNFIT:
        return pa.string()
    if pa.types.is_timestamp(kind) and kind.tz:
        return pa.timestamp(kind.unit, "UTC")
    # Parquet's time has no zone.
    zoned = pa.types.is_time(kind) and any(value and value.tzinfo for value in column)
    return pa.string() if zoned else kind


def _widest(kinds: set[pa.DataType]) -> pa.DataType:
    try:
        schemas = [pa.schema([("", kind)]) for kind in kinds or [pa.null()]]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except _UNFIT:
        return pa.string()
