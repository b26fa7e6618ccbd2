"""One pipeline as a slotwise pipeline, and the factory's new pipelines that its tasks call."""

import keyword
import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from slotwise.importers.adf import triggers
from slotwise.importers.adf.definition import (
    Definition,
    Json,
    Obstacle,
    after,
    is_inactive,
    key,
    needs,
    set_variable,
    settings,
    with_inner,
)
from slotwise.importers.adf.inputs import INPUT, Inputs
from slotwise.importers.adf.literals import as_text, expression
from slotwise.importers.adf.parts import Part, condition, cut, hidden_failure
from slotwise.importers.adf.references import Reference, quoted, rewritten, whole_reference
from slotwise.importers.adf.variables import HAND_ON, Variables
from slotwise.pipelines.language.values import RESERVED

# The annotation and the folder of every pipeline that an import makes.
MADE_BY_IMPORT, FOLDER = "slotwise-import", "slotwise"
MARKER = "slotwise_key"
MOST_PARAMETERS, MOST_ACTIVITIES = 50, 120
BATCH_COUNT = 20
_TYPES = {
    "string": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "array": "list",
    "object": "object",
}
_KEYS = {
    "adf": ("pipeline", "factory"),
    "synapse": ("pipeline", "workspace"),
    "fabric": ("item", "workspace"),
}
_ONLY_COMPUTE = {"SetVariable", "AppendVariable", "IfCondition", "Switch", "Filter", "Fail"}
_SCRATCH = "slotwise_value"


@dataclass
class Translation:
    # Each loop's name, and the obstacle that keeps it in the factory, if any.
    loops: dict[str, Obstacle | None] = field(default_factory=dict)
    document: Json = field(default_factory=dict)
    pipelines: dict[str, Json] = field(default_factory=dict)
    # For each loop that moves, the name of the pipeline that is its body.
    bodies: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def translate(definition: Definition, name: str, block: str) -> Translation:
    """Move as many loops as can move together."""
    activities = definition.properties["activities"]
    best = Translation()
    loops: dict[str, Obstacle | None] = {}
    every_loop = [each for each in with_inner(activities) if each["type"] == "ForEach"]
    # A loop that moves can clear the way for one before it, so those that stay get a second turn.
    for loop in every_loop * 2:
        if loop["name"] in best.bodies:
            continue
        try:
            _check_alone(definition, loop)
            best, loops[loop["name"]] = (
                _Translator(definition, name, block, [*best.bodies, loop["name"]]).run(),
                None,
            )
        except Obstacle as obstacle:
            loops[loop["name"]] = obstacle
    best.loops = loops
    return best


def slug(text: str, taken: Collection[str] = ()) -> str:
    letters = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    base = re.sub(r"[^a-z0-9]+", "-", letters.lower())[:55].strip("-")
    return _unused(base if base[:1].isalpha() else f"p{base}", taken, "-")


def _unused(name: str, taken: Collection[str], separator: str) -> str:
    numbered = (f"{name}{separator}{number}" for number in range(2, len(taken) + 3))
    return next(each for each in [name, *numbered] if each not in taken)


def _leaves(activities: Sequence[Json]) -> list[str]:
    awaited = {need for each in activities for need in needs(each)}
    return [each["name"] for each in activities if key(each["name"]) not in awaited]


def _check_alone(definition: Definition, loop: Json) -> None:
    activities = definition.properties["activities"]
    if definition.obstacle:
        raise definition.obstacle
    if not any(loop is each for each in activities):
        raise Obstacle(
            "it stands inside another activity.", "Move it to a pipeline of its own, and import that."
        )
    if is_inactive(loop):
        raise Obstacle("it is deactivated.", "Activate it.")
    if {each["type"] for each in with_inner(settings(loop).get("activities") or [])} <= _ONLY_COMPUTE:
        raise Obstacle("it only computes variables, so slots would gain it nothing.", "It can stay as it is.")
    if len(activities) > MOST_ACTIVITIES:
        raise Obstacle(f"its pipeline has more than {MOST_ACTIVITIES} activities.", "Split the pipeline.")


