"""What tells a pipeline's runs apart: the parameters that differ from their defaults, and a name made from those."""

from collections.abc import Mapping
from datetime import datetime
from itertools import islice
from typing import Any

from slotwise.pipelines.schedule.timetable import Timetable
from slotwise.values.codec import as_text, plain

# The label that holds a called pipeline's overrides.
OVERRIDES = "slotwise.overrides"


def overrides_of(parameters: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, str]:
    """The parameters that differ from their defaults, as text. One that the pipeline no longer has does not count."""
    given = {name: plain(parameters[name]) for name in defaults if name in parameters}
    return {name: as_text(value) for name, value in given.items() if value != plain(defaults[name])}


def run_name(
    pipeline: str,
    parameters: Mapping[str, Any],
    defaults: Mapping[str, Any],
    timetable: Timetable,
    time: datetime,
    is_dated: bool = True,
) -> str:
    """The pipeline's name, its date, and the parameters that differ from their defaults: `nightly 2026-01-31`."""
    local = time.astimezone(timetable.zone)
    given = [as_text(value) for name, value in parameters.items() if value != defaults.get(name)]
    has_several_ticks = is_dated and any(islice(timetable.between(*timetable.span(local.date())), 1, None))
    day = f"{local:%Y-%m-%d %H:%M}" if has_several_ticks else f"{local:%Y-%m-%d}"
    return " ".join(" ".join([pipeline, *([day] if is_dated or not given else []), *given]).split())[:100]
