"""How each tick of a pipeline ended, kept in artifacts that belong to no flow run and so outlive them all.

Each outcome is an artifact of its own, so that runs which end together do not overwrite each other. The older ones are
folded into a summary, which keeps only their times and whether they succeeded.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import ArtifactCreate
from prefect.client.schemas.filters import ArtifactFilter
from prefect.client.schemas.objects import Artifact
from prefect.client.schemas.sorting import ArtifactSort
from prefect.exceptions import ObjectNotFound

from slotwise.common.digest import digest
from slotwise.common.stop import current_stop
from slotwise.common.text import markdown
from slotwise.server.requests import patiently
from slotwise.server.run_tree import pages
from slotwise.state.ledger.task_records import FAILED, SUCCEEDED
from slotwise.state.tick import LONG_AGO, Tick

# Past the first number, outcomes are folded until the second is left.
MOST_IN_FULL, LEFT_IN_FULL = 1000, 800
# A summary holds evenly spaced ticks as one series, so a year of a daily schedule takes a few.
MOST_SERIES = 10_000
MOST_DAYS_ASKED_BY_NAME = 62
# The state of a tick that is older than all that the summary holds.
FORGOTTEN = "Forgotten"
_SUMMARY = "ticks-summary"


class Outcomes:
    """`environments` holds the environment's name, and then those that its platform file has gone by before."""

    def __init__(self, client: SyncPrefectClient, pipeline: str, environments: Sequence[str]) -> None:
        self._client, self._pipeline = client, pipeline
        self._keys = [f"slotwise-ticks-{digest(pipeline, each)}" for each in environments]

    def between(self, first: datetime | None, last: datetime) -> list[Tick]:
        """The newest outcome of each tick in that range, with both ends included. One of them may be FORGOTTEN."""
        days = None
        if first and last - first < timedelta(days=MOST_DAYS_ASKED_BY_NAME):
            days = [_type(first + timedelta(days=number)) for number in range((last - first).days + 2)]
        found = {tick.key: tick for each in self._read(days) for tick in _ticks_in(each, first, last)}
        return list(found.values())

    def save(self, tick: Tick) -> None:
        earlier = [each for each in self._read([_type(tick.time)]) if each.type != _SUMMARY]
        self._create(_type(tick.time), asdict(tick))
        self._delete(each for each in earlier if next(_ticks_in(each)).key == tick.key)

    def fold(self, also: Sequence[Tick] = ()) -> None:
        """Keep the store within its bounds. `also` are ticks to add to the summary, unless it knows them."""
        match = {"artifacts": {"key": {"any_": self._keys}}}
        count = patiently(
            lambda: self._client.request("POST", "/artifacts/count", json=match), current_stop()
        ).json()
        if count <= MOST_IN_FULL and not also:
            return
        stored = self._read(None)
        folded = [each for each in stored if each.type == _SUMMARY]
        folded += (
            [each for each in stored if each.type != _SUMMARY][:-LEFT_IN_FULL] if count > MOST_IN_FULL else []
        )
        ticks = {tick.key: tick for tick in [*also, *(tick for each in folded for tick in _ticks_in(each))]}
        self._create(_SUMMARY, _summary(ticks.values()))
        self._delete(folded)

    def _read(self, types: list[str] | None) -> list[Artifact]:
        """The summaries and then the outcomes, each oldest first."""
        match = {"key": {"any_": self._keys}, "type": {"any_": types and [*types, _SUMMARY]}}
        only = ArtifactFilter.model_validate(match)
        read = partial(self._client.read_artifacts, artifact_filter=only, sort=ArtifactSort.CREATED_DESC)
        # The oldest come last, so folding them meanwhile moves no other to a page that has been read.
        found = patiently(lambda: list(pages(read)), current_stop())
        return sorted(found, key=lambda each: (each.type != _SUMMARY, each.created or LONG_AGO))

    def _create(self, type: str, data: object) -> None:
        about = f"How the ticks of {markdown(self._pipeline)} ended. Without this, they may run again."
        artifact = ArtifactCreate(
            key=self._keys[0], type=type, data=json.dumps(data, default=str), description=about
        )
        patiently(lambda: self._client.create_artifact(artifact), current_stop())

    def _delete(self, artifacts: Iterable[Artifact]) -> None:
        for each in artifacts:
            with suppress(ObjectNotFound):
                patiently(partial(self._client.delete_artifact, each.id), current_stop())


def _type(time: datetime) -> str:
    """An artifact's type is the one field, beside its key, by which the server can pick some out."""
    return f"ticks-{time.astimezone(UTC):%Y-%m-%d}"


def _ticks_in(
    artifact: Artifact, first: datetime | None = None, last: datetime | None = None
) -> Iterator[Tick]:
    data = json.loads(str(artifact.data))
    low, high = first.timestamp() if first else -(2**40), last.timestamp() if last else 2**40
    if artifact.type != _SUMMARY:
        times = {
            name: data[name] and datetime.fromisoformat(data[name]) for name in ("time", "began", "ended")
        }
        if low <= times["time"].timestamp() <= high:
            yield Tick(**{**data, **times})
        return
    if (forgotten := data["forgotten"]) is not None and forgotten >= low:
        yield Tick(datetime.fromtimestamp(min(forgotten, high), UTC), FORGOTTEN, is_dated=False)
    for state, overrides, start, step, number in data["series"]:
        skipped = max(0, int(-((start - low) // step)))
        for moment in range(start + skipped * step, min(start + number * step, int(high) + 1), step):
            yield Tick(datetime.fromtimestamp(moment, UTC), state, overrides, tasks={})


def _summary(ticks: Iterable[Tick]) -> dict[str, Any]:
    """Each series is a state, the overrides, the first time, the seconds between two, and how many there are."""
    groups: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
    forgotten: list[int] = []
    series: list[list[Any]] = []
    for tick in ticks:
        if tick.state == FORGOTTEN:
            forgotten.append(int(tick.time.timestamp()))
        elif tick.is_dated:
            state = SUCCEEDED if tick.state == SUCCEEDED else FAILED
            groups[state, json.dumps(tick.overrides, sort_keys=True)].append(int(tick.time.timestamp()))
    for (state, overrides), moments in groups.items():
        own: list[list[Any]] = []
        for moment in sorted(moments):
            if (
                own
                and (own[-1][4] == 1 or moment == own[-1][2] + own[-1][3] * own[-1][4])
                and moment > own[-1][2]
            ):
                own[-1][3:] = [(moment - own[-1][2]) // own[-1][4], own[-1][4] + 1]
            else:
                own.append([state, json.loads(overrides), moment, 1, 1])
        series += own
    series.sort(key=_end_of)
    forgotten += map(_end_of, series[:-MOST_SERIES])
    return {"forgotten": max(forgotten, default=None), "series": series[-MOST_SERIES:]}


def _end_of(series: Sequence[Any]) -> int:
    _, _, start, step, number = series
    return int(start + step * (number - 1))
