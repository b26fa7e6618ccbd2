"""What a generated module says of its pipeline and of each task, beside the work itself."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from slotwise.pipelines.runtime.timetable import Timetable


@dataclass(frozen=True)
class Settings:
    schedule: Mapping[str, str] = field(default_factory=dict)
    max_active_runs: int | None = None
    max_active_tasks: int | None = None
    catchup: bool | None = None
    tags: Sequence[str] = ()
    alerts: Mapping[str, Any] | None = None
    variables: Mapping[str, Any] = field(default_factory=dict)
    # The YAML file's name, and for each task the line of each expression in it.
    source: str = ""
    lines: Mapping[str, Mapping[str, int]] = field(default_factory=dict)

    @cached_property
    def timetable(self) -> Timetable:
        return Timetable(**self.schedule)


@dataclass(frozen=True)
class Rules:
    """When a task runs, and what counts as its success. The fields are the task's keys in YAML."""

    depends_on: Sequence[str] = ()
    run_on: str = "success"
    when: str | None = None
    depends_on_past: bool = False
    sequential: bool = False
    retry_delay: float | None = None
    try_timeout: float | None = None
    expect: str | None = None
    allow_failure: bool = False
    alerts: Mapping[str, Any] | None = None
