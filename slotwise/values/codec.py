"""Values that pass between tasks: as text, as plain JSON, and as JSON from which their types come back.

A Python task's process loads this file by its path, so it imports only the standard library.
"""

import json
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, is_dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import PurePath
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

_TAG = "$type"


@dataclass(frozen=True)
class Absent:
    """Stands in a mapping for a value that does not exist, and says why."""

    why: str


def as_text(value: object) -> str:
    """Text stays as it is, a date is in ISO 8601, a decimal has all its digits, and the rest is JSON."""
    if isinstance(value, str):
        return value
    if isinstance(value, Decimal):
        return f"{value:f}"
    value = plain(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def plain(value: Any) -> Any:
    """The value in JSON's own types. A decimal that no float equals becomes text, so that it loses no digit."""
    match value:
        case None | str() | int() | float():
            return value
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

    return json.loads(text, parse_float=number)


def encode(value: Any) -> str:
    """JSON for `decode`. Raises TypeError for a value that would not come back as it is."""
    return json.dumps(_tagged(value), separators=(",", ":"))


def decode(text: str | bytes) -> Any:
    return json.loads(text, object_hook=lambda got: _READERS[got[_TAG]](*got["of"]) if _TAG in got else got)


def _tagged(value: Any) -> Any:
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
        case bytes():
            return _tag("bytes", value.hex())
        case UUID():
            return _tag("uuid", str(value))
        case Absent():
            return _tag("absent", value.why)
        case PurePath():
            return str(value)
        case set() | frozenset():
            return sorted(map(_tagged, value), key=json.dumps)
    if is_dataclass(value) and not isinstance(value, type):
        return _tagged(asdict(value))
    if hasattr(value, "to_dict") and hasattr(value, "columns"):
        return _tagged(value.to_dict("records"))
    if hasattr(value, "tolist"):
        return _tagged(value.tolist())
    if isinstance(value, Iterable):
        return list(map(_tagged, value))
    raise TypeError(f"a value of the type {type(value).__name__} cannot be stored")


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
}
