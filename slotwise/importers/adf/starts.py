"""The ways in which an imported pipeline starts: by hand, by a trigger, or from another pipeline."""

import keyword
import re
from dataclasses import dataclass, field, replace
from typing import Any

from slotwise.importers.adf.blob_events import file_trigger
from slotwise.importers.adf.definition import Definition, Json, Obstacle, Trigger, key, settings
from slotwise.importers.adf.dependencies import Scheduled, with_dependencies
from slotwise.importers.adf.literals import as_text, expression, fields, literal
from slotwise.importers.adf.names import unused
from slotwise.importers.adf.trigger_values import time_expression
from slotwise.importers.adf.triggers import Schedule, schedule_of
from slotwise.pipelines.language.values import RESERVED

# A file that another runs takes two objects, so that its values keep their types, null among them.
ARGUMENTS, CALLER = "arguments", "caller"
_TYPES = {
    "string": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "array": "list",
    "object": "object",
}


@dataclass(frozen=True)
class Start:
    # The keys that it adds to the YAML file.
    keys: Json
    # An expression for each of the factory's parameters.
    parameters: dict[str, str]
    # The value of each field of pipeline() that tells what started the run.
    origin: dict[str, str]
    # An expression for the id that the pipelines which it calls are given as their caller's.
    run_id: str = "run.id"


@dataclass(frozen=True)
class Carried:
    """A trigger that slotwise has a schedule or a file trigger for."""

    trigger: Trigger
    schedule: Schedule
    # By the parameters' names in lower case, the constants that it gives and the expressions for its times.
    constants: Json = field(default_factory=dict)
    times: dict[str, str] = field(default_factory=dict)


def carried(definition: Definition, trigger: Trigger, scheduled: Scheduled, watch_folders: bool) -> Carried:
    """Raises Obstacle, with a clause that says why, where slotwise cannot start the same runs."""
    own = settings(trigger.properties)
    if trigger.properties.get("type") == "BlobEventsTrigger":
        schedule = file_trigger(own, watch_folders)
        if limit := definition.properties.get("concurrency"):
            # One run has many blobs, so the limit is on those.
            keys, task = {"max_active_runs": 1}, {"concurrency": int(limit)}
            schedule = replace(schedule, keys=schedule.keys | keys, task=schedule.task | task)
    else:
        schedule = schedule_of(trigger.properties)
        if own.get("dependsOn"):
            schedule = with_dependencies(schedule, own["dependsOn"], scheduled)
    found = Carried(trigger, schedule)
    for name, value in trigger.parameters.items():
        if time := time_expression(value, found.schedule.times):
            found.times[key(name)] = time
        else:
            found.constants[key(name)] = value
    for name, spec in _declared(definition).items():
        needs_one = name in definition.open_parameters or _kind(spec) != "string"
        if needs_one and key(name) not in found.times and _default(name, spec, found) is None:
            raise Obstacle(f"the parameter {name} has no value")
    return found


def on_its_own(definition: Definition, trigger: Carried | None) -> Start:
    """With one parameter in the YAML for each of the factory's."""
    parameters: Json = {}
    expressions = {}
    for name, spec in _declared(definition).items():
        if trigger and key(name) in trigger.times:
            expressions[name] = trigger.times[key(name)]
            continue
        own = re.sub(r"\W", "_", name, flags=re.A)
        own = own.lower() if own.isupper() else own[:1].lower() + own[1:]
        own = own if own[:1].islower() and not keyword.iskeyword(own) and own not in RESERVED else f"p_{own}"
        own = unused(own, parameters, "_")
        kind, default = _kind(spec), _default(name, spec, trigger)
        default = "" if default is None and trigger else default
        parameters[own] = {"type": kind, **({} if default is None else {"default": default})}
        expressions[name] = f"parameters.{own}"
    keys = _schedule_keys(definition, trigger) | ({"parameters": parameters} if parameters else {})
    return Start(keys, expressions, _origin(trigger))


def as_called(definition: Definition, run_id: str = "run.id") -> Start:
    return Start(
        {"parameters": {ARGUMENTS: {"type": "object"}, CALLER: {"type": "object"}}},
        {name: f"parameters.{ARGUMENTS}{fields(name)}" for name in _declared(definition)},
        {name: expression(f"parameters.{CALLER}.{name}") for name in _origin(None)},
        run_id,
    )


def from_a_file_of_its_own(definition: Definition, trigger: Carried) -> tuple[Json, Json, dict[str, str]]:
    """The keys of a file that holds only the trigger, and the arguments and origin that it runs the pipeline with."""
    values = {}
    for name, spec in _declared(definition).items():
        default = _default(name, spec, trigger)
        values[name] = expression(trigger.times.get(key(name)) or literal("" if default is None else default))
    # A `pipeline` task must pass its item on, also where no parameter reads the blob's name.
    blob = {"blob": expression("item")} if "for_each" in trigger.schedule.task else {}
    return _schedule_keys(definition, trigger), values, _origin(trigger) | blob


def origin_of_a_call(caller: Definition, start: Start) -> dict[str, str]:
    run_id = expression(start.run_id)
    return dict(zip(_origin(None), (run_id, "PipelineActivity", as_text(caller.name), run_id), strict=True))


def retype_parameters(definition: Definition, trigger: Carried | None) -> None:
    """The factory takes any value for a String, and its expressions then read it as what it is."""
    for name, spec in _declared(definition).items():
        if _kind(spec) == "string" and isinstance(default := _default(name, spec, trigger), dict | list):
            spec["type"] = "object" if isinstance(default, dict) else "array"


def _origin(carried: Carried | None) -> dict[str, str]:
    return {
        "triggername": as_text(carried.trigger.name) if carried else "Manual",
        "triggertype": carried.trigger.properties["type"] if carried else "Manual",
        "triggeredbypipelinename": expression("none"),
        "triggeredbypipelinerunid": expression("none"),
    }


def _schedule_keys(definition: Definition, trigger: Carried | None) -> Json:
    keys = dict(trigger.schedule.keys) if trigger else {}
    limits = [
        int(each) for each in (definition.properties.get("concurrency"), keys.get("max_active_runs")) if each
    ]
    return keys | ({"max_active_runs": min(limits)} if limits else {})


def _declared(definition: Definition) -> dict[str, Json]:
    """The parameters but the secure ones."""
    return {
        name: spec for name, spec in (definition.properties.get("parameters") or {}).items() if _kind(spec)
    }


def _kind(spec: Json) -> str | None:
    return _TYPES.get(str(spec.get("type")).lower())


def _default(name: str, spec: Json, trigger: Carried | None) -> Any:
    value = (trigger.constants if trigger else {}).get(key(name), spec.get("defaultValue"))
    return None if value == "" and _kind(spec) != "string" else value