class _Translator:
    def __init__(self, definition: Definition, name: str, block: str, loops: Sequence[str]) -> None:
        self._definition, self._name, self._block = definition, name, block
        self._result = Translation(notes=list(definition.notes))
        self._declared = definition.properties.get("parameters") or {}
        # For each loop whose items the factory must evaluate, the activity that does so.
        self._evaluated: dict[str, str] = {}
        activities = [
            each
            for activity in definition.properties["activities"]
            for each in (self._with_items(activity) if activity["name"] in loops else [activity])
        ]
        self._parts = cut(activities, [key(loop) for loop in loops])
        taken = ["outcome"]
        for part in self._parts:
            own = [each for each in part.activities if each["name"] not in self._evaluated.values()]
            part.name = slug(_leaves(own or part.activities)[-1].removeprefix("slotwise "), taken)
            taken.append(part.name)
        self._variables = Variables(definition.properties.get("variables") or {}, self._parts)

    def run(self) -> Translation:
        properties, document = self._definition.properties, self._result.document
        schedule, given = self._schedule()
        parameters, expressions = self._parameters(given, is_scheduled=bool(schedule))
        # Later parts go first, because they decide what the earlier ones hand on.
        tasks = [self._task(part, expressions) for part in reversed(self._parts)][::-1]
        if failure := hidden_failure(self._parts):
            tasks.append({"name": "outcome", "run_on": "always", "expect": expression(f"not ({failure})")})
        self._result.notes += [
            f"The items of a parallel loop raced for the variable {name}. Each now has its own."
            for name in self._variables.no_longer_shared
        ]
        document["name"] = self._name
        document["description"] = f"Imported from the pipeline {self._definition.name}."
        document |= (
            {"max_active_runs": int(properties["concurrency"])} if properties.get("concurrency") else {}
        )
        document |= {**schedule, **({"parameters": parameters} if parameters else {}), "tasks": tasks}
        return self._result

    def _with_items(self, loop: Json) -> list[Json]:
        """The loop, after an activity that evaluates its items where slotwise cannot read them by itself."""
        items = settings(loop).get("items")
        text = items.get("value") if isinstance(items, dict) else items
        if not isinstance(text, str):
            raise Obstacle("its items are not an expression.", "Correct the pipeline.")
        if (found := whole_reference(text)) and self._is_direct(found):
            return [loop]
        name = self._evaluated[loop["name"]] = f"slotwise items of {loop['name']}"[:55].rstrip()
        others = self._definition.properties["activities"]
        # An error in that expression fails the loop itself, which matters where another activity waits for that.
        is_handled = any(
            needs(each).get(key(loop["name"]), {"Succeeded"}) != {"Succeeded"} for each in others
        )
        return [
            set_variable(name, _SCRATCH, text, loop.get("dependsOn") or []),
            {**loop, "dependsOn": after(name, condition="Completed" if is_handled else "Succeeded")},
        ]

    def _is_direct(self, found: Reference) -> bool:
        if found.root == "pipeline":
            types = {key(name): str(spec.get("type")).lower() for name, spec in self._declared.items()}
            return key(found.name) == "parameters" and types.get(key("".join(found.path[:1]))) in (
                "array",
                "object",
            )
        return found.root == "variables" or (
            found.root == "activity" and key("".join(found.path[:1])) == "output"
        )

    def _schedule(self) -> tuple[Json, Json]:
        schedule: Json = {}
        given: Json = {}
        for name, trigger, values in self._definition.triggers:
            try:
                if lacking := sorted({*self._definition.open_parameters} - values.keys()):
                    raise Obstacle(f"the parameter {lacking[0]} has no value")
                if schedule:
                    raise Obstacle("a pipeline has one schedule")
                list(map(triggers.time_expression, values.values()))
                schedule, given = triggers.schedule_of(trigger), values
            except (Obstacle, ValueError, TypeError) as why:
                self._result.notes.append(f"The trigger {name} is not carried over: {why}.")
        return schedule, {key(name): value for name, value in given.items()}

    def _parameters(self, given: Json, is_scheduled: bool) -> tuple[Json, dict[str, str]]:
        """The YAML's parameters, and for each of the factory's the expression that gives it."""
        parameters: Json = {}
        expressions = {}
        for name, spec in self._declared.items():
            if not (kind := _TYPES.get(str(spec.get("type")).lower())):
                continue
            if time := triggers.time_expression(given.get(key(name))):
                expressions[name] = time
                continue
            own = re.sub(r"\W", "_", name, flags=re.A)
            own = own.lower() if own.isupper() else own[:1].lower() + own[1:]
            own = (
                own
                if own[:1].islower() and not keyword.iskeyword(own) and own not in RESERVED
                else f"p_{own}"
            )
            own = _unused(own, parameters, "_")
            default = given.get(key(name), spec.get("defaultValue"))
            default = None if default == "" and kind != "string" else default
            if kind == "string" and isinstance(default, dict | list):
                # The factory takes any value for a String, and its expressions then read it as what it is.
                kind = "object" if isinstance(default, dict) else "list"
                self._declared = {
                    **self._declared,
                    name: {**spec, "type": "object" if kind == "object" else "array"},
                }
            if default is None and is_scheduled:
                if kind != "string":
                    raise Obstacle(
                        f"its trigger gives the parameter {name!r} no value.", "Give it a default."
                    )
                default = ""
            parameters[own] = {"type": kind, **({} if default is None else {"default": default})}
            expressions[name] = f"parameters.{own}"
        return parameters, expressions

    def _task(self, part: Part, parameters: dict[str, str]) -> Json:
        inputs = Inputs(self._definition, parameters, self._parts, part, self._variables)
        if part.followers and any(
            each.get("onInactiveMarkAs") == "Skipped" and is_inactive(each) for each in part.activities
        ):
            raise Obstacle(
                "a deactivated activity before or beside it is marked as Skipped.", "Remove that activity."
            )
        task: Json = {"name": part.name}
        task |= {"depends_on": [need.name for need in part.gate]} if part.gate else {}
        task |= {} if part.is_plain else {"run_on": "always", "when": expression(condition(part))}
        task |= {} if part.is_fatal else {"allow_failure": True}
        pipeline = f"{self._name}_{part.name}".replace("-", "_")
        if part.is_loop:
            loop = part.activities[0]
            task |= self._loop_keys(loop, inputs)
            activities = [rewritten(each, inputs.rewrite) for each in settings(loop)["activities"]]
            self._result.bodies[loop["name"]] = pipeline
        else:
            activities = self._activities(part, inputs)
        self._result.pipelines[pipeline] = self._pipeline(pipeline, activities, inputs)
        param = {**inputs.passed, **({INPUT: inputs.values} if inputs.values else {})}
        target, block = _KEYS[self._definition.kind]
        call = {target: pipeline, block: as_text(self._block), **({"param": param} if param else {})}
        return {**task, self._definition.kind: call}

    def _loop_keys(self, loop: Json, inputs: Inputs) -> Json:
        own = settings(loop)
        if name := self._evaluated.get(loop["name"]):
            found: Reference | None = Reference("activity", name, ("output", "value"), True)
        else:
            found = whole_reference(own["items"]["value"] if isinstance(own["items"], dict) else own["items"])
        assert found
        slots = 1 if own.get("isSequential") else own.get("batchCount") or BATCH_COUNT
        if not str(slots).isdecimal():
            raise Obstacle("its batch count is not a number.", "Give it one.")
        keys: Json = {"for_each": expression(inputs.direct(found))}
        keys |= {"sequential": True} if int(slots) == 1 else {"concurrency": int(slots)}
        if timeout := re.fullmatch(
            r"(?:(\d+)\.)?(\d+):(\d+):(\d+)", str((loop.get("policy") or {}).get("timeout"))
        ):
            keys["timeout"] = sum(
                int(n or 0) * unit for n, unit in zip(timeout.groups(), (86400, 3600, 60, 1), strict=True)
            )
        return keys

    def _activities(self, part: Part, inputs: Inputs) -> list[Json]:
        """The part's own, between those that set its variables' first values and the one that hands their last on."""
        names = {key(each["name"]) for each in part.activities}
        own = [rewritten(each, inputs.rewrite) for each in part.activities]
        handed_on, first = self._variables.handed_on[part], []
        for variable in self._variables.written_by(part):
            is_needed = variable in handed_on or inputs.variables_used[variable]
            if is_needed and variable != _SCRATCH and (value := inputs.first_value(variable)):
                name = self._variables.name(variable)
                first.append(set_variable(f"slotwise take {name}"[:55], name, f"@{value}", []))
        for activity in own:
            inside = [each for each in activity.get("dependsOn") or [] if key(each["activity"]) in names]
            activity["dependsOn"] = inside or after(*(each["name"] for each in first))
        if handed_on:
            values = ", ".join(f"variables({quoted(self._variables.name(each))})" for each in handed_on)
            own.append(set_variable(HAND_ON, _SCRATCH, f"@createArray({values})", after(*_leaves(own))))
        return [*first, *own]

    def _pipeline(self, name: str, activities: list[Json], inputs: Inputs) -> Json:
        parameters = {each: self._declared[each] for each in inputs.passed}
        parameters |= {INPUT: {"type": "object"}} if inputs.values else {}
        parameters[MARKER] = {"type": "string", "defaultValue": ""}
        if len(parameters) > MOST_PARAMETERS:
            raise Obstacle(
                f"a part of it would need more than {MOST_PARAMETERS} parameters.", "Merge some of them."
            )
        variables: dict[str, Any] = dict(
            self._variables.declared[each] for each in inputs.variables_used if each != _SCRATCH
        )
        if any(settings(each).get("variableName") == _SCRATCH for each in activities):
            variables[_SCRATCH] = {"type": "Array"}
        original = self._definition.properties
        properties = {
            "description": f"A part of {self._definition.name}, which slotwise runs.",
            "activities": activities,
            "parameters": parameters,
            **({"variables": variables} if variables else {}),
            **({"libraryVariables": original["libraryVariables"]} if "libraryVariables" in original else {}),
        }
        if self._definition.kind != "fabric":
            properties |= {"folder": {"name": FOLDER}, "annotations": [MADE_BY_IMPORT]}
        return {"name": name, "properties": properties}
