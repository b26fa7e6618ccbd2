"""Following a pipeline's secrets through its variables and activities. None may pass through Prefect.

The policy `secureOutput` belongs to one activity, and does not follow the value.
"""

import json
import re
from collections.abc import Collection, Sequence

from slotwise.importers.adf.definition import (
    Definition,
    Json,
    Obstacle,
    branches,
    key,
    policy,
    sets_return_value,
    settings,
    with_inner,
    written_variable,
)
from slotwise.importers.adf.references import Reference, references

_SOURCES = re.compile(r"vault\.(azure|usgovcloudapi)|/secrets/|/oauth2/|list\w*(Keys|Sas|Secrets)", re.I)
# These use a secret to reach data, and give only that data. Any other may echo it, or trade it for a token.
_GIVE_DATA = ("Lookup", "Copy", "GetMetadata", "Script", "Delete")
# Data Factory documents no policy for these, so their outputs cannot be hidden.
_WITHOUT_POLICY = ("Filter", "AppendVariable")
_REMEDY = "Fetch the secret inside the loop, or next to the activity that needs it."


class Secrets:
    def __init__(
        self, definition: Definition, activities: Sequence[Json], callers: Collection[Definition] = ()
    ) -> None:
        self._definition, self._callers = definition, callers
        declared = definition.properties.get("parameters") or {}
        self._parameters = {
            key(name): name
            for name, spec in declared.items()
            if str(spec.get("type")).lower() == "securestring"
        }
        # For each activity whose output is secret, and each variable, the name of the secret's source.
        self._outputs: dict[str, str] = {}
        self._variables: dict[str, str] = {}
        known = None
        while known != len(self._outputs):
            known = len(self._outputs)
            self._follow(activities, None)
        self.is_returned = any(
            sets_return_value(each) and key(each["name"]) in self._outputs for each in with_inner(activities)
        )

    def refuse_output(self, activity: Json) -> None:
        if source := self._outputs.get(key(activity["name"])):
            what = "is a secret" if source == activity["name"] else f"may hold the secret of {source!r}"
            raise Obstacle(
                f"the output of {activity['name']!r} {what}, and would be stored in Prefect.", _REMEDY
            )

    def refuse_variable(self, name: str) -> None:
        if source := self._variables.get(key(name)):
            raise Obstacle(
                f"the variable {name!r} may hold the secret of {source!r}, and would be stored in Prefect.",
                _REMEDY,
            )

    def hide(self, activities: Sequence[Json], is_read: bool) -> None:
        """Mark as secure what holds a secret. With `is_read`, slotwise reads the record of these activities' runs."""
        for activity in with_inner(activities):
            if key(activity["name"]) not in self._outputs:
                continue
            if activity["type"] not in (*_WITHOUT_POLICY, "Fail", "ExecutePipeline"):
                activity["policy"] = {**policy(activity), "secureInput": True, "secureOutput": True}
            elif is_read and not policy(activity).get("secureOutput"):
                self.refuse_output(activity)

    def _follow(self, activities: Sequence[Json], item: str | None) -> None:
        for activity in activities:
            sources = (self._source_of(each, item) for each in references(activity, inner=False))
            read = next(filter(None, sources), None)
            for branch in branches(activity):
                self._follow(branch, read if activity["type"] == "ForEach" else item)
            passed_on = None if branches(activity) or activity["type"] in _GIVE_DATA else read
            if source := passed_on or (activity["name"] if self._is_source(activity) else None):
                self._outputs.setdefault(key(activity["name"]), source)
                if variable := written_variable(activity):
                    self._variables.setdefault(variable, source)

    def _source_of(self, found: Reference, item: str | None) -> str | None:
        first = key("".join(found.path[:1]))
        if found.root == "variables":
            return self._variables.get(key(found.name))
        if found.root == "activity":
            return None if first in ("status", "error") else self._outputs.get(key(found.name))
        if found.root == "pipeline":
            return self._parameters.get(first) if key(found.name) == "parameters" else None
        return item

    def _is_source(self, activity: Json) -> bool:
        if policy(activity).get("secureOutput"):
            return True
        if activity["type"] in ("SetVariable", "AppendVariable"):
            return bool(policy(activity).get("secureInput"))
        if activity["type"] == "WebActivity":
            own = settings(activity)
            return bool(
                _SOURCES.search(
                    json.dumps([own.get("url"), own.get("relativeUrl"), own.get("authentication")])
                )
            )
        callee = self._definition.callees.get(key(activity["name"]))
        if not callee or callee in self._callers:
            return False
        theirs = callee.properties["activities"]
        try:
            is_set = any(map(sets_return_value, with_inner(theirs)))
            return is_set and Secrets(callee, theirs, [*self._callers, self._definition]).is_returned
        except Obstacle:
            # What cannot be followed may be a secret.
            return True


def refuse_masked(node: object) -> None:
    """A factory gives a SecureString back as asterisks, which a copy would take for the password."""
    if isinstance(node, dict):
        if str(node.get("type")).lower() == "securestring" and not str(node.get("value") or "").strip("*"):
            raise Obstacle(
                "an activity holds a SecureString, whose value the factory does not give out.",
                "Move the value to Key Vault, and refer to it there.",
            )
        node = list(node.values())
    for inner in node if isinstance(node, list) else ():
        refuse_masked(inner)
