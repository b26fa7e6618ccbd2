"""A tumbling window's dependencies, as `wait` tasks and `depends_on_past`."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import timedelta

from slotwise.importers.adf.definition import Json, Obstacle, Trigger, key, seconds_of, settings
from slotwise.importers.adf.triggers import Schedule, Windows

MOST_WAITS = 50
_ITSELF = "SelfDependencyTumblingWindowTriggerReference"
_UNEVEN = "the windows that it depends on do not line up with its own"

# By a trigger's name in lower case, the slotwise pipeline that has its schedule, and its windows.
Scheduled = Mapping[str, tuple[str, Windows]]


def awaited(trigger: Trigger) -> list[str]:
    """The names of the other triggers that it depends on."""
    every = settings(trigger.properties).get("dependsOn") or []
    return [each["referenceTrigger"]["referenceName"] for each in every if each["type"] != _ITSELF]


def with_dependencies(schedule: Schedule, depends_on: list[Json], scheduled: Scheduled) -> Schedule:
    if not (own := schedule.windows):
        raise Obstacle(_UNEVEN)
    task, notes, waits = dict(schedule.task), list[str](), list[Json]()
    for each in depends_on:
        offset = _length(each.get("offset") or "00:00:00")
        size = _length(each["size"]) if each.get("size") else own.length
        if size <= timedelta():
            raise Obstacle("the size of a dependency is not positive")
        if each["type"] == _ITSELF:
            # Each window follows the one before, so all earlier ones have succeeded too.
            if offset != -size or size % own.length:
                raise Obstacle("it depends on windows of its own other than those just before")
            task["depends_on_past"] = True
            notes.append("after a window fails, the later ones fail at once. Resume them in order.")
            continue
        name = each["referenceTrigger"]["referenceName"]
        if key(name) not in scheduled:
            raise Obstacle(f"it depends on {name}, whose windows this import does not run")
        pipeline, theirs = scheduled[key(name)]
        waits += ({"pipeline": pipeline, **shift} for shift in _offsets(own, theirs, offset, size))
        notes.append(
            f"it waits for {pipeline}.yaml, where a window that only the factory has run does not count. "
            "Switch both over together, and backfill the earlier windows that it needs."
        )
    return replace(schedule, task=task, notes=list(dict.fromkeys(notes)), waits=waits)


def _offsets(own: Windows, theirs: Windows, offset: timedelta, size: timedelta) -> list[Json]:
    """For each of their windows in the span, how far its tick lies from the tick that waits."""
    if any(each % theirs.length for each in (own.length, size, own.start + offset - theirs.start)):
        raise Obstacle(_UNEVEN)
    if (count := size // theirs.length) > MOST_WAITS:
        raise Obstacle(f"it depends on more than {MOST_WAITS} windows of one trigger")
    span_start = offset - own.length - own.late
    shifts = (span_start + number * theirs.length + theirs.late for number in range(1, count + 1))
    return [{"offset": _offset_text(each)} if each else {} for each in shifts]


def _offset_text(shift: timedelta) -> str:
    """Ticks are on whole minutes."""
    hours, minutes = divmod(abs(shift) // timedelta(minutes=1), 60)
    sign = "-" if shift < timedelta() else ""
    return sign + (f"{hours}h" if hours else "") + (f"{minutes}m" if minutes else "")


def _length(span: str) -> timedelta:
    if (seconds := seconds_of(span.removeprefix("-"))) is None:
        raise Obstacle("the offset or size of a dependency cannot be read")
    return timedelta(seconds=-seconds if span.startswith("-") else seconds)
