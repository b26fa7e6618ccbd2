"""The options of a `wait` task."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import Field

from slotwise.common.errors import SlotwiseError
from slotwise.engine.units import Work
from slotwise.kinds.wait.moments import LENGTH, TIME_OF_DAY, moment, oldest_allowed
from slotwise.pipelines.language import values as v
from slotwise.pipelines.language.document import Map, Place, at
from slotwise.pipelines.language.entries import Entry
from slotwise.pipelines.language.filling import Filling
from slotwise.pipelines.language.kinds import Kind, given
from slotwise.pipelines.language.platform import Platform
from slotwise.pipelines.language.problems import Problem
from slotwise.pipelines.language.validation import misspelt
from slotwise.pipelines.schedule.timetable import Timetable
from slotwise.registry import is_secret_reference
from slotwise.service import Adapter
from slotwise.services.sql.engines import DIALECTS, FORMS, kind_of
from slotwise.values.references import expressions

CONDITIONS = ("query", "file", "url", "time", "pipeline")
# Each key needs one of these beside it.
_GOES_WITH = {
    "query": ["connection"],
    "connection": ["query"],
    "param": ["query", "pipeline"],
    "task": ["pipeline"],
    "offset": ["pipeline", "time"],
    "newer_than": ["file"],
    "unchanged_for": ["file"],
}

Offset = Annotated[
    v.Word,
    v.matching(rf"[-+]?{LENGTH}|\$\{{\{{.*\}}\}}", "an offset", "Write such as -1d or -2h30m."),
]
Time = Annotated[
    v.Word,
    v.matching(
        r"(\d{4}-\d\d-\d\d[T ])?([01]?\d|2[0-3]):[0-5]\d.*|.*\$\{\{.*",
        "a time",
        "Write 06:30 for that time on the run's date, or such as ${{ run.time | shift('2h') }}.",
    ),
]


class Wait(Kind, v.shared_keys("poll", "timeout")):  # type: ignore[misc]
    """Wait until something exists or has happened."""

    default_timeout: ClassVar[float] = 7 * 24 * 3600.0

    query: v.Word | None = Field(
        default=None, description="Wait until this query's first value is not 0, false, null or empty."
    )
    connection: v.Word | None = Field(
        default=None, description="A saved block as TYPE/NAME, or a .duckdb file."
    )
    param: v.Param | None = Field(
        default=None, description="The query's parameters, or the other pipeline's."
    )
    file: v.Word | None = Field(
        default=None,
        description="Wait for a path, or TYPE/NAME/PATH in a storage block. Its last part may hold *.",
    )
    newer_than: v.Word | None = Field(
        default=None,
        description="Only files modified since this time, or since such as 12h before the run's.",
    )
    unchanged_for: v.Seconds | None = Field(
        default=None, description="How long the files must have stayed the same. Default: 10s."
    )
    url: v.Word | None = Field(
        default=None, description="Wait until this URL, or that of secret/NAME, answers 2xx."
    )
    time: Time | None = Field(default=None, description="Wait until this time.")
    pipeline: v.Word | None = Field(
        default=None, description="Wait for this pipeline's success for the same date."
    )
    task: v.Word | None = Field(default=None, description="Wait only for this task of that pipeline.")
    offset: Offset | None = Field(
        default=None, description="Added to `time`, or to the run's time for `pipeline`, such as -1d."
    )

    @classmethod
    def takes_expression(cls, place: Place) -> bool:
        return place[0] != "query"

    @classmethod
    def check(cls, task: Entry, kind: str, platform: Platform) -> Iterator[Problem]:
        if misspelt(task.node[kind], cls):
            return
        if sum(task.has(kind, key) for key in CONDITIONS) != 1:
            yield task.problem(
                [kind], f"{task.title} must wait for one thing", f"Give one of: {', '.join(CONDITIONS)}."
            )
            return
        for key, needed in _GOES_WITH.items():
            if task.has(kind, key) and not any(task.has(kind, each) for each in needed):
                others = " or ".join(map(repr, needed))
                yield task.problem([kind, key], f"{key!r} goes with {others}", f"Add {others}, or remove it.")
        if task.has(kind, "timeout") and task.has("timeout"):
            yield task.problem([kind, "timeout"], f"{task.title} has two timeouts", "Keep one of them.")
        url = task.literal(kind, "url")
        if url and not is_secret_reference(url) and not re.match(r"https?://[^/@]+(/|$)|secret/", url, re.I):
            remedy = "Write http://... or https://... with no login. Put a URL that holds a secret in a Secret block."
            yield task.problem([kind, "url"], "this is not a plain URL, nor secret/NAME", remedy)
        if connection := task.literal(kind, "connection"):
            yield from _check_query(task, connection)
        yield from _check_newer_than(task)
        yield from _check_time_of_day(task, platform)

    def shared(self) -> dict[str, Any]:
        return given({"timeout": self.timeout})

    def options(self, platform: object, folder: Path, poll: float | None) -> dict[str, Any]:
        return given({**dict(self), "timeout": None, "poll": self.poll or poll})

    @classmethod
    def definition(cls, options: Mapping[str, Any], folder: Path) -> object:
        return {**options, "poll": None}

    @classmethod
    def work(cls, filling: Filling) -> Work:
        own = list(map(filling.options_of, filling.items))

        def adapter() -> Adapter:
            from slotwise.kinds.wait.adapter import WaitAdapter

            return WaitAdapter(filling.target, filling.call)

        inputs = [{**each.values, "poll": None} for each in own]
        # It only sleeps, so it does not count against `max_active_tasks`.
        return filling.work(None, inputs, adapter=adapter, parameters=own, poll=0.25, takes_a_slot=False)


def _check_newer_than(task: Entry) -> Iterator[Problem]:
    if text := task.literal("wait", "newer_than"):
        try:
            oldest_allowed(text, Timetable(), datetime.now(UTC))
        except SlotwiseError:
            remedy = "Write such as 12h for that long before the run's time, or ${{ run.date }}."
            yield task.problem(
                ["wait", "newer_than"], f"{text[:80]!r} is not a time, nor a length of time", remedy
            )


def _check_time_of_day(task: Entry, platform: Platform) -> Iterator[Problem]:
    """A time of day that has passed at every tick would never be waited for."""
    text, offset = task.literal("wait", "time"), task.literal("wait", "offset")
    schedule = at(task.document.root, "schedule")
    cron = schedule if isinstance(schedule, str) else at(schedule, "cron")
    if not (text and TIME_OF_DAY.fullmatch(text) and cron) or (task.has("wait", "offset") and not offset):
        return
    timetable = Timetable(str(cron), str(at(schedule, "timezone") or platform.defaults.timezone))
    # A schedule, a time or an offset that is wrong in itself is reported elsewhere.
    with suppress(SlotwiseError, ValueError, LookupError, OSError, StopIteration):
        # Each is the first tick of its day. A time with a zone of its own differs between winter and summer.
        days = (timetable.span(f"{datetime.now(UTC).year}-{month}-15")[0] for month in ("01", "07"))
        ticks = [timetable.after(day - timedelta.resolution).astimezone(timetable.zone) for day in days]
        if all(moment(text, timetable, tick, offset or "") < tick for tick in ticks):
            what = f"{task.title} would never wait: its time lies before the day's first run, at {ticks[0]:%H:%M}"
            yield task.problem(
                ["wait", "time"], what, f"For {text} of the next day, write `offset: 1d` beside it."
            )


def _check_query(task: Entry, connection: str) -> Iterator[Problem]:
    query, param = at(task.node, "wait", "query"), at(task.node, "wait", "param")
    if not (engine := kind_of(connection)):
        what = f"the connection of {task.title} is neither a saved block nor a DuckDB file"
        yield task.problem(["wait", "connection"], what, f"Write {FORMS}.")
    elif (dialect := DIALECTS[engine]) and isinstance(query, str) and not any(expressions(query)):
        from slotwise.services.sql.script import needed, parse_script, require_one_query

        try:
            require_one_query(statements := parse_script(query, "query", dialect))
        except SlotwiseError as error:
            yield task.problem(["wait", "query"], error.message.rstrip("."), error.remedy or "Correct it.")
            return
        named = {name.lower() for name in param} if isinstance(param, Map) else set()
        for name in sorted(needed(statements).keys() - named) if isinstance(param, Map | None) else ():
            what = f"{task.title} gives no value for :{name}"
            yield task.problem(["wait", "query"], what, f"Add `param: {{{name}: VALUE}}`.")
