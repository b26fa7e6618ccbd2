"""Looking inside Arrow columns, for the values that a conversion to Python would change."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def leaf_types(kind: pa.DataType) -> Iterator[pa.DataType]:
    if not kind.num_fields:
        yield kind
    for place in range(kind.num_fields):
        yield from leaf_types(kind.field(place).type)


def python_values(column: pa.Array) -> list[Any]:
    """A date or time that Python cannot hold, such as an infinite one or 24:00, becomes text."""
    try:
        if not _has_false_twin(column):
            return list(column.to_pylist(maps_as_pydicts="strict"))
    except (OverflowError, ValueError):
        pass
    return list(map(_value, column))


def _has_false_twin(column: pa.Array) -> bool:
    """Python takes 24:00 for midnight, and an infinite timestamp in nanoseconds for a day in 2262."""
    kind = column.type
    if pa.types.is_time64(kind) or pa.types.is_timestamp(kind):
        return bool((pc.max(pc.abs(column.view(pa.int64()))).as_py() or 0) >= _end(kind))
    if pa.types.is_map(kind):
        return _has_false_twin(column.values)
    if pa.types.is_struct(kind):
        return any(map(_has_false_twin, column.flatten()))
    return kind.num_fields == 1 and _has_false_twin(column.flatten())


def _end(kind: pa.DataType) -> int:
    """The number that stands for 24:00 in a time, and with which DuckDB stores infinity in a date or timestamp."""
    if pa.types.is_time64(kind):
        return 86_400 * (10**6 if kind.unit == "us" else 10**9)
    return (1 << (int(kind.bit_width) - 1)) - 1


def _value(scalar: pa.Scalar) -> Any:
    kind = scalar.type
    if not scalar.is_valid:
        return None
    if pa.types.is_map(kind):
        return {_value(pair[0]): _value(pair[1]) for pair in scalar.values}
    if pa.types.is_struct(kind):
        return {name: _value(field) for name, field in scalar.items()}
    if kind.num_fields == 1:
        return list(map(_value, scalar.values))
    if pa.types.is_time64(kind) and scalar.value == _end(kind):
        return "24:00:00"
    if pa.types.is_date32(kind) or pa.types.is_timestamp(kind):
        return _moment(scalar)
    return scalar.as_py()


def _moment(scalar: pa.Scalar) -> Any:
    if abs(scalar.value) == _end(scalar.type):
        return "infinity" if scalar.value > 0 else "-infinity"
    try:
        return scalar.as_py()
    except (OverflowError, ValueError):
        # ISO 8601 has a year 0, and negative years before it.
        text = str(np.datetime64(scalar.value, getattr(scalar.type, "unit", "D"))).replace("T", " ")
        return f"{text}+00:00" if getattr(scalar.type, "tz", None) else text


def with_shortest_floats(column: pa.Array) -> pa.Array:
    """Python has no 32-bit float, and would show the one that was written as 0.1 as 0.10000000149011612."""
    if pa.float32() not in leaf_types(column.type):
        return column
    return column.cast(_floats_as(pa.string(), column.type)).cast(_floats_as(pa.float64(), column.type))


def _floats_as(new: pa.DataType, kind: pa.DataType) -> pa.DataType:
    if pa.types.is_map(kind):
        return pa.map_(_floats_as(new, kind.key_type), _floats_as(new, kind.item_type))
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_floats_as(new, field.type)) for field in kind])
    if kind.num_fields == 1:
        return pa.large_list(_floats_as(new, kind.value_type))
    return new if kind == pa.float32() else kind
