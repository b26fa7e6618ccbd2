"""One pipeline as a slotwise pipeline, and the factory's new pipelines that its tasks call."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from slotwise.importers.adf import starts
from slotwise.importers.adf.calls import Callee, arguments, as_loop, check_call
from slotwise.importers.adf.definition import (
    BATCH_COUNT,
    FOLDER,
    MADE_BY_IMPORT,
    Definition,
    Json,
    Obstacle,
    after,
    is_inactive,
    key,
    needs,
    policy,
    seconds_of,
    set_variable,
    sets_return_value,
    settings,
    with_inner,
)
from slotwise.importers.adf.inputs import INPUT, Inputs
from slotwise.importers.adf.limits import MOST_ACTIVITIES, check_limits
from slotwise.importers.adf.literals import as_text, expression, literal
from slotwise.importers.adf.names import activity_name, description_of_file, description_of_part, slug, unused
from slotwise.importers.adf.parts import Part, condition, cut, hidden_failure
from slotwise.importers.adf.references import Reference, quoted, rewritten, whole_reference
from slotwise.importers.adf.secrecy import Secrets
from slotwise.importers.adf.starts import ARGUMENTS, CALLER, Start
from slotwise.importers.adf.variables import HAND_ON, Variables
from slotwise.values.references import references

MARKER = "slotwise_key"
_KEYS = {
    "adf": ("pipeline", "factory"),
    "synapse": ("pipeline", "workspace"),
    "fabric": ("item", "workspace"),
}
_ONLY_COMPUTE = {"SetVariable", "AppendVariable", "IfCondition", "Switch", "Filter", "Fail"}
_SCRATCH = "slotwise_value"
# The name of INPUT in a loop's body that is cut into parts in its turn, each with an INPUT of its own.
_LOOP_INPUT = "slotwise_loop"


@dataclass(frozen=True)
class Setting:
    """What a translation must know of the rest of the import."""

    # The word that the names of its files and pipelines begin with.
    name: str
    block: str
    taken_files: frozenset[str] = frozenset()
    taken_pipelines: frozenset[str] = frozenset()
    # The pipelines that would run a loop here if they were called here.
    callees: Mapping[Definition, Callee] = field(default_factory=dict)


@dataclass
class Translation:
    # For each loop, and each call of an imported pipeline, the obstacle that keeps it in the factory, if any.
    loops: dict[str, Obstacle | None] = field(default_factory=dict)
    calls: dict[str, Obstacle | None] = field(default_factory=dict)
    document: Json = field(default_factory=dict)
    # The YAML documents of the loops whose bodies call imported pipelines.
    inner_documents: list[Json] = field(default_factory=list)
    pipelines: dict[str, Json] = field(default_factory=dict)
    # For each loop that moves, the name of the pipeline that is its body.
    bodies: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    # The task whose output is the return value, where one surely is.
    returned_by: str | None = None
    # How many YAML files are nested in a run, this one included.
    depth: int = 1

    def as_callee(self) -> Callee:
        return Callee(self.document["name"], self.returned_by, self.depth)


def translate(definition: Definition, start: Start, name: str, setting: Setting) -> Translation:
    """Move as many loops and calls as can move together. `name` is that of the YAML file."""
    every = list(with_inner(definition.properties["activities"]))
    loops = [each for each in every if each["type"] == "ForEach"]
    calls = _calls_in(definition.properties["activities"], definition, setting)
    conditions = [
        each for each in every if each["type"] == "IfCondition" and _calls_in([each], definition, setting)
    ]
    best, moved = Translation(), list[str]()
    obstacles: dict[str, Obstacle | None] = {}
    # One that moves can clear the way for one before it, so those that stay get a second turn.
    for activity in [*loops, *calls, *conditions] * 2:
        if activity["name"] in moved:
            continue
        try:
            _check_alone(definition, activity)
            best = _Translator(definition, start, setting, [*moved, activity["name"]]).run(name)
            moved.append(activity["name"])
            obstacles[activity["name"]] = None
        except Obstacle as obstacle:
            obstacles[activity["name"]] = obstacle
    best.loops = {each["name"]: obstacles[each["name"]] for each in loops}
    best.calls = {each["name"]: obstacles[each["name"]] for each in calls} | best.calls
    return best


def pipeline_task(callee: Callee, values: Json, origin: Json) -> Json:
    param = {ARGUMENTS: values or expression("dict()"), CALLER: origin}
    return {"pipeline": {"file": f"{callee.name}.yaml", "param": param}}


def _calls_in(activities: Sequence[Json], definition: Definition, setting: Setting) -> list[Json]:
    """The calls of imported pipelines."""
    return [
        each
        for each in with_inner(activities)
        if definition.callees.get(key(each["name"])) in setting.callees
    ]


def _leaves(activities: Sequence[Json]) -> list[str]:
    awaited = {need for each in activities for need in needs(each)}
    return [each["name"] for each in activities if key(each["name"]) not in awaited]


def _check_alone(definition: Definition, activity: Json) -> None:
    activities = definition.properties["activities"]
    if definition.obstacle:
        raise definition.obstacle
    if not any(activity is each for each in activities):
        outer = next(each for each in activities if any(activity is inner for inner in with_inner([each])))
        remedy = "Move it to a pipeline of its own, and import that."
        raise Obstacle(
            f"it stands inside {outer['name']!r}, which stays in the factory.",
            remedy
            if activity["type"] == "ForEach"
            else "Call it from the pipeline itself, or from a loop or an If whose results nothing else reads.",
        )
    if is_inactive(activity):
        raise Obstacle("it is deactivated.", "Activate it.")
    inside = {each["type"] for each in with_inner(settings(activity).get("activities") or [])}
    if activity["type"] == "ForEach" and inside <= _ONLY_COMPUTE:
        raise Obstacle("it only computes variables, so slots would gain it nothing.", "It can stay as it is.")
    if len(activities) > MOST_ACTIVITIES:
        raise Obstacle(f"its pipeline has more than {MOST_ACTIVITIES} activities.", "Split the pipeline.")


def _items_text(loop: Json) -> str:
    items = settings(loop).get("items")
    if not isinstance(text := items.get("value") if isinstance(items, dict) else items, str):
        raise Obstacle("its items are not an expression.", "Correct the pipeline.")
    return text


def _plain_parameter(text: str) -> Reference | None:
    """The reference, where an argument only names a parameter or a field of one, which slotwise reads by itself."""
    found = None if "?" in text else whole_reference(f"@{text}")
    return found if found and found.root == "pipeline" and key(found.name) == "parameters" else None


class _Translator:
    def __init__(
        self, definition: Definition, start: Start, setting: Setting, moved: Collection[str]
    ) -> None:
        self._definition, self._start, self._setting = definition, start, setting
        self._result = Translation()
        self._declared = definition.properties.get("parameters") or {}
        # For each loop or call whose items or arguments the factory must evaluate, the activity that does so.
        self._evaluated: dict[str, str] = {}
        # The If Conditions that move as loops do, for the sake of the calls in them.
        self._conditions: set[str] = set()
        activities = [
            each
            for activity in definition.properties["activities"]
            for each in (self._after_its_values(activity) if activity["name"] in moved else [activity])
        ]
        self._parts = cut(activities, [key(name) for name in moved])
        taken = ["outcome"]
        for part in self._parts:
            own = [each for each in part.activities if each["name"] not in self._evaluated.values()]
            part.name = slug(_leaves(own or part.activities)[-1].removeprefix("slotwise "), taken)
            taken.append(part.name)
            if part.is_call:
                part.returned_by = self._callee(part.activities[0]).returned_by
        self._secrets = Secrets(definition, activities)
        self._variables = Variables(definition.properties.get("variables") or {}, self._parts, self._secrets)

    def run(self, name: str) -> Translation:
        tasks: list[Json] = []
        # Later parts go first, because they decide what the earlier ones hand on.
        for part in reversed(self._parts):
            is_read = any(path[:3] == ("tasks", part.name, "activities") for path in references(tasks))
            tasks.insert(0, self._task(part, is_read))
        if failure := hidden_failure(self._parts):
            tasks.append({"name": "outcome", "run_on": "always", "expect": expression(f"not ({failure})")})
        self._result.notes += [
            f"The items of a parallel loop raced for the variable {variable}. Each now has its own."
            for variable in self._variables.no_longer_shared
        ]
        setters = [part for part in self._parts if any(map(sets_return_value, with_inner(part.activities)))]
        if len(setters) == 1 and (part := setters[0]).is_plain and part.is_fatal and not part.is_loop:
            self._result.returned_by = part.name
        description = description_of_file(self._definition.name)
        self._result.document = {"name": name, "description": description, **self._start.keys, "tasks": tasks}
        return self._result

    def _callee(self, call: Json) -> Callee:
        return self._setting.callees[self._definition.callees[key(call["name"])]]

    def _after_its_values(self, activity: Json) -> list[Json]:
        """A loop or a call, after an activity that evaluates what slotwise cannot read by itself."""
        if activity["type"] == "IfCondition":
            self._conditions.add(activity["name"])
            activity = as_loop(activity)
        if activity["type"] == "ForEach":
            what, found = "items", whole_reference(text := _items_text(activity))
            if found and self._is_direct(found):
                return [activity]
        else:
            callee = self._definition.callees[key(activity["name"])]
            check_call(activity, callee, self._callee(activity))
            computed = [
                each for each in arguments(activity, callee)[1].values() if not _plain_parameter(each)
            ]
            if not computed:
                return [activity]
            what, text = "arguments", f"@createArray({', '.join(computed)})"
        others = self._definition.properties["activities"]
        taken = [*self._evaluated.values(), *(each["name"] for each in with_inner(others))]
        name = self._evaluated[activity["name"]] = activity_name(f"{what} of {activity['name']}", taken)
        # An error in that expression fails the activity itself, which matters where another waits for that.
        is_handled = any(
            needs(each).get(key(activity["name"]), {"Succeeded"}) != {"Succeeded"} for each in others
        )
        return [
            set_variable(name, _SCRATCH, text, activity.get("dependsOn") or []),
            {**activity, "dependsOn": after(name, condition="Completed" if is_handled else "Succeeded")},
        ]

    def _is_direct(self, found: Reference) -> bool:
        first = key("".join(found.path[:1]))
        if found.root == "pipeline":
            types = {key(name): str(spec.get("type")).lower() for name, spec in self._declared.items()}
            return key(found.name) == "parameters" and types.get(first) in ("array", "object")
        return found.root == "variables" or (found.root == "activity" and first == "output")

    def _inputs(self, part: Part, name: str = INPUT) -> Inputs:
        return Inputs(self._definition, self._start, self._parts, part, self._variables, self._secrets, name)

    def _task(self, part: Part, is_read: bool) -> Json:
        """`is_read` says that later tasks read the outputs of the part's activities."""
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
        if part.is_call:
            return task | self._timeout(part) | self._call(part)
        if part.is_loop:
            task |= self._loop_keys(part) | self._timeout(part)
            if call := self._body_as_a_file(part, is_read):
                return task | call
            if part.activities[0]["name"] in self._conditions:
                raise Obstacle("none of the calls in it can move.")
        return task | self._in_the_factory(part, is_read)

    def _in_the_factory(self, part: Part, is_read: bool) -> Json:
        inputs = self._inputs(part)
        taken = [*self._setting.taken_pipelines, *self._result.pipelines]
        name = unused(f"{self._setting.name}_{part.name}".replace("-", "_"), taken, "_")
        properties = self._properties(part, inputs)
        self._secrets.hide(properties["activities"], is_read)
        properties["parameters"][MARKER] = {"type": "string", "defaultValue": ""}
        check_limits(properties)
        if self._definition.kind != "fabric":
            properties |= {"folder": {"name": FOLDER}, "annotations": [MADE_BY_IMPORT]}
        self._result.pipelines[name] = {"name": name, "properties": properties}
        if part.is_loop:
            self._result.bodies[part.activities[0]["name"]] = name
        target, block = _KEYS[self._definition.kind]
        call = {target: name, block: as_text(self._setting.block)}
        if any(path[:2] == ("run", "id") for path in references(inputs.values)):
            note = "Where it reads a run's id, it gets that of Prefect's run, which Azure does not know."
            self._result.notes += [] if note in self._result.notes else [note]
        return {self._definition.kind: call | ({"param": inputs.param} if inputs.param else {})}

    def _call(self, part: Part) -> Json:
        call, inputs = part.activities[0], self._inputs(part)
        constants, expressions = arguments(call, self._definition.callees[key(call["name"])])
        values = {name: expression(literal(value)) for name, value in constants.items()}
        position = 0
        for name, text in expressions.items():
            if found := _plain_parameter(text):
                values[name] = expression(inputs.direct(found))
            else:
                values[name] = expression(f"{inputs.direct(self._evaluated_for(call))}[{position}]")
                position += 1
        return self._running(
            self._callee(call), values, starts.origin_of_a_call(self._definition, self._start)
        )

    def _body_as_a_file(self, part: Part, is_read: bool) -> Json | None:
        """A body that calls an imported pipeline is translated like a pipeline, so that the call is made here."""
        loop, setting, result = part.activities[0], self._setting, self._result
        calls = [each["name"] for each in _calls_in([loop], self._definition, setting)]
        if is_read:
            why = f"it stands inside {loop['name']!r}, whose variables are used later."
            result.calls |= dict.fromkeys(calls, Obstacle(why, "Keep those values in a table."))
        if is_read or not calls:
            return None
        inputs = self._inputs(part, unused(_LOOP_INPUT, self._declared, "_"))
        body = replace(self._definition, properties=self._properties(part, inputs), triggers=[])
        files = setting.taken_files | {each["name"] for each in result.inner_documents}
        name = slug(f"{setting.name}-{part.name}", files)
        setting = replace(
            setting,
            name=name,
            taken_files=files | {name},
            taken_pipelines=setting.taken_pipelines | {*result.pipelines},
        )
        start = starts.as_called(body, run_id=f"parameters.{CALLER}.triggeredbypipelinerunid")
        inner = translate(body, start, name, setting)
        result.calls |= inner.calls
        if not inner.document:
            return None
        result.inner_documents += [inner.document, *inner.inner_documents]
        result.pipelines |= inner.pipelines
        result.bodies |= {} if loop["name"] in self._conditions else {loop["name"]: name}
        return self._running(inner.as_callee(), inputs.param, starts.origin_of_a_call(body, self._start))

    def _running(self, callee: Callee, values: Json, origin: Json) -> Json:
        self._result.depth = max(self._result.depth, callee.depth + 1)
        return pipeline_task(callee, values, origin)

    def _evaluated_for(self, activity: Json) -> Reference:
        return Reference("activity", self._evaluated[activity["name"]], ("output", "value"), True)

    def _loop_keys(self, part: Part) -> Json:
        own = settings(loop := part.activities[0])
        found = (
            self._evaluated_for(loop)
            if loop["name"] in self._evaluated
            else whole_reference(_items_text(loop))
        )
        assert found
        slots = 1 if own.get("isSequential") else own.get("batchCount") or BATCH_COUNT
        if not str(slots).isdecimal():
            raise Obstacle("its batch count is not a number.", "Give it one.")
        keys: Json = {"for_each": expression(self._inputs(part).direct(found))}
        return keys | ({"sequential": True} if int(slots) == 1 else {"concurrency": int(slots)})

    @staticmethod
    def _timeout(part: Part) -> Json:
        seconds = seconds_of(policy(part.activities[0]).get("timeout"))
        return {"timeout": seconds} if seconds else {}

    def _activities(self, part: Part, inputs: Inputs) -> list[Json]:
        """The part's own, between those that set its variables' first values and the one that hands their last on."""
        names = {key(each["name"]) for each in part.activities}
        own = [rewritten(each, inputs.rewrite) for each in part.activities]
        handed_on, first = self._variables.handed_on[part], list[Json]()
        for variable in self._variables.written_by(part):
            is_needed = variable in handed_on or inputs.variables_used[variable]
            if is_needed and variable != _SCRATCH and (value := inputs.first_value(variable)):
                name, taken = (
                    self._variables.name(variable),
                    [each["name"] for each in [*first, *with_inner(own)]],
                )
                first.append(set_variable(activity_name(f"take {name}", taken), name, f"@{value}", []))
        for activity in own:
            inside = [each for each in activity.get("dependsOn") or [] if key(each["activity"]) in names]
            activity["dependsOn"] = inside or after(*(each["name"] for each in first))
        if handed_on:
            values = ", ".join(f"variables({quoted(self._variables.name(each))})" for each in handed_on)
            own.append(set_variable(HAND_ON, _SCRATCH, f"@createArray({values})", after(*_leaves(own))))
        return [*first, *own]

    def _properties(self, part: Part, inputs: Inputs) -> Json:
        """The part, or a loop's body, as a pipeline of its own."""
        if part.is_loop:
            activities = [
                rewritten(each, inputs.rewrite) for each in settings(part.activities[0])["activities"]
            ]
        else:
            activities = self._activities(part, inputs)
        variables: dict[str, Any] = dict(
            self._variables.declared[each] for each in inputs.variables_used if each != _SCRATCH
        )
        if any(settings(each).get("variableName") == _SCRATCH for each in activities):
            variables[_SCRATCH] = {"type": "Array"}
        original = self._definition.properties
        return {
            "description": description_of_part(self._definition.name),
            "activities": activities,
            "parameters": {
                name: self._declared[name] if name in inputs.passed else {"type": "object"}
                for name in inputs.param
            },
            **({"variables": variables} if variables else {}),
            **({"libraryVariables": original["libraryVariables"]} if "libraryVariables" in original else {}),
        }
