"""A pipeline as Data Factory, Synapse or Fabric defines it, and the activities in it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from slotwise.common.errors import SlotwiseError

Json = dict[str, Any]
# For each activity that another depends on, the ways in which it may have ended.
Needs = dict[str, frozenset[str]]

# The annotation and the folder of every pipeline that an import makes.
MADE_BY_IMPORT, FOLDER = "slotwise-import", "slotwise"
# A loop's batch count where it names none.
BATCH_COUNT = 20
# The types of activity that run another pipeline.
CALLS = ("ExecutePipeline", "InvokePipeline")
SUCCEEDED = frozenset({"Succeeded"})
# The keys under which a container holds other activities.
INNER = ("activities", "ifTrueActivities", "ifFalseActivities", "defaultActivities")
_CONDITIONS = {"succeeded": {"Succeeded"}, "failed": {"Failed"}, "skipped": {"Skipped"}}
_CONDITIONS["completed"] = {"Succeeded", "Failed"}


class Obstacle(SlotwiseError):
    """A loop cannot be moved with its behaviour kept."""


class Trigger(NamedTuple):
    name: str
    properties: Json
    # The values that it gives one pipeline, and the names of all that it starts.
    parameters: Json
    pipelines: list[str]


@dataclass(eq=False)
class Definition:
    file: str
    name: str
    # The kind of task that runs it: adf, synapse or fabric.
    kind: str
    properties: Json
    # In Fabric, its id in the workspace and its id in git, where the files hold them.
    id: str | None = None
    logical_id: str | None = None
    triggers: list[Trigger] = field(default_factory=list)
    # For each activity that calls a pipeline of the same source, that pipeline.
    callees: dict[str, "Definition"] = field(default_factory=dict, repr=False)
    # Why none of its loops can move, where reading it has shown that.
    obstacle: Obstacle | None = None
    # The parameters whose defaults its template leaves open, so that each run must give them.
    open_parameters: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def settings(activity: Json) -> Json:
    return activity.get("typeProperties") or {}


def policy(activity: Json) -> Json:
    return activity.get("policy") or {}


def seconds_of(span: object) -> int | None:
    """A length of time, which the factory writes as DAYS.HH:MM:SS."""
    found = re.fullmatch(r"(?:(\d+)\.)?(\d+):(\d+):(\d+)", str(span))
    units = (86400, 3600, 60, 1)
    return sum(int(n or 0) * unit for n, unit in zip(found.groups(), units, strict=True)) if found else None


def branches(activity: Json) -> list[list[Json]]:
    own = settings(activity)
    cases = own.get("cases") or [] if activity.get("type") == "Switch" else []
    return [each for each in [*map(own.get, INNER), *(case.get("activities") for case in cases)] if each]


def with_inner(activities: Sequence[Json]) -> Iterator[Json]:
    for activity in activities:
        yield activity
        for branch in branches(activity):
            yield from with_inner(branch)


def key(name: str) -> str:
    """Names ignore letter case."""
    return name.casefold()


def needs(activity: Json) -> Needs:
    found: Needs = {}
    for each in activity.get("dependsOn") or []:
        ends = frozenset().union(*(_CONDITIONS[name.lower()] for name in each["dependencyConditions"]))
        found[key(each["activity"])] = found.get(key(each["activity"]), ends) & ends
    return found


def written_variable(activity: Json) -> str | None:
    is_writer = activity["type"] in ("SetVariable", "AppendVariable") and not is_inactive(activity)
    return (
        key(settings(activity)["variableName"])
        if is_writer and not settings(activity).get("setSystemVariable")
        else None
    )


def sets_return_value(activity: Json) -> bool:
    return bool(settings(activity).get("setSystemVariable")) and not is_inactive(activity)


def is_sequential(loop: Json) -> bool:
    return bool(settings(loop).get("isSequential")) or str(settings(loop).get("batchCount")) == "1"


def is_inactive(activity: Json) -> bool:
    return activity.get("state") == "Inactive"


def after(*names: str, condition: str = "Succeeded") -> list[Json]:
    return [{"activity": name, "dependencyConditions": [condition]} for name in names]


def set_variable(name: str, variable: str, expression: str, depends_on: list[Json]) -> Json:
    value = {"variableName": variable, "value": {"value": expression, "type": "Expression"}}
    return {
        "name": name,
        "type": "SetVariable",
        "dependsOn": depends_on,
        "userProperties": [],
        "typeProperties": value,
    }
