"""Which pipelines call which, and what a call passes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from slotwise.importers.adf.definition import (
    CALLS,
    Definition,
    Json,
    Obstacle,
    is_inactive,
    key,
    policy,
    settings,
    with_inner,
)
from slotwise.importers.adf.names import activity_name
from slotwise.importers.adf.references import as_expression

# How deep slotwise nests pipelines, less one level for a trigger's own file.
MOST_DEPTH = 7


@dataclass(frozen=True)
class Callee:
    """An imported pipeline, as its callers see it."""

    # The name of the YAML file that a `pipeline` task runs.
    name: str
    # The task whose output is its return value, where one surely is.
    returned_by: str | None
    depth: int


def link(definitions: Sequence[Definition]) -> None:
    """Tell each pipeline which others it calls. One file or folder holds one factory, and Fabric goes by ids."""
    by_name: dict[str, list[Definition]] = {}
    for each in definitions:
        for name in {each.name, *filter(None, [each.id, each.logical_id])}:
            by_name.setdefault(key(name), []).append(each)
    for caller in definitions:
        for activity in with_inner(caller.properties["activities"]):
            if activity["type"] not in CALLS or is_inactive(activity):
                continue
            own = settings(activity)
            target = own.get("pipeline")
            wanted = target.get("referenceName") if isinstance(target, dict) else own.get("pipelineId")
            named = by_name.get(key(str(wanted)), [])
            folder = PurePosixPath(caller.file).parent
            found = [each for each in named if each.file == caller.file] or [
                each for each in named if caller.kind == "fabric" or PurePosixPath(each.file).parent == folder
            ]
            if found:
                caller.callees[key(activity["name"])] = found[0]


def with_callees(definitions: Sequence[Definition]) -> list[Definition]:
    """These pipelines and all that they call, each after its callees, as far as no cycle forbids that."""
    seen: set[Definition] = set()

    def visit(definition: Definition) -> Iterator[Definition]:
        if definition not in seen:
            seen.add(definition)
            for callee in definition.callees.values():
                yield from visit(callee)
            yield definition

    return [each for definition in definitions for each in visit(definition)]


def check_call(call: Json, definition: Definition, callee: Callee) -> None:
    """Raises Obstacle unless a `pipeline` task does what the activity does."""
    if not settings(call).get("waitOnCompletion"):
        raise Obstacle("it does not wait for that pipeline.", "Turn on Wait on completion.")
    if policy(call).get("secureInput"):
        raise Obstacle("its input is secure.", "Fetch the secret in the pipeline that needs it.")
    if policy(call).get("retry"):
        raise Obstacle(
            "it has retries of its own.", "Put them on the activities of the pipeline that it calls."
        )
    if definition.properties.get("concurrency"):
        raise Obstacle(
            f"{definition.name} limits its concurrency, which would not hold for a pipeline that another runs.",
            "Remove that limit.",
        )
    if callee.depth >= MOST_DEPTH:
        raise Obstacle("the pipelines are nested too deeply.", "Flatten them.")


def arguments(call: Json, callee: Definition) -> tuple[Json, dict[str, str]]:
    """For the callee's parameters, the values that are constants, and the factory's expressions for the others."""
    given = {key(name): value for name, value in (settings(call).get("parameters") or {}).items()}
    constants, expressions = {}, {}
    for name, spec in (callee.properties.get("parameters") or {}).items():
        value = given.get(key(name))
        value = value["value"] if isinstance(value, dict) and value.get("type") == "Expression" else value
        if str(spec.get("type")).lower() == "securestring":
            # A pipeline that reads such a parameter is not imported.
            continue
        if value is None and name in callee.open_parameters:
            raise Obstacle(f"it gives the parameter {name!r} no value.", "Give it one.")
        if value is None:
            constants[name] = spec.get("defaultValue")
        elif isinstance(value, str) and "@" in value:
            expressions[name] = as_expression(value)
        elif _holds_expression(value):
            raise Obstacle(f"its parameter {name!r} has an expression inside it.", "Make it one expression.")
        else:
            constants[name] = value
    return constants, expressions


def as_loop(condition: Json) -> Json:
    """An If Condition as a loop over one item or none, which can move with the calls in it.

    With two branches the item is the condition's value, and the body has an If Condition for each branch.
    """
    own = settings(condition)
    test = as_expression(own["expression"]["value"])
    then, otherwise = own.get("ifTrueActivities"), own.get("ifFalseActivities")
    if then and otherwise:
        items, body = f"@createArray({test})", list[Json]()
        for branch in ("ifTrueActivities", "ifFalseActivities"):
            name = activity_name(f"{branch[2:-10].lower()} of {condition['name']}", ())
            inner = {"expression": {"value": "@item()", "type": "Expression"}, branch: own[branch]}
            body.append({"name": name, "type": "IfCondition", "dependsOn": [], "typeProperties": inner})
    else:
        items, body = (
            f"@take(createArray(1), if({test}, {'1, 0' if then else '0, 1'}))",
            then or otherwise or [],
        )
    loop = {"items": {"value": items, "type": "Expression"}, "isSequential": True, "activities": body}
    return {**condition, "type": "ForEach", "typeProperties": loop}


def _holds_expression(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_holds_expression, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and (value.startswith("@") or "@{" in value)
