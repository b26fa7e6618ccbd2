"""Moving and rounding dates and times. Days follow the wall clock across a change of clocks, and hours do not.

Nothing here reads the machine's own time zone.
"""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from dateutil.relativedelta import relativedelta

UNITS = {
    "y": "years",
    "mo": "months",
    "w": "weeks",
    "d": "days",
    "h": "hours",
    "m": "minutes",
    "s": "seconds",
}
_PART = r"(\d{1,9}) ?(mo|[ywdhms])"
_CLOCK_UNITS = ("hours", "minutes", "seconds")
_NEEDS_A_TIME = "a date cannot be shifted by hours, minutes or seconds; use a time, such as run.time"
_START_OF_1970 = datetime(1970, 1, 1, tzinfo=UTC)
# The codes of strftime that mean the same on every machine.
_CODE = re.compile(r"%(-[dHIjmMS]|[aAbBcCdDefFgGhHIjklmMnpRsStTuUVwWxXyYzZ%])|%.?.?", re.S)


def offset(text: str) -> dict[str, int]:
    """The units of text such as `-1d` or `2h30m`."""
    if not re.fullmatch(rf"[-+]?({_PART} ?)+", text):
        raise ValueError(f"{text[:80]!r} is not an offset such as -1d, 2h30m or -3mo")
    sign = -1 if text.startswith("-") else 1
    units: dict[str, int] = {}
    for number, unit in re.findall(_PART, text):
        units[UNITS[unit]] = units.get(UNITS[unit], 0) + sign * int(number)
    return units


def as_moment(value: Any) -> Any:
    """A date or a datetime, which may be given as text in ISO 8601."""
    if isinstance(value, str):
        try:
            return date.fromisoformat(value) if len(value) <= 10 else datetime.fromisoformat(value)
        except ValueError:
            raise ValueError(f"the text {value[:80]!r} is not a date such as 2026-01-31") from None
    if not isinstance(value, date):
        raise ValueError(f"{value!r:.80} is not a date")
    return value


def shift(value: Any, by: str = "", /, **units: int) -> Any:
    moment, units = as_moment(value), {**(offset(by) if by else {}), **units}
    for name in units.keys() - UNITS.values():
        raise ValueError(f"shift takes {', '.join(UNITS.values())}, not {name}")
    exact = timedelta(**{name: units.pop(name) for name in _CLOCK_UNITS if name in units})
    if any(units.values()):
        moment += relativedelta(**units)  # type: ignore[arg-type]
    if exact and not isinstance(moment, datetime):
        raise ValueError(_NEEDS_A_TIME)
    return later(moment, exact)


def later(moment: date, by: timedelta) -> date:
    """The moment when that much real time has passed."""
    if isinstance(moment, datetime):
        return (moment.astimezone(UTC) + by).astimezone(moment.tzinfo) if moment.tzinfo else moment + by
    if by % timedelta(days=1):
        raise ValueError(_NEEDS_A_TIME)
    return moment + by


def start_of(value: Any, unit: str) -> Any:
    """The first day of the year, quarter, month or week (a Monday), or the start of the day or the hour."""
    moment = as_moment(value)
    if unit == "hour" and isinstance(moment, datetime):
        return moment.replace(minute=0, second=0, microsecond=0)
    day = to_date(moment)
    days = {
        "year": day.replace(month=1, day=1),
        "quarter": day.replace(month=day.month - (day.month - 1) % 3, day=1),
        "month": day.replace(day=1),
        "week": day - timedelta(days=day.weekday()),
        "day": day,
    }
    if unit not in days:
        raise ValueError(f"start_of takes {', '.join(days)} or, for a time, hour; not {unit!r}")
    return shift(datetime.combine(days[unit], time(), moment.tzinfo)) if moment != day else days[unit]


def to_date(value: Any) -> date:
    moment = as_moment(value)
    return moment.date() if isinstance(moment, datetime) else moment


def in_zone(value: Any, zone: str) -> datetime:
    moment = as_moment(value)
    if not (isinstance(moment, datetime) and moment.tzinfo):
        raise ValueError(f"{moment} has no time zone to convert from")
    return moment.astimezone(_zone(zone))


def epoch(value: Any, zone: str = "") -> int:
    """The whole seconds since 1970 began in UTC. `zone` is that of a date, or of a time that has none."""
    moment = as_moment(value)
    named = _zone(zone) if zone else None
    instant = moment if isinstance(moment, datetime) else datetime.combine(moment, time())
    if not (own := instant.tzinfo or named):
        raise ValueError(f"{moment} has no time zone, so name the one that it is in, as in epoch('UTC')")
    return (instant.replace(tzinfo=own) - _START_OF_1970) // timedelta(seconds=1)


def written(value: Any, pattern: str) -> str:
    """The date or time in a pattern of strftime."""
    moment = as_moment(value)

    def code(found: re.Match[str]) -> str:
        if not found[1]:
            raise ValueError(f"{found[0]!r} is not a code for a part of a date, such as %Y, %m or %d")
        if found[1] in "zZ" and not getattr(moment, "tzinfo", None):
            raise ValueError(f"{moment} has no time zone to write for {found[0]}")
        # The C library counts %s in the machine's zone, and some write the year 1 with one digit.
        if found[1] == "s":
            return str(epoch(moment))
        if found[1] in "YF":
            return f"{moment.year:04}" if found[1] == "Y" else to_date(moment).isoformat()
        return str(moment.strftime(found[0]))

    return _CODE.sub(code, pattern)


def _zone(name: str) -> ZoneInfo:
    # Some systems list their own zone among the others, as `localtime`.
    if name.rpartition("/")[2].lower() != "localtime":
        with suppress(ZoneInfoNotFoundError, ValueError, OSError):
            return ZoneInfo(name)
    raise ValueError(f"{name[:80]!r} is not a time zone such as UTC or Europe/Paris")
