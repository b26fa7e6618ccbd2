"""What an import does with a live factory: reading its pipelines and their timings, and publishing the new ones."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

from slotwise.common.errors import SlotwiseError
from slotwise.engine.order import makespan
from slotwise.importers.adf.definition import (
    BATCH_COUNT,
    MADE_BY_IMPORT,
    Definition,
    Json,
    key,
    settings,
    with_inner,
)
from slotwise.importers.adf.names import original_of
from slotwise.importers.adf.references import whole_reference
from slotwise.importers.adf.sources import WRONG_SHAPE, Found, checked
from slotwise.service import NotFound
from slotwise.services.adf.client import FactoryClient
from slotwise.services.azure.pipeline_adapter import HISTORY, activities_of, runs_of
from slotwise.state.durations import ItemKey, remember
from slotwise.values.codec import as_text, plain
from slotwise.values.references import BARE


class Timing(NamedTuple):
    """Seconds that the loop took in the pipeline's last success, and that it should take under slotwise."""

    now: float | None = None
    predicted: float | None = None


def read_factory(client: FactoryClient, source: str) -> Found:
    found = Found(triggers=[(each["name"], plain(each["properties"]), "") for each in client.triggers()])
    for pipeline in sorted(client.pipelines(), key=lambda each: str(each["name"])):
        properties = plain(pipeline["properties"])
        try:
            if properties.get("activities") and not _is_ours(pipeline):
                found.pipelines.append(checked(Definition(source, pipeline["name"], "adf", properties)))
        except WRONG_SHAPE:
            found.errors.append(SlotwiseError(f"The pipeline {pipeline['name']} of {source} cannot be read."))
    return found


def timings(client: FactoryClient, definition: Definition, bodies: Mapping[str, str]) -> dict[str, Timing]:
    """Time each loop. For one that moves, also seed the duration history of its body."""
    succeeded = {"operand": "Status", "operator": "Equals", "values": ["Succeeded"]}
    runs = runs_of(client, definition.name, datetime.now(UTC) - HISTORY, succeeded)
    if not (run := max(runs, key=lambda each: str(each.get("runStart")), default=None)):
        return {}
    rows = [plain(row) for row in activities_of(client, definition.name, run["runId"])]
    found = {}
    for loop in (each for each in definition.properties["activities"] if each["type"] == "ForEach"):
        own = next((row for row in rows if key(row["activityName"]) == key(loop["name"])), None)
        if not own:
            continue
        inner = {key(each["name"]) for each in with_inner(settings(loop).get("activities") or [])}
        items = _items(loop, plain(run), rows)
        iterations = list(_iterations([row for row in rows if key(row["activityName"]) in inner], items))
        slots = (
            1 if settings(loop).get("isSequential") else int(settings(loop).get("batchCount") or BATCH_COUNT)
        )
        predicted = None
        if iterations and loop["name"] in bodies:
            predicted = round(
                makespan(sorted((seconds for _, seconds in iterations), reverse=True), slots), 1
            )
            known = [(ItemKey.of(item), seconds) for item, seconds in iterations if item is not None]
            remember(f"pipeline {bodies[loop['name']]} of {client.name}", known)
        found[loop["name"]] = Timing(round((own.get("durationInMs") or 0) / 1000, 1), predicted)
    return found


def publish(client: FactoryClient, pipelines: Mapping[str, Json]) -> Iterator[str]:
    """Create or update the pipelines, unless any of their names is taken. Yields a line for each."""
    if repository := (client.factory().get("properties") or {}).get("repoConfiguration"):
        folder = f"{str(repository.get('rootFolder') or '').strip('/')}/pipeline/".lstrip("/")
        yield (
            f"Nothing was published, because {client.name} is backed by git, and would lose it. Commit the files of "
            f"factory/ to {folder} on the branch {repository.get('collaborationBranch')} of "
            f"{repository.get('repositoryName')}, and publish from there."
        )
        return
    existing = {}
    for name in pipelines:
        with suppress(NotFound):
            existing[name] = client.pipeline(name)[0]
    if taken := [name for name, each in existing.items() if not _is_ours(each)]:
        raise SlotwiseError(
            f"{client.name} has pipelines that no import made under these names: {', '.join(taken)}.",
            "Nothing was published. Rename them.",
        )
    if others := [name for name, each in existing.items() if _original(each) != _original(pipelines[name])]:
        raise SlotwiseError(
            f"{client.name} has parts of other pipelines under these names: {', '.join(others)}.",
            "Nothing was published. Import all of a factory into one folder, so that each name is given once.",
        )
    for name, pipeline in pipelines.items():
        client.save_pipeline(name, pipeline["properties"], existing.get(name, {}).get("etag"))
        yield f"Published {name}."


def _is_ours(pipeline: Mapping[str, Any]) -> bool:
    return MADE_BY_IMPORT in (pipeline["properties"].get("annotations") or ())


def _original(pipeline: Mapping[str, Any]) -> str | None:
    return original_of(pipeline["properties"].get("description"))


def _items(loop: Json, run: Json, rows: Sequence[Json]) -> list[Json]:
    """The items of that run, where they were an activity's output, a variable or a parameter."""
    with suppress(*WRONG_SHAPE, SlotwiseError):
        found = whole_reference(settings(loop)["items"]["value"])
        outputs = [
            row.get("output") for row in sorted(rows, key=lambda row: str(row.get("activityRunStart")))
        ]
        if not found:
            return []
        if found.root == "activity":
            value: Any = {key(row["activityName"]): row for row in rows}[key(found.name)]
        elif found.root == "variables":
            value = [each for each in outputs if each and key(str(each.get("name"))) == key(found.name)][-1][
                "value"
            ]
        else:
            value = {
                name: json.loads(text)
                for name, text in run["parameters"].items()
                if key(name) == key(found.path[0])
            }
        for step in found.path:
            value = {key(name): each for name, each in value.items()}[key(step)]
        return value if all(isinstance(each, dict) for each in value) else [{BARE: each} for each in value]
    return []


def _iterations(rows: Sequence[Json], items: Sequence[Json]) -> Iterator[tuple[Json | None, float]]:
    """Each iteration's item, where that can be told, and its seconds.

    An activity's run does not say which item it was for. It is told by a value in its input that one item alone has.
    """
    words = [set(re.findall(r"\w+", as_text(list(item.values())))) for item in items]
    owners = Counter(word for each in words for word in each)
    position = {word: number for number, each in enumerate(words) for word in each if owners[word] == 1}
    groups: dict[object, list[Json]] = defaultdict(list)
    votes: dict[object, Counter[int]] = defaultdict(Counter)
    for row in rows:
        own = Counter(
            position[w] for w in set(re.findall(r"\w+", as_text(row.get("input")))) if w in position
        )
        if (group := row.get("iterationHash") or max(own, key=own.__getitem__, default=None)) is not None:
            groups[group].append(row)
            votes[group] += own
    for group, members in groups.items():
        with suppress(*WRONG_SHAPE):
            starts = [datetime.fromisoformat(row["activityRunStart"]).timestamp() for row in members]
            end = max(start + row["durationInMs"] / 1000 for start, row in zip(starts, members, strict=True))
            yield items[votes[group].most_common(1)[0][0]] if votes[group] else None, end - min(starts)
