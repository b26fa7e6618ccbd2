"""Reading the PostgreSQL types that psycopg would change without a word. What Python cannot hold stays text."""

import json
import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

Reader = Callable[[str], Any]

_INTERVAL = re.compile(
    r"(?:([-+]?\d+) years? ?)?(?:([-+]?\d+) mons? ?)?(?:([-+]?\d+) days? ?)?(?:([-+]?)(\d+):(\d\d):([\d.]+))?"
)
_DAY_MICROSECONDS = 86_400 * 10**6


class Interval(NamedTuple):
    """It has the fields of Arrow's MonthDayNano, which cannot be kept on disk."""

    months: int
    days: int
    nanoseconds: int


def read_exactly(driver: str, connection: Any) -> None:
    """Replace the readers of one connection of psycopg2 or psycopg."""
    for (oid, array_oid), read in _READERS.items():
        if driver == "psycopg2":
            from psycopg2.extensions import new_array_type, new_type, register_type

            caster = new_type((oid,), "SLOTWISE", _for_psycopg2(read))
            register_type(caster, connection)
            register_type(new_array_type((array_oid,), "SLOTWISE[]", caster), connection)
        else:
            connection.adapters.register_loader(oid, _for_psycopg(read))


def _for_psycopg2(read: Reader) -> Callable[[Any, object], Any]:
    return lambda text, _: None if text is None else read(text)


def _for_psycopg(read: Reader) -> type:
    from psycopg.adapt import Loader

    class TextLoader(Loader):
        def load(self, data: Any) -> Any:
            return read(str(data, self.connection.info.encoding if self.connection else "utf-8"))

    return TextLoader


def _or_text(parse: Reader) -> Reader:
    def read(text: str) -> Any:
        try:
            return text if text.startswith("24:") else parse(text)
        except (ValueError, RecursionError):
            return text

    return read


def _interval(text: str) -> Any:
    """A timedelta has no months, and does not keep the hours apart from the days."""
    if not (parts := _INTERVAL.fullmatch(text)):
        return text
    years, months, days, sign, hours, minutes, seconds = (part or "0" for part in parts.groups())
    clock = int(((int(hours) * 60 + int(minutes)) * 60 + Decimal(seconds)) * 10**6) * (
        -1 if sign == "-" else 1
    )
    all_months, whole_days = 12 * int(years) + int(months), int(days)
    if all_months or abs(clock) >= _DAY_MICROSECONDS or whole_days * clock < 0 or abs(whole_days) > 100_000:
        return Interval(all_months, whole_days, clock * 1000)
    return timedelta(days=whole_days, microseconds=clock)


def _json(text: str) -> Any:
    def number(digits: str) -> float | Decimal:
        return float(digits) if repr(float(digits)) == digits else Decimal(digits)

    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(fields := dict(pairs)) < len(pairs):
            raise ValueError("A key is there twice.")
        return fields

    return json.loads(text, parse_float=number, object_pairs_hook=mapping)


# By the ids of a type and of its array, which PostgreSQL's catalog fixes.
_READERS: dict[tuple[int, int], Reader] = {
    (1082, 1182): _or_text(date.fromisoformat),
    (1083, 1183): _or_text(time.fromisoformat),
    (1266, 1270): _or_text(time.fromisoformat),
    (1114, 1115): _or_text(datetime.fromisoformat),
    (1184, 1185): _or_text(datetime.fromisoformat),
    (1186, 1187): _interval,
    (114, 199): _or_text(_json),
    (3802, 3807): _or_text(_json),
    # The ranges and the multiranges, whose objects print an open end as None.
    **{(oid, oid + 1): str for oid in (3904, 3906, 3908, 3910, 3912, 3926)},
    **dict.fromkeys(
        [(4451, 6150), (4532, 6151), (4533, 6152), (4534, 6153), (4535, 6155), (4536, 6157)], str
    ),
}
