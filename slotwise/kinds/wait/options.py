"""The options of a `wait` task."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import Field

from slotwise.common.errors import SlotwiseError
from slotwise.engine.units import Work
from slotwise.pipelines.language import values as v
from slotwise.pipelines.language.document import Map, Place, at
from slotwise.pipelines.language.entries import Entry
from slotwise.pipelines.language.filling import Filling
from slotwise.pipelines.language.kinds import Kind, given
from slotwise.pipelines.language.problems import Problem
from slotwise.pipelines.language.validation import misspelt
from slotwise.registry import is_secret_reference
from slotwise.service import Adapter
from slotwise.services.sql.engines import DIALECTS, FORMS, kind_of
from slotwise.values.references import expressions

CONDITIONS = ("query", "file", "url", "time", "pipeline")
_GOES_WITH = {"connection": "query", "task": "pipeline", "offset": "pipeline"}

Offset = Annotated[
    v.Word,
    v.matching(r"[-+]?(\d{1,9} ?(mo|[ywdhms]) ?)+|\$\{\{.*\}\}", "an offset", "Write such as -1d or -2h30m."),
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

    query: v.Word | None = Field(default=None, description="Wait until this query gives a row.")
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
    url: v.Word | None = Field(
        default=None, description="Wait until this URL, or that of secret/NAME, answers 2xx."
    )
    time: Time | None = Field(default=None, description="Wait until this time.")
    pipeline: v.Word | None = Field(
        default=None, description="Wait for this pipeline's success for the same date."
    )
    task: v.Word | None = Field(default=None, description="Wait only for this task of that pipeline.")
    offset: Offset | None = Field(default=None, description="Added to the run's time, such as -1d.")

    @classmethod
    def takes_expression(cls, place: Place) -> bool:
        return place[0] != "query"

    @classmethod
    def check(cls, task: Entry, kind: str, platform: object) -> Iterator[Problem]:
        if misspelt(task.node[kind], cls):
            return
        if sum(task.has(kind, key) for key in CONDITIONS) != 1:
            yield task.problem(
                [kind], f"{task.title} must wait for one thing", f"Give one of: {', '.join(CONDITIONS)}."
            )
            return
        for key, needed in [*_GOES_WITH.items(), ("query", "connection")]:
            if task.has(kind, key) and not task.has(kind, needed):
                yield task.problem(
                    [kind, key], f"{key!r} goes with {needed!r}", f"Add {needed!r}, or remove it."
                )
        if task.has(kind, "param") and not (task.has(kind, "query") or task.has(kind, "pipeline")):
            yield task.problem([kind, "param"], "'param' goes with 'query' or 'pipeline'", "Remove it.")
        if task.has(kind, "timeout") and task.has("timeout"):
            yield task.problem([kind, "timeout"], f"{task.title} has two timeouts", "Keep one of them.")
        url = task.literal(kind, "url")
        if url and not is_secret_reference(url) and not re.match(r"https?://[^/@]+(/|$)|secret/", url, re.I):
            remedy = "Write http://... or https://... with no login. Put a URL that holds a secret in a Secret block."
            yield task.problem([kind, "url"], "this is not a plain URL, nor secret/NAME", remedy)
        if connection := task.literal(kind, "connection"):
            yield from _check_query(task, connection)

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
