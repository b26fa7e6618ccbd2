"""The cron library that Prefect's scheduler uses, which it keeps under a private name."""

from collections.abc import Iterator
from datetime import datetime

from prefect._vendor.croniter.croniter import croniter


def wall_times(cron: str, start: datetime, backwards: bool = False) -> Iterator[datetime]:
    """The times on a wall clock that match, from just after or just before `start`, which has no zone."""
    times = croniter(cron, start)
    while True:
        yield times.get_prev(datetime) if backwards else times.get_next(datetime)
