"""A pipeline's variables across its parts: the value that each part begins with, and what each hands on."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from graphlib import TopologicalSorter
from itertools import combinations

from slotwise.importers.adf.definition import (
    SUCCEEDED,
    Json,
    Obstacle,
    branches,
    is_sequential,
    key,
    needs,
    settings,
    with_inner,
    written_variable,
)
from slotwise.importers.adf.literals import fields, literal
from slotwise.importers.adf.parts import Part
from slotwise.importers.adf.references import references
from slotwise.importers.adf.secrecy import Secrets

# The activity at the end of a part whose output holds the variables that later parts use.
HAND_ON = "slotwise hand on"
_EMPTY = {"string": "", "boolean": False, "bool": False, "array": [], "integer": 0}
_USE_A_TABLE = "Keep that value in a table or a file, or leave this loop in the factory."


class Variables:
    def __init__(self, declared: Mapping[str, Json], parts: Sequence[Part], secrets: Secrets) -> None:
        self.declared = {key(name): (name, spec) for name, spec in declared.items()}
        self._parts, self._secrets = parts, secrets
        self._writers = {part: _writers(part) for part in parts}
        # For each part, the variables whose final values it must hand on.
        self.handed_on: dict[Part, list[str]] = defaultdict(list)
        # The variables that a parallel loop's items share by a race, and that each item now has for itself.
        self.no_longer_shared: list[str] = []
        for part in filter(lambda each: each.is_loop, parts):
            body = settings(part.activities[0])["activities"]
            for name in sorted(_read_before_set(body, frozenset()) & self._writers[part].keys()):
                is_appended = any(each["type"] == "AppendVariable" for each in self._writers[part][name])
                if is_sequential(part.activities[0]) or is_appended or self.before(part, name):
                    raise Obstacle(
                        f"the variable {self.name(name)!r} is carried from one item to the next.",
                        _USE_A_TABLE,
                    )
                self.no_longer_shared.append(self.name(name))

    def name(self, variable: str) -> str:
        if variable not in self.declared:
            raise Obstacle(f"the variable {variable!r} is not declared.", "Correct the pipeline.")
        return self.declared[variable][0]

    def written_by(self, part: Part) -> list[str]:
        return list(self._writers[part])

    def before(self, reader: Part, variable: str, is_read: bool = True) -> str | None:
        """An expression for the value that the part begins with, or None where no earlier part writes it."""
        writers = [part for part in self._parts if variable in self._writers[part] and part is not reader]
        earlier = [part for part in writers if part in reader.ancestors]
        pairs = [*combinations(earlier, 2), *((part, reader) for part in writers if is_read)]
        for first, second in pairs:
            if not (first in second.ancestors or second in first.ancestors or first.excludes(second)):
                raise Obstacle(
                    f"branches that run side by side share the variable {self.name(variable)!r}.",
                    "Give each branch a variable of its own.",
                )
        if earlier:
            self._secrets.refuse_variable(self.name(variable))
        spec = self.declared[key(self.name(variable))][1]
        value = literal(spec.get("defaultValue", _EMPTY.get(str(spec.get("type")).lower())))
        for part in earlier:
            if not part.is_loop and "Failed" not in reader.facts.get(part, {"Failed"}):
                value = self._handed_on_by(part, reader, variable, value)
            else:
                value = self._from_its_writers(part, reader, variable, value)
        return value if earlier else None

    def _handed_on_by(self, part: Part, reader: Part, variable: str, before: str) -> str:
        handed_on = self.handed_on[part]
        handed_on += [] if variable in handed_on else [variable]
        value = f"tasks.{part.name}.activities{fields(HAND_ON)}.value[{handed_on.index(variable)}]"
        if reader.surely_follows(part):
            return value
        return f"({value} if tasks.{part.name}.state == 'Succeeded' else {before})"

    def _from_its_writers(self, part: Part, reader: Part, variable: str, before: str) -> str:
        """A loop's items and a part that fails hand nothing on, so the value is read from the writers' own outputs."""
        writers = self._writers[part][variable]
        own = settings(part.activities[0])["activities"] if part.is_loop else part.activities
        repeated = list(
            with_inner([each for each in with_inner(own) if each["type"] in ("Until", "ForEach")])
        )
        if (
            len({each["type"] for each in writers}) > 1
            or (part.is_loop and is_sequential(part.activities[0]) and len(writers) > 1)
            or any(each in repeated for each in writers)
        ):
            raise Obstacle(
                f"the variable {self.name(variable)!r} is used later, and the order of its writes cannot be told.",
                _USE_A_TABLE,
            )
        runs = f"tasks.{part.name}.activities" if part.is_loop else f"[tasks.{part.name}.activities]"
        if "Skipped" in reader.facts.get(part, {"Skipped"}):
            runs = f"({runs} if tasks.{part.name}.state in ['Succeeded', 'Failed'] else [])"
        values = " + ".join(
            f"({runs} | selectattr({literal(each['name'])}, 'defined') "
            f"| map(attribute={literal(each['name'] + '.value')}) | list)"
            for each in writers
        )
        return (
            f"({before} + {values})"
            if writers[0]["type"] == "AppendVariable"
            else f"([{before}] + {values})[-1]"
        )


def _writers(part: Part) -> dict[str, list[Json]]:
    found: dict[str, list[Json]] = defaultdict(list)
    for activity in with_inner(_in_order(part.activities)):
        if variable := written_variable(activity):
            found[variable].append(activity)
    return dict(found)


def _in_order(activities: Sequence[Json]) -> list[Json]:
    by_name = {key(each["name"]): each for each in activities}
    order = TopologicalSorter({name: list(needs(each)) for name, each in by_name.items()}).static_order()
    return [by_name[name] for name in order if name in by_name]


def _read_before_set(activities: Sequence[Json], already_set: frozenset[str]) -> set[str]:
    """The variables that one item may read without having set them itself."""
    found: set[str] = set()
    at_start: dict[str, frozenset[str]] = {}
    at_success: dict[str, frozenset[str]] = {}
    for activity in _in_order(activities):
        known = already_set.union(
            *(
                (at_success if ends == SUCCEEDED else at_start).get(need, ())
                for need, ends in needs(activity).items()
                if "Skipped" not in ends
            )
        )
        found |= {
            key(each.name) for each in references(activity, inner=False) if each.root == "variables"
        } - known
        found.update(*(_read_before_set(branch, known) for branch in branches(activity)))
        at_start[key(activity["name"])], at_success[key(activity["name"])] = (
            known,
            known | _surely_set(activity),
        )
    return found


def _surely_set(activity: Json) -> set[str]:
    """The variables that have been set once the activity has succeeded."""
    if activity["type"] == "SetVariable":
        return set(filter(None, [written_variable(activity)]))
    ways = branches(activity)
    if activity["type"] != "IfCondition" or len(ways) < 2:
        return set()
    plain = [way if all({*needs(each).values()} <= {SUCCEEDED} for each in way) else [] for way in ways]
    return set.intersection(*(set().union(*map(_surely_set, way)) for way in plain))
