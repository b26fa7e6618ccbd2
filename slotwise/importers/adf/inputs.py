"""What a part reads from outside itself. It arrives in one Object parameter, so that its types survive."""

from collections import defaultdict
from collections.abc import Sequence

from slotwise.importers.adf.definition import Definition, Json, Obstacle, key, settings, with_inner
from slotwise.importers.adf.identity import own_field
from slotwise.importers.adf.literals import expression, fields, literal
from slotwise.importers.adf.parts import Part
from slotwise.importers.adf.references import Reference, quoted
from slotwise.importers.adf.secrecy import Secrets
from slotwise.importers.adf.starts import Start
from slotwise.importers.adf.variables import Variables

INPUT = "slotwise_input"
# These have the same value in every pipeline of a factory.
_EVERYWHERE = ("datafactory", "globalparameters", "libraryvariables")
_FIELDS = {"output": "output", "status": "Status", "error": "Error"}


class Inputs:
    """Collects one part's references as they are rewritten. `name` is that of the Object parameter."""

    def __init__(
        self,
        definition: Definition,
        start: Start,
        parts: Sequence[Part],
        part: Part,
        variables: Variables,
        secrets: Secrets,
        name: str,
    ) -> None:
        self._definition, self._start, self._part = definition, start, part
        self._variables, self._secrets = variables, secrets
        self._name, self._root = name, f"pipeline().parameters.{name}"
        self._places = {
            key(each["name"]): (other, each) for other in parts for each in with_inner(other.activities)
        }
        self._declared = {key(name): name for name in definition.properties.get("parameters") or {}}
        self._output_paths: dict[str, set[str]] = defaultdict(set)
        # The value of the Object parameter, and of each of the pipeline's own parameters that the part uses.
        self.values: Json = {"item": expression("item")} if part.is_loop else {}
        self.passed: dict[str, str] = {}
        self.variables_used = dict.fromkeys(variables.written_by(part))

    @property
    def param(self) -> Json:
        return {**self.passed, **({self._name: self.values} if self.values else {})}

    def rewrite(self, found: Reference) -> str | None:
        if found.root == "item":
            return f"{self._root}.item" if self._part.is_loop else None
        if found.root == "variables":
            return self._variable(key(found.name))
        if found.root == "activity":
            return self._activity(found)
        if key(found.name) == "parameters":
            name = self._parameter(found)
            self.passed[name] = expression(self._start.parameters[name])
        elif key(found.name) not in _EVERYWHERE:
            value = self._start.origin.get(key(found.name)) or own_field(self._definition, key(found.name))
            if value is None:
                raise Obstacle(
                    f"it uses pipeline().{found.name}, which has no counterpart.", "Make it a parameter."
                )
            self.values.setdefault("pipeline", {})[key(found.name)] = value
            return f"{self._root}.pipeline.{key(found.name)}"
        return None

    def direct(self, found: Reference) -> str:
        """An expression for a loop's items or a call's argument, which slotwise reads with no help from the factory."""
        if found.root == "variables":
            value = self._variables.before(self._part, key(found.name))
            default = self._variables.declared[key(found.name)][1].get("defaultValue") or []
            return (value or literal(default)) + fields(*found.path)
        if found.root == "activity":
            other, activity = self._earlier(found)
            if other.is_call:
                return self._returned(other) + fields(*found.path[2:])
            return f"tasks.{other.name}.activities{fields(activity['name'], *found.path[1:])}"
        return self._start.parameters[self._parameter(found)] + fields(*found.path[1:])

    def first_value(self, variable: str) -> str | None:
        """The factory's expression for the value that the variable has when the part begins, if it is passed in."""
        is_read = self.variables_used.get(variable) is not None
        if (value := self._variables.before(self._part, variable, is_read)) is None:
            return None
        self.values.setdefault("variables", {})[name := self._variables.name(variable)] = expression(value)
        return f"{self._root}.variables[{quoted(name)}]"

    def _variable(self, variable: str) -> str | None:
        self.variables_used[variable] = self._variables.name(variable)
        return None if variable in self._variables.written_by(self._part) else self.first_value(variable)

    def _parameter(self, found: Reference) -> str:
        if not (found.path and (name := self._declared.get(key(found.path[0])))):
            raise Obstacle(
                "an expression reads a parameter that it does not name, or that is not declared.", "Name it."
            )
        if name not in self._start.parameters:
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

        if self._part.is_loop and _is_list_of_rows(activity, found.path):
            raise Obstacle(
                f"each item would be sent all the rows of {name!r}, which can pass the factory's limit of 896 KB.",
                "Loop over the rows themselves, and read them with item().",
            )
        if field == "status" and (other.is_loop or other.is_call):
            value = f"tasks.{other.name}.state | replace('UpstreamFailed', 'Skipped')"
        elif other.is_call:
            value = f"dict(pipelineReturnValue={self._returned(other)})"
        elif field == "output":
            paths = self._output_paths[name]
            paths.add(".".join(found.path[1:]) if not any("." in step for step in found.path) else "")
            value = read("activities") + ("" if is_sure else " | default(none)")
            value += "" if "" in paths else f" | pick({', '.join(map(literal, sorted(paths)))})"
        else:
            value = f"({read('activity_runs')} | default(dict(status='Skipped', error=none))).{field}"
        self.values.setdefault("activities", {}).setdefault(name, {})[_FIELDS[field]] = expression(value)
        return f"{self._root}.activities[{quoted(name)}]"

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
        # A Fail activity's error is its input.
        if field == "output" or (field == "error" and activity["type"] == "Fail"):
            self._secrets.refuse_output(activity)
        is_returned = tuple(map(key, found.path[:2])) == ("output", "pipelinereturnvalue")
        is_there = is_returned and other.returned_by and self._part.surely_follows(other)
        if other.is_call and field != "status" and not is_there:
            raise Obstacle(
                f"activity({found.name!r}){fields(*found.path[:2])} is read, which a pipeline that runs here lacks.",
                "Read only its status, or after its success a return value that it always sets.",
            )
        return other, activity

    @staticmethod
    def _returned(call: Part) -> str:
        return f"tasks.{call.name}.output{fields(str(call.returned_by))}"


def _is_list_of_rows(activity: Json, path: Sequence[str]) -> bool:
    is_list = activity["type"] == "Lookup" and settings(activity).get("firstRowOnly") is False
    return is_list and tuple(map(key, path)) in (("output",), ("output", "value"))
