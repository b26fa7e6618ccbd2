"""Cutting a pipeline's activities into parts, each of which becomes one task, and the conditions between them.

Activities share a part only where the part's own outcome tells all that the others need to know of them.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from itertools import combinations

from slotwise.importers.adf.definition import SUCCEEDED, Json, Needs, Obstacle, key, needs

MOST_OUTCOME_CHARACTERS = 5000


@dataclass(eq=False)
class Part:
    activities: list[Json]
    # A part that is neither a loop nor a call of an imported pipeline runs in the factory, once.
    is_loop: bool
    is_call: bool
    name: str = ""
    # For a call, the task of the other pipeline whose output is its return value.
    returned_by: str | None = None
    # The parts that it depends on, and how each may have ended.
    gate: dict["Part", frozenset[str]] = field(default_factory=dict)
    followers: list["Part"] = field(default_factory=list)
    ancestors: set["Part"] = field(default_factory=set)
    # What is known of earlier parts whenever this one runs.
    facts: dict["Part", frozenset[str]] = field(default_factory=dict)
    # Whether its failure fails the run, whatever else happens.
    is_fatal: bool = True

    def surely_follows(self, other: "Part") -> bool:
        return self.facts.get(other) == SUCCEEDED

    def excludes(self, other: "Part") -> bool:
        """Whether at most one of the two can run."""
        return any(not ends & other.facts.get(part, ends) for part, ends in self.facts.items())

    @property
    def is_plain(self) -> bool:
        """Whether it simply runs after the success of all before it, as a task does by default."""
        earlier = [self, *self.ancestors]
        return all(
            ends == SUCCEEDED and need.is_fatal for part in earlier for need, ends in part.gate.items()
        )


def cut(activities: Sequence[Json], moved: Collection[str]) -> list[Part]:
    """The parts, each after those that it depends on. Each activity that is `moved` is a part alone."""
    graph = {key(each["name"]): needs(each) for each in activities}
    if unknown := {need for each in graph.values() for need in each} - graph.keys():
        raise Obstacle(
            f"an activity depends on {min(unknown)!r}, which does not exist.", "Correct the pipeline."
        )
    try:
        order = list(TopologicalSorter(graph).static_order())
    except CycleError:
        raise Obstacle("its activities depend on each other in a cycle.", "Correct the pipeline.") from None
    groups = _grouped({name: graph[name] for name in order}, moved)
    parts = []
    for group in groups:
        own = [each for each in activities if key(each["name"]) in group]
        is_moved, is_loop = not group.isdisjoint(moved), own[0]["type"] == "ForEach"
        parts.append(Part(own, is_moved and is_loop, is_moved and not is_loop))
    part_of = {name: part for group, part in zip(groups, parts, strict=True) for name in group}
    for group, part in zip(groups, parts, strict=True):
        part.gate = {part_of[need]: ends for need, ends in _gate(group, graph).items()}
    parts = list(TopologicalSorter({part: list(part.gate) for part in parts}).static_order())
    for part in parts:
        for need, ends in part.gate.items():
            need.followers.append(part)
            part.ancestors |= {need, *need.ancestors}
            for earlier, known in {**({} if "Skipped" in ends else need.facts), need: ends}.items():
                part.facts[earlier] = part.facts.get(earlier, known) & known
    _mark_fatal(parts)
    return parts


def condition(part: Part) -> str:
    """The part's gate as an expression."""
    return " and ".join(_state_in(need, ends) for need, ends in part.gate.items()) or "true"


def hidden_failure(parts: Sequence[Part]) -> str:
    """An expression that is true where a failure that is allowed fails the run all the same, or nothing.

    Data Factory judges a run by its leaves, and a skipped activity by those that it depends on.
    """
    skipped_over: dict[Part, str] = {}
    for part in parts:
        causes = []
        for need, ends in part.gate.items():
            # A part whose one dependency failed, and may fail, was not skipped.
            if not need.is_fatal and not ("Failed" in ends and len(part.gate) == 1):
                causes.append(_state_in(need, {"Failed"}))
            causes += filter(None, [skipped_over[need]])
        skipped_over[part] = f"({_state_in(part, {'Skipped'})} and ({' or '.join(causes)}))" if causes else ""
        if len(skipped_over[part]) > MOST_OUTCOME_CHARACTERS:
            raise Obstacle("its error paths are too tangled to judge the run's outcome by.", "Simplify them.")
    return " or ".join(skipped_over[part] for part in parts if skipped_over[part] and not part.followers)


def _state_in(part: Part, ends: Collection[str]) -> str:
    states = sorted({*ends, *(["UpstreamFailed"] if "Skipped" in ends else [])})
    return f"tasks.{part.name}.state " + (f"== {states[0]!r}" if len(states) == 1 else f"in {states}")


def _mark_fatal(parts: Sequence[Part]) -> None:
    # A part that is skipped passes a failure before it on to a leaf only if those after it are skipped too.
    reaches_a_leaf: dict[Part, bool] = {}
    for part in reversed(parts):
        onward = [each for each in part.followers if reaches_a_leaf[each]]
        reaches_a_leaf[part] = not part.followers or any("Skipped" not in each.gate[part] for each in onward)
        ends_in_fail = any(
            len(each.gate) == 1 and "Failed" in each.gate[part] and not each.followers and _always_fails(each)
            for each in part.followers
        )
        part.is_fatal = (
            not part.followers or ends_in_fail or any("Failed" not in each.gate[part] for each in onward)
        )


def _always_fails(part: Part) -> bool:
    return [(each["type"], each.get("state", "Active")) for each in part.activities] == [("Fail", "Active")]


def _grouped(graph: Mapping[str, Needs], moved: Collection[str]) -> list[frozenset[str]]:
    groups = [frozenset([name]) for name in graph]
    merged = True
    while merged:
        merged = False
        gone: set[frozenset[str]] = set()
        for first, second in combinations([group for group in groups if group.isdisjoint(moved)], 2):
            if not gone & {first, second} and _is_one_part(first | second, graph):
                gone |= {first, second}
                groups[groups.index(first)], merged = first | second, True
                groups.remove(second)
    return groups


def _gate(group: frozenset[str], graph: Mapping[str, Needs]) -> Needs:
    return next(graph[name] for name in graph if name in group and group.isdisjoint(graph[name]))


def _is_one_part(group: frozenset[str], graph: Mapping[str, Needs]) -> bool:
    gate = _gate(group, graph)
    inside = [ends for name in group for need, ends in graph[name].items() if need in group]
    for name in group:
        outside = {need: ends for need, ends in graph[name].items() if need not in group}
        is_first = len(outside) == len(graph[name])
        if (
            outside != gate
            if is_first
            else any(not gate.get(n) == ends == SUCCEEDED for n, ends in outside.items())
        ):
            return False
    if gate and any("Skipped" in ends for ends in inside):
        return False
    for name in graph.keys() - group:
        awaited = {need: ends for need, ends in graph[name].items() if need in group}
        if awaited and (
            {*inside, *awaited.values()} != {SUCCEEDED} or _with_earlier(awaited, group, graph) != group
        ):
            return False
    return True


def _with_earlier(names: Collection[str], group: frozenset[str], graph: Mapping[str, Needs]) -> set[str]:
    found = list(names)
    for name in found:
        found += [need for need in graph[name] if need in group and need not in found]
    return set(found)
