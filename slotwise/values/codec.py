"""Values that pass between tasks: as text, as plain JSON, and as JSON from which their types come back.

A Python task's process loads this file by its path, so it imports only the standard library.
"""

import json
import math
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, is_dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal, InvalidOperation
from pathlib import PurePath
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

_TAG = "$type"
# A decimal that is further from 1 than this many digits keeps its exponent, since writing it out could take hours.
_MOST_ZEROS = 4000


@dataclass(frozen=True)
class Absent:
    """Stands in a mapping for a value that does not exist, and says why."""

    why: str


class Withheld(Absent):
    """Stands for a value that does exist, but that its service has cut or hidden. No default takes its place."""


def is_null(value: object) -> bool:
    """None, or the NaN that stands for it in a column of numbers."""
    if isinstance(value, Decimal):
        return value.is_nan()
    return value is None or (isinstance(value, float) and math.isnan(value))


def as_text(value: object) -> str:
    """Text stays as it is, a date is in ISO 8601, a decimal has all its digits, and the rest is JSON."""
    if isinstance(value, str):
        return value
    if isinstance(value, Decimal):
        return f"{value:f}" if abs(value.adjusted()) <= _MOST_ZEROS else str(value)
    value = plain(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def plain(value: Any) -> Any:
    """The value in JSON's own types. A decimal that no float equals becomes text, so that it loses no digit."""
    match value:
        case None | str() | int() | float():
            return value
        case Decimal() if abs(value.adjusted()) > _MOST_ZEROS:
            return str(value)
        case Decimal() if value.is_finite() and value == value.to_integral_value():
            return int(value)
        case Decimal():
            return float(value) if value.is_finite() and Decimal(str(float(value))) == value else f"{value:f}"
        case date() | time():
            return value.isoformat()
        case bytes():
            return value.hex()
        case Mapping():
            return {as_text(key): plain(each) for key, each in value.items()}
        case list() | tuple():
            return list(map(plain, value))
    return str(value)


def from_json(text: str | bytes) -> Any:
    """Read a program's or a service's JSON. A number with more digits than a float holds becomes a decimal."""

    def number(digits: str) -> float | Decimal:
        return near if Decimal(str(near := float(digits))) == Decimal(digits) else Decimal(digits)

    try:
        return json.loads(text, parse_float=number)
    except InvalidOperation:
        raise ValueError("a number in it is too large") from None


def encode(value: Any) -> str:
    """JSON for `decode`. Raises TypeError for a value that would not come back as it is."""
    return json.dumps(_tagged(value), separators=(",", ":"))


def decode(text: str | bytes) -> Any:
    return json.loads(text, object_hook=lambda got: _READERS[got[_TAG]](*got["of"]) if _TAG in got else got)


def _tagged(value: Any) -> Any:
    if type(value) not in _COMMONEST:
        value = _from_a_library(value)
    match value:
        case None | str() | int():
            return value
        case float():
            return value if math.isfinite(value) else _tag("float", str(value))
        case Mapping() if _TAG not in value and all(isinstance(key, str) for key in value):
            return {key: _tagged(each) for key, each in value.items()}
        case Mapping():
            return _tag("mapping", *([_tagged(key), _tagged(each)] for key, each in value.items()))
        case Decimal():
            return _tag("decimal", str(value))
        case datetime() | timedelta() if getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0):
            # Python's own types end at microseconds.
            return value.isoformat()  # type: ignore[union-attr]
        case datetime():
            return _tag("datetime", value.isoformat(), getattr(value.tzinfo, "key", None))
        case date():
            return _tag("date", value.isoformat())
        case time():
            return _tag("time", value.isoformat())
        case timedelta():
            return _tag("timedelta", value.days, value.seconds, value.microseconds)
        case bytes() | bytearray() | memoryview():
            return _tag("bytes", value.hex())
        case UUID():
            return _tag("uuid", str(value))
        case Absent():
            return _tag("withheld" if isinstance(value, Withheld) else "absent", value.why)
        case PurePath():
            return str(value)
        case set() | frozenset():
            return sorted(map(_tagged, value), key=json.dumps)
    if is_dataclass(value) and not isinstance(value, type):
        return _tagged(asdict(value))
    # Going through a table of an unknown library would give its columns, and not its rows.
    if isinstance(value, Iterable) and not hasattr(value, "columns"):
        return list(map(_tagged, value))
    raise _unfit(value)


def _unfit(value: object) -> TypeError:
    return TypeError(f"a value of the type {type(value).__name__} cannot be stored")


def _from_a_library(value: Any) -> Any:
    """A value of pandas, numpy, Arrow or pydantic in Python's own types, and any other value as it is."""
    for kind in type(value).__mro__:
        library = kind.__module__.partition(".")[0]
        if library in _LIBRARIES:
            # The value is of this library, so the library has been imported.
            return _LIBRARIES[library](value, sys.modules[library])
    return value


def _from_pandas(value: Any, pd: Any) -> Any:
    if value is pd.NaT or value is pd.NA:
        return None
    if isinstance(value, pd.DataFrame):
        return _from_a_frame(value)
    if isinstance(value, pd.Series):
        if value.index.nlevels > 1:
            return _from_a_frame(value.to_frame("value" if value.name is None else value.name))
        if _only_counts_rows(value.index):
            return _column(value)
        if not value.index.is_unique:
            raise TypeError("the labels of the series repeat; make rows of it with reset_index()")
        return dict(zip(_column(value.index), _column(value), strict=True))
    if isinstance(value, pd.MultiIndex):
        return list(value)
    if isinstance(value, pd.Index | pd.api.extensions.ExtensionArray):
        return _column(pd.Series(value))
    if isinstance(value, pd.Period | pd.Interval):
        return str(value)
    if isinstance(value, datetime | timedelta):
        return value
    raise _unfit(value)


