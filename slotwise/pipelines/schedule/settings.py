"""What a plan says about its pipeline's runs, beside their tasks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cached_property

from slotwise.pipelines.schedule.timetable import Timetable


@dataclass(frozen=True)
class Settings:
    schedule: Mapping[str, str] = field(default_factory=dict)
    max_active_runs: int | None = None
    catchup: bool | None = None
    tags: Sequence[str] = ()
    # A time of day as HH:MM:SS, or seconds after the tick, and the block that is told of it.
    deadline: str | float | None = None
    deadline_block: str | None = None

    @cached_property
    def timetable(self) -> Timetable:
        return Timetable(**self.schedule)

    def deadline_of(self, tick: datetime) -> datetime | None:
        """A time of day means the first such time after the tick."""
        if not isinstance(self.deadline, str):
            return tick.astimezone(UTC) + timedelta(seconds=self.deadline) if self.deadline else None
        day = tick.astimezone(self.timetable.zone).date()
        moments = (self.timetable.span(f"{day + timedelta(days)}T{self.deadline}")[0] for days in range(3))
        return next(moment for moment in moments if moment > tick)
