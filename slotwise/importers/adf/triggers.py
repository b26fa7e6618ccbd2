"""A schedule or tumbling-window trigger as a slotwise schedule, where a cron string has exactly the same ticks."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo, available_timezones

from dateutil.relativedelta import relativedelta
from tzlocal.windows_tz import win_tz

from slotwise.importers.adf.definition import Json, Obstacle, seconds_of

_DAYS = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"]
_NO_CRON = "no cron string has the same ticks"
TICK = "run.time | in_zone('UTC')"


class Windows(NamedTuple):
    """Tumbling windows of one length. `late` is the time from a window's end to its tick."""

    start: datetime
    length: timedelta
    late: timedelta


@dataclass(frozen=True)
class Schedule:
    # The keys that it adds to a pipeline.
    keys: Json
    # An expression for each value that trigger() has, by its path in lower case.
    times: dict[str, str]
    # The keys of a task that runs the whole pipeline, where the trigger retries, repeats or holds back that.
    task: Json = field(default_factory=dict)
    # What the user must know or do, as clauses.
    notes: list[str] = field(default_factory=list)
    # The options of each `wait` that comes before that task.
    waits: list[Json] = field(default_factory=list)
    windows: Windows | None = None

    @property
    def needs_a_file(self) -> bool:
        return bool(self.task or self.waits)


def schedule_of(trigger: Json) -> Schedule:
    own = trigger.get("typeProperties") or {}
    if trigger.get("type") == "ScheduleTrigger":
        return _recurring(own["recurrence"])
    if trigger.get("type") == "TumblingWindowTrigger":
        return _tumbling(own)
    raise Obstacle("slotwise has no counterpart for it")


def _recurring(recurrence: Json) -> Schedule:
    name = recurrence.get("timeZone") or "UTC"
    if not (name := name if name in available_timezones() else win_tz.get(name)):
        raise Obstacle("its time zone is not known")
    start, end = _span(recurrence, ZoneInfo(name))
    if recurrence["frequency"].title() in ("Minute", "Hour"):
        # These keep a fixed interval when the clocks change, as UTC does.
        if recurrence.get("schedule") and start.minute != start.astimezone(UTC).minute:
            raise Obstacle(_NO_CRON)
        name, start, end = "UTC", start.astimezone(UTC), end and end.astimezone(UTC)
    keys = _keys(_cron(recurrence, start), name, start, end)
    return Schedule(keys, {"scheduledtime": TICK, "starttime": TICK})


def _tumbling(own: Json) -> Schedule:
    """A window's run is due at its end, after the delay. Its tick is the first whole minute from then on."""
    start, end = _span(own, ZoneInfo("UTC"))
    unit, delay = f"{own['frequency'].lower()}s", seconds_of(own.get("delay") or "00:00:00")
    if delay is None:
        raise Obstacle("its delay cannot be read")
    late = timedelta(seconds=delay + -(start.second + delay) % 60)
    length: Any = {unit: int(own.get("interval") or 1)}
    first = start + relativedelta(**length) + late
    if unit == "months" and max(start.day, (start + late).day, start.day + late.days) > 28:
        raise Obstacle(_NO_CRON)
    keys = _keys(_cron(own, first), "UTC", first, end and end + late)
    if first < datetime.now(UTC):
        # The factory has run the earlier windows. With no start, catching up begins with the first run here.
        del keys["schedule"]["start"]
    keys |= {"catchup": True, "max_active_runs": int(own.get("maxConcurrency") or 1)}
    back = " | in_zone('UTC')" + (f" | shift(seconds=-{int(late.total_seconds())})" if late else "")
    times = {"outputs.windowstarttime": f"run.previous{back}", "outputs.windowendtime": f"run.time{back}"}
    policy = own.get("retryPolicy") or {}
    retry = {"retries": int(policy.get("count") or 0), "retry_delay": policy.get("intervalInSeconds") or 30}
    return Schedule(
        keys,
        {**times, "scheduledtime": f"run.time{back}", "starttime": TICK},
        retry if retry["retries"] else {},
        windows=None if unit == "months" else Windows(start, timedelta(**length), late),
    )


