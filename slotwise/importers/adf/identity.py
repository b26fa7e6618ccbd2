"""What a pipeline knows of itself through pipeline(). In an import, Prefect's run stands in for Azure's."""

import json
import re

from slotwise.importers.adf.calls import with_callees
from slotwise.importers.adf.definition import Definition, Obstacle, key
from slotwise.importers.adf.literals import as_text, expression
from slotwise.importers.adf.references import references

RUN_IDS = ("runid", "groupid", "triggerid", "triggeredbypipelinerunid")
_NAMES = ("pipeline", "pipelinename", "triggeredbypipelinename")
# The addresses under which Azure and Fabric tell of runs.
_ASKS_ABOUT_RUNS = re.compile(r"/(query)?pipelineruns|/queryactivityruns|/jobs/instances", re.I)


def own_field(definition: Definition, field: str) -> str | None:
    """The value of a field of pipeline() that does not depend on what started the run."""
    if field == "pipeline" and definition.kind == "fabric":
        if not definition.id:
            raise Obstacle(
                "it uses pipeline().Pipeline, which in Fabric is an id that this file does not hold.",
                "Use pipeline().PipelineName, or add the pipeline's id to the file as objectId.",
            )
        return as_text(definition.id)
    if field in ("pipeline", "pipelinename"):
        return as_text(definition.name)
    if field == "triggertime":
        return expression("run.time | in_zone('UTC') | format('%Y-%m-%dT%H:%M:%S.0000000Z')")
    return expression("run.id") if field in ("runid", "groupid", "triggerid") else None


def refuse_asking_azure(definition: Definition) -> None:
    """Azure has no run with Prefect's id, and none under the original's name."""
    for other in with_callees([definition]):
        if not _ASKS_ABOUT_RUNS.search(text := json.dumps(other.properties, ensure_ascii=False)):
            continue
        is_named = re.search(rf"""['"]{re.escape(definition.name)}\\?['"]""", text, re.I)
        if is_named or _fields(definition) & {*RUN_IDS, *_NAMES} or "triggeredby" in text.lower():
            asks = "its pipeline" if other is definition else f"{other.name}, which its pipeline calls,"
            raise Obstacle(
                f"{asks} asks Azure about runs, and Azure would know neither this run's id nor its name.",
                "Use the pipeline's concurrency in place of a guard, and an activity's error in place of a query.",
            )


def _fields(definition: Definition) -> set[str]:
    found = (each for activity in definition.properties["activities"] for each in references(activity))
    return {key(each.name) for each in found if each.root == "pipeline"}
