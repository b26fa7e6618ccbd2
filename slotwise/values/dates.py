"""Moving and rounding dates and times. Days follow the wall clock across a change of clocks, and hours do not."""

import re
from datetime import UTC, date, datetime, time, timedelta
from typing import Any
from zoneinfo import ZoneInfo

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


def offset(text: str) -> dict[str, int]:
    """The units of text such as `-1d` or `2h30m`."""
    if not re.fullmatch(rf"[-+]?({_PART} ?)+", text):
        raise ValueError(f"{text[:80]!r} is not an offset such as -1d, 2h30m or -3mo")
    sign = -1 if text.startswith("-") else 1
    return {UNITS[unit]: sign * int(number) for number, unit in re.findall(_PART, text)}


def as_moment(value: Any) -> Any:
    """A date or a datetime, which may be given as text in ISO 8601."""
    if isinstance(value, str):
        return date.fromisoformat(value) if len(value) <= 10 else datetime.fromisoformat(value)
    if not isinstance(value, date):
        raise ValueError(f"{value!r:.80} is not a date")
    return value


def shift(value: Any, by: str = "", **units: int) -> Any:
    moment, units = as_moment(value), {**(offset(by) if by else {}), **units}
    for name in units.keys() - UNITS.values():
        raise ValueError(f"shift takes {', '.join(UNITS.values())}, not {name}")
    exact = timedelta(**{name: units.pop(name) for name in _CLOCK_UNITS if name in units})
    if any(units.values()):
        moment += relativedelta(**units)  # type: ignore[arg-type]
    if not isinstance(moment, datetime):
        if exact:
            raise ValueError(
                "a date cannot be shifted by hours, minutes or seconds; use a time, such as run.time"
            )
        return moment
    return (moment.astimezone(UTC) + exact).astimezone(moment.tzinfo) if moment.tzinfo else moment + exact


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
    return moment.astimezone(ZoneInfo(zone))
