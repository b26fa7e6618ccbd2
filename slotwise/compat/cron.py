"""The cron library that Prefect's scheduler uses, which it keeps under a private name."""

from collections.abc import Iterator
from datetime import datetime
from functools import cache
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any


@cache
def _croniter() -> Any:
    """The file is loaded on its own, because importing Prefect takes several times as long as a whole `check`."""
    prefect = find_spec("prefect")
    assert prefect and prefect.origin
    spec = spec_from_file_location("croniter", Path(prefect.origin).parent / "_vendor/croniter/croniter.py")
    assert spec and spec.loader
    spec.loader.exec_module(module := module_from_spec(spec))
    return module.croniter


def wall_times(cron: str, start: datetime, backwards: bool = False) -> Iterator[datetime]:
    """The times on a wall clock that match, from just after or just before `start`, which has no zone.

    Raises ValueError for a string that the scheduler cannot read, or that matches no time.
    """
    times = _croniter()(cron, start)
    while True:
        yield times.get_prev(datetime) if backwards else times.get_next(datetime)
