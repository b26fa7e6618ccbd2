"""What a part reads from outside itself. It arrives in one Object parameter, so that its types survive."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from slotwise.importers.adf.definition import Definition, Json, Obstacle, key, with_inner
from slotwise.importers.adf.literals import as_text, expression, fields, literal
from slotwise.importers.adf.parts import Part
from slotwise.importers.adf.references import Reference, quoted
from slotwise.importers.adf.variables import Variables

INPUT = "slotwise_input"
_ROOT = f"pipeline().parameters.{INPUT}"
# These have the same value in every pipeline of a factory.
_EVERYWHERE = ("datafactory", "globalparameters", "libraryvariables")
_OF_THE_RUN = {
    "runid": expression("run.id"),
    "groupid": expression("run.id"),
    "triggerid": expression("run.id"),
    "triggertime": expression("run.time | in_zone('UTC') | format('%Y-%m-%dT%H:%M:%S.0000000Z')"),
    "triggername": "Manual",
    "triggertype": "Manual",
    "triggeredbypipelinename": expression("none"),
    "triggeredbypipelinerunid": expression("none"),
}
_FIELDS = {"output": "output", "status": "Status", "error": "Error"}
_SECRET_SOURCES = re.compile(r"vault\.azure|/secrets/|/oauth2/|listKeys", re.I)


class Inputs:
    """Collects one part's references as they are rewritten. `parameters` has an expression for each parameter."""

    def __init__(
        self,
        definition: Definition,
        parameters: Mapping[str, str],
        parts: Sequence[Part],
        part: Part,
        variables: Variables,
    ) -> None:
        self._definition, self._parameters, self._part, self._variables = (
            definition,
            parameters,
            part,
            variables,
        )
        self._places = {
            key(each["name"]): (other, each) for other in parts for each in with_inner(other.activities)
        }
        self._declared = {key(name): name for name in definition.properties.get("parameters") or {}}
        self._output_paths: dict[str, set[str]] = defaultdict(set)
        # The value of the parameter INPUT, and of each of the pipeline's own parameters that the part uses.
        self.values: Json = {"item": expression("item")} if part.is_loop else {}
        self.passed: dict[str, str] = {}
        self.variables_used = dict.fromkeys(variables.written_by(part))

    def rewrite(self, found: Reference) -> str | None:
        if found.root == "item":
            return f"{_ROOT}.item" if self._part.is_loop else None
        if found.root == "variables":
            return self._variable(key(found.name))
        if found.root == "activity":
            return self._activity(found)
        if key(found.name) == "parameters":
            name = self._parameter(found)
            self.passed[name] = expression(self._parameters[name])
        elif key(found.name) not in _EVERYWHERE:
            own = dict.fromkeys(["pipeline", "pipelinename"], as_text(self._definition.name))
            if (value := {**_OF_THE_RUN, **own}.get(key(found.name))) is None:
                raise Obstacle(
                    f"it uses pipeline().{found.name}, which has no counterpart.", "Make it a parameter."
                )
            self.values.setdefault("pipeline", {})[key(found.name)] = value
            return f"{_ROOT}.pipeline.{key(found.name)}"
        return None

    def direct(self, found: Reference) -> str:
        """An expression for a loop's items, where slotwise can read them with no help from the factory."""
        if found.root == "variables":
            value = self._variables.before(self._part, key(found.name))
            default = self._variables.declared[key(found.name)][1].get("defaultValue") or []
            return (value or literal(default)) + fields(*found.path)
        if found.root == "activity":
            other, activity = self._earlier(found)
            return f"tasks.{other.name}.activities{fields(activity['name'], *found.path[1:])}"
        return self._parameters[self._parameter(found)] + fields(*found.path[1:])

    def first_value(self, variable: str) -> str | None:
        """The factory's expression for the value that the variable has when the part begins, if it is passed in."""
        is_read = self.variables_used.get(variable) is not None
        if (value := self._variables.before(self._part, variable, is_read)) is None:
            return None
        self.values.setdefault("variables", {})[name := self._variables.name(variable)] = expression(value)
        return f"{_ROOT}.variables[{quoted(name)}]"

    def _variable(self, variable: str) -> str | None:
        self.variables_used[variable] = self._variables.name(variable)
        return None if variable in self._variables.written_by(self._part) else self.first_value(variable)

    def _parameter(self, found: Reference) -> str:
        if not (found.path and (name := self._declared.get(key(found.path[0])))):
            raise Obstacle(
                "an expression reads a parameter that it does not name, or that is not declared.", "Name it."
            )
        if name not in self._parameters:
            raise Obstacle(
                f"the secure parameter {name!r} would be stored in Prefect.",
                "Read the secret from Key Vault in the activity that needs it.",
            )
        return str(name)

    def _activity(self, found: Reference) -> str | None:
        if self._places.get(key(found.name), (None,))[0] is self._part:
            return None
        other, activity = self._earlier(found)
        name, field = activity["name"], key(found.path[0])
        is_sure = self._part.surely_follows(other) and activity in other.activities

        def read(source: str) -> str:
            records = f"tasks.{other.name}.{source}"
            return f"{records}{fields(name)}" if is_sure else f"({records} | default(dict())){fields(name)}"

        if other.is_loop:
            value = f"tasks.{other.name}.state | replace('UpstreamFailed', 'Skipped')"
        elif field == "output":
            paths = self._output_paths[name]
            paths.add(".".join(found.path[1:]) if not any("." in step for step in found.path) else "")
            value = read("activities") + ("" if is_sure else " | default(none)")
            value += "" if "" in paths else f" | pick({', '.join(map(literal, sorted(paths)))})"
        else:
            value = f"({read('activity_runs')} | default(dict(status='Skipped', error=none))).{field}"
        self.values.setdefault("activities", {}).setdefault(name, {})[_FIELDS[field]] = expression(value)
        return f"{_ROOT}.activities[{quoted(name)}]"

    def _earlier(self, found: Reference) -> tuple[Part, Json]:
        other, activity = self._places.get(key(found.name), (None, {}))
        if other is None or other not in self._part.ancestors:
            raise Obstacle(
                f"an expression reads {found.name!r}, which does not run before it.", "Add the dependency."
            )
        field = key(found.path[0]) if found.path else ""
        if field not in _FIELDS or (other.is_loop and (field != "status" or other.activities != [activity])):
            raise Obstacle(
                f"activity({found.name!r}){fields(*found.path[:1])} would have to pass from one pipeline to another.",
                "Only an activity's output, status and error can, and a loop's status. Set a variable to the value.",
            )
        is_web = activity["type"] == "WebActivity"
        text = json.dumps(
            [activity.get("typeProperties", {}).get(each) for each in ("url", "authentication")]
        )
        is_secret = (activity.get("policy") or {}).get("secureOutput") or (
            is_web and _SECRET_SOURCES.search(text)
        )
        if is_secret and field == "output":
            raise Obstacle(
                f"the output of {found.name!r} is a secret, and would be stored in Prefect.",
                "Move that activity into the loop, or next to the activity that needs it.",
            )
        return other, activity
