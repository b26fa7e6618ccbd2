"""A schedule or tumbling-window trigger as a slotwise schedule, where a cron string says exactly the same."""

import re
from datetime import datetime
from zoneinfo import available_timezones

from tzlocal.windows_tz import win_tz

from slotwise.importers.adf.definition import Json, Obstacle

_DAYS = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"]
_TIMES = {
    "scheduledtime": "run.time",
    "starttime": "run.time",
    "outputs.windowendtime": "run.time",
    "outputs.windowstarttime": "run.previous",
}


def schedule_of(trigger: Json) -> Json:
    """The keys that it adds to a pipeline. The original trigger still runs, so the schedule starts paused."""
    own = trigger.get("typeProperties") or {}
    if trigger.get("type") not in ("ScheduleTrigger", "TumblingWindowTrigger") or own.get("dependsOn"):
        raise Obstacle("slotwise has no counterpart for it")
    recurrence = own.get("recurrence") or own
    zone = recurrence.get("timeZone") or "UTC"
    zone = zone if zone in available_timezones() else win_tz.get(zone)
    if not zone or own.get("delay", "00:00:00") != "00:00:00":
        raise Obstacle("its delay or its time zone has no counterpart")
    # With a time zone, the times are on that zone's clock, whatever they end with.
    start, end = (recurrence.get(name) and recurrence[name][:16] for name in ("startTime", "endTime"))
    cron = _cron(recurrence, datetime.fromisoformat(start or "2000-01-01"))
    schedule = {"cron": cron, "timezone": zone, "start": start, "end": end, "paused": True}
    keys: Json = {"schedule": {name: value for name, value in schedule.items() if value}}
    if trigger["type"] == "TumblingWindowTrigger":
        keys["max_active_runs"] = int(own.get("maxConcurrency") or 1)
        if (retry := own.get("retryPolicy") or {}).get("count"):
            keys["defaults"] = {
                "retries": int(retry["count"]),
                "retry_delay": retry.get("intervalInSeconds") or 30,
            }
    return keys


def time_expression(value: object) -> str | None:
    """slotwise's expression for a trigger's parameter that is one of the trigger's times."""
    value = value.get("value") if isinstance(value, dict) and value.get("type") == "Expression" else value
    if not (isinstance(value, str) and re.search("^@[^@]|@\\{", value)):
        return None
    found = re.fullmatch(r"@\{?trigger\(\)\.([\w.]+)\}?", value.strip(), re.I)
    if not (found and (time := _TIMES.get(found[1].lower()))):
        raise Obstacle(f"it gives a parameter the expression {value[:80]}")
    return f"{time} | in_zone('UTC') | format('%Y-%m-%dT%H:%M:%SZ')"


def _cron(recurrence: Json, start: datetime) -> str:
    frequency, interval = recurrence.get("frequency"), int(recurrence.get("interval") or 1)
    given = recurrence.get("schedule") or {}

    def listed(values: object) -> str:
        return ",".join(map(str, sorted(set(values))))  # type: ignore[call-overload]

    if frequency == "Minute" and interval % 60 == 0:
        frequency, interval = "Hour", interval // 60
    if frequency == "Hour" and interval % 24 == 0:
        frequency, interval = "Day", interval // 24
    if frequency == "Minute" and 60 % interval == 0 and not given:
        return f"{'*' if interval == 1 else listed(range(start.minute % interval, 60, interval))} * * * *"
    minutes = listed(given.get("minutes") or [start.minute])
    if frequency == "Hour" and 24 % interval == 0 and not given.keys() - {"minutes"}:
        return (
            f"{minutes} {'*' if interval == 1 else listed(range(start.hour % interval, 24, interval))} * * *"
        )
    # Minutes with no hours mean every hour.
    time = f"{minutes} {listed(given['hours']) if given.get('hours') else '*' if given.get('minutes') else start.hour}"
    if frequency == "Day" and interval == 1:
        return f"{time} * * *"
    if frequency == "Week" and interval == 1:
        days = [_DAYS.index(day.title()) for day in given.get("weekDays") or []]
        return f"{time} * * {listed(days or [start.isoweekday() % 7])}"
    days = given.get("monthDays") or [start.day]
    if frequency == "Month" and 12 % interval == 0 and not given.get("monthlyOccurrences") and min(days) > 0:
        months = "*" if interval == 1 else listed(range((start.month - 1) % interval + 1, 13, interval))
        return f"{time} {listed(days)} {months} *"
    raise Obstacle("no cron string has the same ticks")
