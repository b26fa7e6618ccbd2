"""Looking inside Arrow columns, for the values that a conversion to Python would change."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

# DuckDB stores an infinite timestamp as this number, or as its negative. In nanoseconds it looks like a real date.
_INFINITY = 2**63 - 1


def leaf_types(kind: pa.DataType) -> Iterator[pa.DataType]:
    if not kind.num_fields:
        yield kind
    for place in range(kind.num_fields):
        yield from leaf_types(kind.field(place).type)


def check_range(column: pa.Array) -> None:
    """Raise ValueError for the time 24:00, which Python takes for midnight, and for an infinite timestamp."""
    kind = column.type
    if pa.types.is_time(kind):
        column.validate(full=True)
    elif pa.types.is_timestamp(kind) and pc.max(pc.abs(column.view(pa.int64()))).as_py() == _INFINITY:
        raise ValueError("a timestamp is infinite")
    elif pa.types.is_map(kind):
        check_range(column.values)
    elif pa.types.is_struct(kind):
        for field in column.flatten():
            check_range(field)
    elif kind.num_fields == 1:
        check_range(column.flatten())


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
