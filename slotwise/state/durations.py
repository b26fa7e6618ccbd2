"""How long each item took last time: one keyed table artifact for each target."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import httpx
from prefect.client.orchestration import get_client
from prefect.client.schemas.actions import ArtifactCreate
from prefect.client.schemas.filters import ArtifactFilter, ArtifactFilterKey
from prefect.client.schemas.objects import Artifact

from slotwise.common.digest import digest
from slotwise.common.logs import logger
from slotwise.common.text import markdown
from slotwise.server.requests import patiently

# Durations only order the work, so it does not wait long for them.
PATIENCE_SECONDS = 10
MOST_REMEMBERED = 20_000
MOST_FIELDS = 12
# Each set of fields by which items are looked up costs one pass over the history.
MOST_FIELD_SETS = 32

Row = dict[str, Any]


class ItemKey(NamedTuple):
    """An item as the history knows it: by its digest, and by a short digest of each field."""

    whole: str
    fields: dict[str, str]

    @classmethod
    def of(cls, item: object, first: Sequence[str] = ()) -> "ItemKey":
        return cls(digest(item), field_digests(item, first))


def field_digests(item: object, first: Sequence[str]) -> dict[str, str]:
    """Of an item with very many fields, those named in `first` and the next few are kept."""
    values = {str(k).casefold(): v for k, v in item.items()} if isinstance(item, Mapping) else {}
    names = [name for name in dict.fromkeys([*map(str.casefold, first), *values]) if name in values]
    return {name: digest(str(values[name]))[:8] for name in names[:MOST_FIELDS]}


def in_environment(target: str, environments: Sequence[str]) -> str:
    """The name under which a pipeline's task keeps its durations. `environments` begins with the environment's name."""
    return f"{target} in {environments[0]}" if environments and environments[0] else target


def estimate(
    target: str, items: Sequence[ItemKey], key: Sequence[str] | None = None, environments: Sequence[str] = ()
) -> list[float | None]:
    """The seconds that each item took last time, or None for an item that is new.

    An item that has changed is recognised by the fields in `key`. Without those it is recognised by its fields
    that have not changed, as long as they tell it apart from the other items.
    """
    rows: list[Row] = []
    with suppress(httpx.HTTPError):
        # An environment that has no durations yet goes by its earlier names', or by those that belong to none.
        targets = [in_environment(target, environments[at:]) for at in range(len(environments) + 1)]
        rows = _rows(patiently(lambda: stored(*targets), seconds=PATIENCE_SECONDS))
    exact = {row["item"]: row["seconds"] for row in rows}
    distinct = {item.whole: item for item in items}.values()
    remembered = {pair for row in rows for pair in row.get("fields", {}).items()}
    changed = [item for item in distinct if item.whole not in exact]
    steadiness = Counter(pair[0] for item in changed for pair in item.fields.items() if pair in remembered)

    @cache
    def index(names: tuple[str, ...]) -> tuple[dict[object, float], Counter[object]]:
        seconds: dict[object, float] = {_values(row.get("fields", {}), names): row["seconds"] for row in rows}
        return seconds, Counter(_values(item.fields, names) for item in distinct)

    def by_key(item: ItemKey, names: tuple[str, ...]) -> float | None:
        found = index(names)[0].get(_values(item.fields, names)) if set(names) <= item.fields.keys() else None
        return exact.get(item.whole) if found is None else found

    def by_unchanged_fields(item: ItemKey) -> float | None:
        names = [name for name, _ in steadiness.most_common() if (name, item.fields.get(name)) in remembered]
        # A new watermark can equal another item's old one by chance, so the least steady field is dropped first.
        while names and index.cache_info().currsize < MOST_FIELD_SETS:
            seconds, sharing = index(tuple(names))
            if sharing[values := _values(item.fields, names)] == 1 and values in seconds:
                return seconds[values]
            names.pop()
        return None

    if key:
        return [by_key(item, tuple(map(str.casefold, key))) for item in items]
    return [exact[item.whole] if item.whole in exact else by_unchanged_fields(item) for item in items]


def remember(target: str, durations: Sequence[tuple[ItemKey, float]]) -> None:
    """Lay `durations` over the stored ones. History only orders work, so losing it fails nothing."""
    if not durations:
        return
    newer = {
        item.whole: {"item": item.whole, "seconds": round(seconds, 3), "fields": item.fields}
        for item, seconds in durations[-MOST_REMEMBERED:]
    }

    def save() -> None:
        earlier = stored(target)
        rows = [*(row for row in _rows(earlier) if row["item"] not in newer), *newer.values()]
        about = f"How long each item of {markdown(target)} last took."
        store(target, earlier, "table", rows[-MOST_REMEMBERED:], about)

    try:
        patiently(save, seconds=PATIENCE_SECONDS)
    except httpx.HTTPError as error:
        logger().warning("The durations were not saved: %s", error)


def store(target: str, earlier: Artifact | None, type: str, value: object, about: str) -> None:
    data = json.dumps(value, separators=(",", ":"))
    with get_client(sync_client=True) as client:
        if earlier:
            # `update_artifact` would copy the data into an event, and Prefect refuses one past 1.5 MB.
            client.request("PATCH", "/artifacts/{id}", path_params={"id": earlier.id}, json={"data": data})
        else:
            # It belongs to no flow run, so that deleting old runs does not delete it.
            client.create_artifact(ArtifactCreate(key=_key(target), type=type, data=data, description=about))


def _values(fields: Mapping[str, str], names: Sequence[str]) -> tuple[str | None, ...]:
    return tuple(map(fields.get, names))


def _key(target: str) -> str:
    return f"slotwise-durations-{digest(target)}"


def stored(*targets: str) -> Artifact | None:
    """That of the first target which has one."""
    keys = list(map(_key, targets))
    with get_client(sync_client=True) as client:
        found = client.read_artifacts(artifact_filter=ArtifactFilter(key=ArtifactFilterKey(any_=keys)))
    return min(found, key=lambda artifact: (keys.index(str(artifact.key)), str(artifact.id)), default=None)


def _rows(artifact: Artifact | None) -> list[Row]:
    """Oldest first."""
    return json.loads(str(artifact.data)) if artifact else []