def _span(recurrence: Json, zone: ZoneInfo) -> tuple[datetime, datetime | None]:
    """A time that ends in Z is in UTC, and one without is on the zone's clock."""

    def moment(text: str) -> datetime:
        found = datetime.fromisoformat(text)
        return found.astimezone(zone) if found.tzinfo else found.replace(tzinfo=zone)

    if not recurrence.get("startTime"):
        raise Obstacle("it has no start time to count from")
    return moment(recurrence["startTime"]), moment(end) if (end := recurrence.get("endTime")) else None


def _keys(cron: str, zone: str, start: datetime, end: datetime | None) -> Json:
    """The original trigger still runs, so the schedule starts paused."""
    if end and end < start:
        raise Obstacle("it ends before its first run")
    span = {name: f"{time:%Y-%m-%dT%H:%M}" for name, time in {"start": start, "end": end}.items() if time}
    return {"schedule": {"cron": cron, "timezone": zone, **span, "paused": True}}


def _cron(recurrence: Json, start: datetime) -> str:
    frequency, interval = recurrence["frequency"].title(), int(recurrence.get("interval") or 1)
    given = {
        name: value if isinstance(value, list) else [value]
        for name, value in (recurrence.get("schedule") or {}).items()
        if value not in (None, [])
    }
    for unit, count, larger in [("Minute", 60, "Hour"), ("Hour", 24, "Day"), ("Day", 7, "Week")]:
        if frequency == unit and interval % count == 0 and not given:
            frequency, interval = larger, interval // count
    if frequency == "Minute" and 60 % interval == 0 and not given:
        return f"{_every(interval, start.minute, range(60))} * * * *"
    minutes = _listed(given.get("minutes") or [start.minute])
    if frequency == "Hour" and 24 % interval == 0 and not given.keys() - {"minutes"}:
        return f"{minutes} {_every(interval, start.hour, range(24))} * * *"
    # Minutes with no hours mean every hour.
    hours = _listed(given["hours"]) if "hours" in given else "*" if "minutes" in given else start.hour
    if frequency == "Day" and interval == 1:
        return f"{minutes} {hours} * * *"
    if frequency == "Week" and interval == 1:
        days = [_DAYS.index(day.title()) for day in given.get("weekDays", [])]
        return f"{minutes} {hours} * * {_listed(days or [start.isoweekday() % 7])}"
    if frequency == "Month" and 12 % interval == 0:
        day, weekday = _days_of_month(given, start)
        return f"{minutes} {hours} {day} {_every(interval, start.month, range(1, 13))} {weekday}"
    raise Obstacle(_NO_CRON)


def _days_of_month(given: Json, start: datetime) -> tuple[str, str]:
    if not (occurrences := given.get("monthlyOccurrences")):
        days = given.get("monthDays") or [start.day]
        if min(days) < -1:
            raise Obstacle(_NO_CRON)
        return _listed(days, last=-1), "*"
    weekdays = [_DAYS.index(each["day"].title()) for each in occurrences]
    places = [each.get("occurrence") for each in occurrences]
    if "monthDays" not in given and not any(places):
        return "*", _listed(weekdays)
    if "monthDays" not in given and len(places) == 1 and places[0] > 0:
        return "*", f"{weekdays[0]}#{places[0]}"
    raise Obstacle(_NO_CRON)


def _every(interval: int, first: int, values: range) -> str:
    return "*" if interval == 1 else _listed(each for each in values if (each - first) % interval == 0)


def _listed(values: Iterable[int], last: int | None = None) -> str:
    ordered = sorted(set(values), key=lambda each: (each == last, each))
    return ",".join("L" if each == last else str(each) for each in ordered)
