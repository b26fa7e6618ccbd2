"""When Data Factory's triggers fire, after its documentation. It shares no code with the importer."""

from calendar import monthrange
from datetime import UTC, datetime, timedelta
from itertools import count

from dateutil.relativedelta import relativedelta


def schedule_ticks(recurrence, zone, until):
    start = datetime.fromisoformat(recurrence["startTime"])
    start = start.astimezone(zone) if start.tzinfo else start.replace(tzinfo=zone)
    frequency, interval, given = (
        recurrence["frequency"],
        recurrence["interval"],
        recurrence.get("schedule", {}),
    )
    if frequency in ("Minute", "Hour"):
        # These take no notice of a change of clocks.
        step = timedelta(**{f"{frequency.lower()}s": interval})
        ticks = [start.astimezone(UTC) + step * n for n in range((until - start) // step + 2)]
        ticks = [
            tick.replace(minute=minute) for tick in ticks for minute in given.get("minutes", [tick.minute])
        ]
    else:
        days = (start + timedelta(days=n) for n in range((until - start).days + 2))
        ticks = [
            day.replace(hour=hour, minute=minute).astimezone(UTC)
            for day in days
            if _is_due(day, start, frequency, interval, given)
            for hour in given.get("hours", range(24) if "minutes" in given else [start.hour])
            for minute in given.get("minutes", [start.minute])
        ]
    return sorted({tick for tick in ticks if start <= tick <= until})


def _is_due(day, start, frequency, interval, given):
    name, last = f"{day:%A}", monthrange(day.year, day.month)[1]
    if frequency == "Day":
        return (day.date() - start.date()).days % interval == 0
    if frequency == "Week":
        return name in given.get("weekDays", [f"{start:%A}"])
    if (12 * (day.year - start.year) + day.month - start.month) % interval:
        return False
    if "monthlyOccurrences" in given:
        places = (None, (day.day + 6) // 7, -((last - day.day) // 7) - 1)
        return any(
            each["day"] == name and each.get("occurrence") in places for each in given["monthlyOccurrences"]
        )
    return bool({day.day, day.day - last - 1} & {*given.get("monthDays", [start.day])})


def windows(trigger):
    """Each window's start and end. They are contiguous from `startTime`, and none ends after `endTime`."""
    start, end = (datetime.fromisoformat(trigger[name]) for name in ("startTime", "endTime"))
    step = relativedelta(**{f"{trigger['frequency'].lower()}s": trigger["interval"]})
    for n in count():
        if start + step * (n + 1) > end:
            return
        yield start + step * n, start + step * (n + 1)
