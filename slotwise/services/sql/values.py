"""A result's chunks as rows to print, or as Arrow batches of one schema for Parquet."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from decimal import Decimal
from typing import Any

import pyarrow as pa

from slotwise.common.errors import SlotwiseError
from slotwise.common.output import Format, json_text
from slotwise.services.sql.arrow_columns import leaf_types, python_values, with_shortest_floats
from slotwise.services.sql.spool import CHUNK_ROWS, Chunk

Row = tuple[Any, ...]
_DAY = 86_400 * 10**9
_UNFIT = (pa.ArrowException, KeyError, OverflowError, TypeError, ValueError)


def rows(chunks: Iterable[Chunk], format: Format | None = None) -> Iterator[Row]:
    """Python's values; with `format`, those that it cannot show become text."""
    for chunk in chunks:
        for start in range(0, len(chunk), CHUNK_ROWS):
            columns = _columns(chunk[start : start + CHUNK_ROWS], for_display=bool(format))
            yield from zip(*(_showable(each, format) if format else each for each in columns), strict=True)


def portable_rows(chunks: Iterable[Chunk]) -> Iterator[Row]:
    """Python's values, in the standard library's types. An interval with months has none, so it is text."""

    def portable(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: portable(each) for key, each in value.items()}
        if isinstance(value, tuple) and hasattr(value, "months"):
            return _spelled(value)
        return list(map(portable, value)) if isinstance(value, list | tuple) else value

    for chunk in chunks:
        yield from zip(*(map(portable, each) for each in _columns(chunk, for_display=True)), strict=True)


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
        types = (
            map(_type, _columns(chunk)) if isinstance(chunk, list) else map(_for_parquet, chunk.schema.types)
        )
        for kinds, kind in zip(seen, types, strict=False):
            kinds.add(kind)
    return pa.schema(zip(distinct(names), map(_widest, seen), strict=True))


def arrow_batch(chunk: Chunk, schema: pa.Schema) -> pa.RecordBatch:
    if isinstance(chunk, list):
        arrays = [
            _as_text(column) if kind == pa.string() else pa.array(column, kind)
            for column, kind in zip(_columns(chunk), schema.types, strict=True)
        ]
    else:
        arrays = [
            column.cast(kind) if _for_parquet(column.type) == column.type else _as_text(_values(name, column))
            for name, column, kind in zip(schema.names, chunk.columns, schema.types, strict=True)
        ]
        for array in arrays:
            # This refuses a number that has more digits than its type allows.
            array.validate(full=True)
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def _as_text(column: Sequence[Any]) -> pa.Array:
    return pa.array([None if value is None else str(_text(value)) for value in column], pa.string())


def _columns(chunk: Chunk, for_display: bool = False) -> list[Sequence[Any]]:
    if isinstance(chunk, list):
        return list(zip(*chunk, strict=True))
    return [
        _values(name, with_shortest_floats(column) if for_display else column)
        for name, column in zip(chunk.schema.names, chunk.columns, strict=True)
    ]


def _values(name: str, column: pa.Array) -> Sequence[Any]:
    try:
        return python_values(column)
    except _UNFIT as error:
        raise SlotwiseError(
            f"The column {name} holds a value that cannot be shown: {error}.",
            "Cast it to text in the query.",
        ) from None


def _showable(column: Sequence[Any], format: Format) -> Sequence[Any]:
    odd: tuple[type, ...] = (bytes, timedelta, tuple, dict, list)
    if format != "json":
        odd += (bool, Decimal)
    if not any(issubclass(kind, odd) for kind in set(map(type, column))):
        return column
    spell = _spelled if format == "json" else _text
    return [spell(value) if isinstance(value, odd) else value for value in column]


def _text(value: Any) -> Any:
    value = _spelled(value)
    if isinstance(value, dict | list | bool):
        return json_text(value, ensure_ascii=False)
    # str() spells a zero of ten places 0E-10.
    return f"{value:f}" if isinstance(value, Decimal) and "E" in str(value) else value


def _spelled(value: Any) -> Any:
    """The value with binary data and intervals as text, at any depth."""
    match value:
        case bytes():
            return value.hex()
        case timedelta():
            nanoseconds = value // timedelta(microseconds=1) * 1000 + getattr(value, "nanoseconds", 0)
            days = abs(nanoseconds) // _DAY * (-1 if nanoseconds < 0 else 1)
            return _interval(0, days, nanoseconds - days * _DAY)
        case tuple() if hasattr(value, "months"):
            return _interval(*value)
        case list() | tuple():
            return list(map(_spelled, value))
        case dict():
            return {_spelled(key): _spelled(each) for key, each in value.items()}
    return value


def _interval(months: int, days: int = 0, nanoseconds: int = 0) -> str:
    return f"P{months}M{days}DT{Decimal(nanoseconds).scaleb(-9).normalize():f}S"


def _for_parquet(kind: pa.DataType) -> pa.DataType:
    """Parquet has no type for an interval with months."""
    return pa.string() if any(map(pa.types.is_interval, leaf_types(kind))) else kind


def _holds_objects(values: Sequence[Any]) -> bool:
    return any(isinstance(v, dict | tuple) or (isinstance(v, list) and _holds_objects(v)) for v in values)


def _type(column: Sequence[Any]) -> pa.DataType:
    # A JSON column has no one shape. Among bytes, Arrow would take text for bytes.
    if _holds_objects(column) or {str, bytes} <= set(map(type, column)):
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
