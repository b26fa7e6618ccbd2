"""What a plan says about its pipeline's runs, beside their tasks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from slotwise.pipelines.schedule.timetable import Timetable


@dataclass(frozen=True)
class Settings:
    schedule: Mapping[str, str] = field(default_factory=dict)
    max_active_runs: int | None = None
    catchup: bool | None = None
    tags: Sequence[str] = ()

    @cached_property
    def timetable(self) -> Timetable:
        return Timetable(**self.schedule)
