"""The grid and a chart of durations, as one artifact for each pipeline in each environment."""

import base64
import re
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from html import escape

import httpx
from prefect.client.schemas.actions import ArtifactCreate
from prefect.client.schemas.filters import ArtifactFilter
from prefect.exceptions import ObjectNotFound

from slotwise.common.digest import digest
from slotwise.common.logs import logger
from slotwise.common.text import duration, markdown
from slotwise.pipelines.schedule.grid import (
    LAST,
    LOOKS,
    OTHER_LOOK,
    Cell,
    Grid,
    columns,
    grid_of,
    timetable_of,
)
from slotwise.pipelines.schedule.ticks import Ticks

# A backfill's runs can end many times a second, and its end brings the grid up to date in any case.
SECONDS_BETWEEN = 5.0
MOST_ROWS = 200
CELL, CHART = 20, 120

_updated_at: dict[str, float] = {}
_lock = threading.Lock()


def update_grid(ticks: Ticks) -> None:
    """It only shows what is stored elsewhere, so a failure is no more than logged."""
    name = re.sub(r"[^a-z0-9]+", "-", ticks.pipeline.lower()).strip("-")
    key = f"grid-{name}-{digest(ticks.pipeline, ticks.environment.name)[:6]}".replace("--", "-")
    is_in_a_backfill = threading.current_thread() is not threading.main_thread()
    with _lock:
        if is_in_a_backfill and time.monotonic() < _updated_at.get(key, float("-inf")) + SECONDS_BETWEEN:
            return
        _updated_at[key] = time.monotonic()
    try:
        known = ticks.outcomes.between(None, datetime(9000, 1, 1, tzinfo=UTC))
        timetable = timetable_of(known)
        grid = grid_of(columns(known, timetable, None, None, LAST), timetable, lambda tick: tick.tasks or {})
        if grid.rows:
            _save(ticks, key, _page(grid))
    except httpx.HTTPError as error:
        logger().warning("The grid was not brought up to date: %s", error)


def _save(ticks: Ticks, key: str, page: str) -> None:
    """It belongs to no flow run, so that it outlives them all."""
    client = ticks.client
    found = client.read_artifacts(artifact_filter=ArtifactFilter.model_validate({"key": {"any_": [key]}}))
    about = f"The tasks of {markdown(ticks.pipeline)} by its ticks, in {markdown(ticks.environment.name)}."
    client.create_artifact(ArtifactCreate(key=key, type="markdown", data=page, description=about))
    for each in found:
        with suppress(ObjectNotFound):
            client.delete_artifact(each.id)


def _page(grid: Grid) -> str:
    picture = base64.b64encode("".join(_svg(grid)).encode()).decode()
    states = dict.fromkeys(cell.state for cells in [grid.whole_runs, *grid.rows.values()] for cell in cells)
    times, more = grid.local_times, len(grid.rows) - MOST_ROWS
    lines = [
        f"**{times[0]:%Y-%m-%d} to {times[-1]:%Y-%m-%d}.** The bars are how long each run took.",
        f"![Tasks by ticks](data:image/svg+xml;base64,{picture})",
        ", ".join(f"`{LOOKS.get(state, OTHER_LOOK)[0]}` {markdown(state)}" for state in states),
        *([f"`slotwise grid` shows the other {more:,} tasks too."] if more > 0 else []),
    ]
    return "\n\n".join(lines)


def _svg(grid: Grid) -> Iterator[str]:
    rows = list(grid.rows.items())[:MOST_ROWS]
    left, times = 20 + 7 * max(10, *(len(name) for name, _ in rows)), grid.local_times
    width, top = left + CELL * len(times) + 80, CHART + 70
    yield f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{top + CELL * len(rows) + 10}" '
    yield 'font-family="sans-serif" font-size="11"><rect width="100%" height="100%" fill="#fff"/>'
    longest = max(cell.seconds or 0 for cell in grid.whole_runs) or 1
    yield f'<text x="{left - 8}" y="18" text-anchor="end">{duration(longest)}</text>'
    has_hours = len({each.date() for each in times}) < len(times)
    for at, (cell, each) in enumerate(zip(grid.whole_runs, times, strict=True)):
        x, height = left + CELL * at, max(2, CHART * (cell.seconds or 0) / longest)
        colour = LOOKS.get(cell.state, OTHER_LOOK)[1]
        yield f'<rect x="{x}" y="{10 + CHART - height:.0f}" width="{CELL - 2}" height="{height:.0f}" fill="{colour}"/>'
        label = f"{each:%d %H:%M}" if has_hours else f"{each:%b %d}"
        yield f'<text transform="translate({x + 13} {top - 6}) rotate(-90)">{label}</text>'
    for at, (name, cells) in enumerate(rows):
        y = top + CELL * at
        yield f'<text x="{left - 8}" y="{y + 13}" text-anchor="end">{escape(name)}</text>'
        yield from (_square(left + CELL * place, y, cell) for place, cell in enumerate(cells))
        if seconds := cells[-1].seconds:
            yield f'<text x="{left + CELL * len(cells) + 6}" y="{y + 13}">{duration(seconds)}</text>'
    yield "</svg>"


def _square(x: int, y: int, cell: Cell) -> str:
    sign, colour = LOOKS.get(cell.state, OTHER_LOOK)
    square = f'<rect x="{x}" y="{y}" width="{CELL - 2}" height="{CELL - 2}" fill="{colour}"/>'
    return square + (
        f'<text x="{x + 5}" y="{y + 13}" fill="#fff">{sign}</text>' if cell.state != "Succeeded" else ""
    )
