"""What is known of one tick."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from slotwise.common.digest import digest

LONG_AGO = datetime.fromtimestamp(0, UTC)


@dataclass(frozen=True)
class Tick:
    """Where one time of a pipeline stands, for one set of parameters."""

    time: datetime
    state: str
    # The parameters that differ from their defaults, and all of them, as text.
    overrides: Mapping[str, str] = field(default_factory=dict)
    values: Mapping[str, str] = field(default_factory=dict)
    # Its newest run, and when that last began and ended.
    run: str | None = None
    name: str = ""
    began: datetime = LONG_AGO
    ended: datetime | None = None
    # A run for now, started by hand, is no tick of the schedule. It is kept too, because a `wait` may go by it.
    is_dated: bool = True
    is_scheduled: bool = False
    # Each task's `state`, `duration` and whether it `passed`. None where only the run's ledger can say.
    tasks: Mapping[str, Mapping[str, Any]] | None = None
    # The pipeline's schedule and time zone when its run began.
    schedule: Mapping[str, str] = field(default_factory=dict)

    @property
    def key(self) -> tuple[datetime, str]:
        return self.time, digest(self.overrides, None if self.is_dated else self.run or "")

    @property
    def seconds(self) -> float | None:
        return (self.ended - self.began).total_seconds() if self.ended else None