def _from_a_frame(frame: Any) -> list[dict[Any, Any]]:
    """The rows. An index that holds data, as after groupby, becomes their first fields."""
    if frame.columns.nlevels > 1:
        raise TypeError(
            "the frame's columns have several levels; give each one name, as agg(total=(...)) does"
        )
    columns = [(name, _column(column)) for name, column in frame.items()]
    labels = []
    for position, name in enumerate(frame.index.names):
        level = frame.index.get_level_values(position)
        if not _only_counts_rows(level):
            unnamed = "index" if frame.index.nlevels == 1 else f"level_{position}"
            labels.append((unnamed if name is None else name, _column(level)))
    # An index may be a copy of a column, as set_index(drop=False) leaves it.
    return _rows([*(each for each in labels if each not in columns), *columns], len(frame))


def _only_counts_rows(index: Any) -> bool:
    """Whether the index is the rows' numbers, which filtering and sorting leave in any order."""
    return index.name is None and (index.dtype.kind in "iu" or index.empty)


def _column(column: Any) -> list[Any]:
    if column.dtype.kind == "f" and (size := getattr(column.dtype, "itemsize", 8)) != 8:
        values = column.to_numpy(f"f{size}", na_value=math.nan)
    else:
        values = column.tolist()
    return [None if is_missing else each for each, is_missing in zip(values, column.isna(), strict=True)]


def _rows(columns: list[tuple[Any, list[Any]]], count: int) -> list[dict[Any, Any]]:
    for name, times in Counter(name for name, _ in columns).items():
        if times > 1:
            raise TypeError(f"the table has {times} columns named {name!r}; rename or drop all but one")
    return [{name: values[row] for name, values in columns} for row in range(count)]


def _from_numpy(value: Any, np: Any) -> Any:
    if value is np.ma.masked:
        return None
    if isinstance(value, np.ndarray) and not isinstance(value, np.ma.mvoid):
        if not value.ndim:
            return _from_a_library(value[()])
        return list(np.asarray(value) if isinstance(value, np.matrix) else value)
    if not isinstance(value, np.generic | np.ma.mvoid):
        raise _unfit(value)
    if value.dtype.names:
        return {name: value[name] for name in value.dtype.names}
    if isinstance(value, np.datetime64 | np.timedelta64):
        return _from_a_numpy_time(value, np)
    if isinstance(value, np.floating):
        # The digits that it shows are what was meant: a float32's 0.1 is 0.10000000149 as a Python float.
        return None if np.isnan(value) else float(str(value))
    if isinstance(value, np.complexfloating):
        raise _unfit(value)
    return value.item()


def _from_a_numpy_time(value: Any, np: Any) -> Any:
    """numpy itself gives a bare count for a time that Python's types cannot hold, such as one in nanoseconds."""
    if np.datetime_data(value.dtype)[0] in ("ns", "ps", "fs", "as") and not np.isnat(value):
        if (shorter := value.astype(f"{value.dtype.kind}8[us]")) != value:
            return str(value)
        value = shorter
    if isinstance(found := value.item(), int):
        raise TypeError(f"Python has no date or length of time for {value}")
    return found


def _from_arrow(value: Any, pa: Any) -> Any:
    if isinstance(value, pa.RecordBatchReader):
        value = value.read_all()
    if isinstance(value, pa.Table | pa.RecordBatch):
        columns = [_from_arrow(column, pa) for column in value.columns]
        return _rows(list(zip(value.schema.names, columns, strict=True)), value.num_rows)
    if isinstance(value, pa.Array | pa.ChunkedArray):
        if value.type == pa.float32():
            value = value.cast(pa.string()).cast(pa.float64())
        try:
            return value.to_pylist(maps_as_pydicts="strict")
        except (KeyError, OverflowError) as error:
            raise TypeError(f"a value of the type {value.type} cannot be stored: {error}") from None
    if isinstance(value, pa.Scalar):
        return _from_arrow(pa.repeat(value, 1), pa)[0]
    raise _unfit(value)


_COMMONEST = frozenset([type(None), str, int, bool, float, dict, list, Decimal, date, datetime])
_LIBRARIES: dict[str, Callable[[Any, Any], Any]] = {
    "pandas": _from_pandas,
    "numpy": _from_numpy,
    "pyarrow": _from_arrow,
    "pydantic": lambda value, module: value.model_dump() if isinstance(value, module.BaseModel) else value,
}


def _tag(name: str, *parts: object) -> dict[str, object]:
    return {_TAG: name, "of": parts}


def _datetime(text: str, zone: str | None) -> datetime:
    moment = datetime.fromisoformat(text)
    return moment.astimezone(ZoneInfo(zone)) if zone else moment


_READERS: dict[str, Callable[..., Any]] = {
    "float": float,
    "mapping": lambda *pairs: {tuple(key) if isinstance(key, list) else key: each for key, each in pairs},
    "decimal": Decimal,
    "datetime": _datetime,
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "timedelta": timedelta,
    "bytes": bytes.fromhex,
    "uuid": UUID,
    "absent": Absent,
    "withheld": Withheld,
}
