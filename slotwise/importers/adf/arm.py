"""The resources of an ARM template, with the expressions that build their text worked out."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from slotwise.importers.adf.definition import Json, Obstacle

MOST_CHARACTERS = 4_000_000
_TOKEN = re.compile(r"\s*('(?:[^']|'')*+'|-?\d+|[\w$]+|\S)")
_REMEDY = "Export the pipeline from the deployed factory, or give the parameter a default value."


def _format(pattern: str, *values: Any) -> str:
    return re.sub(
        r"\{\{|\}\}|\{(\d+)\}", lambda found: str(values[int(found[1])]) if found[1] else found[0][0], pattern
    )


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "concat": lambda *parts: (
        [x for part in parts for x in part] if isinstance(parts[0], list) else "".join(map(str, parts))
    ),
    "format": _format,
    "replace": lambda text, old, new: text.replace(old, new),
    "tolower": str.lower,
    "toupper": str.upper,
    "trim": str.strip,
    "string": lambda value: value if isinstance(value, str) else json.dumps(value, separators=(",", ":")),
    "int": int,
    "json": json.loads,
    "createarray": lambda *values: list(values),
    "equals": lambda first, second: first == second,
    "not": lambda value: not value,
    "empty": lambda value: not value,
    "if": lambda condition, yes, no: yes if condition else no,
    "true": lambda: True,
    "false": lambda: False,
}


class Template:
    """`given` has a function for each parameter that gets a value from outside."""

    def __init__(self, template: Json, given: Mapping[str, Callable[[], Any]]) -> None:
        self._template, self._given = template, {name.casefold(): value for name, value in given.items()}
        self.outputs = template.get("outputs") or {}
        self._known: dict[tuple[str, str], Any] = {}
        # The parameters with no value whose own names have stood in for the names of linked services or pipelines.
        self.assumed: set[str] = set()
        self._is_in_a_name = False

    def resources(self) -> Iterator[tuple["Template", Json]]:
        """Every resource, with those of nested templates, and the template in whose terms it is written."""
        waiting = self._listed()
        for resource in waiting:
            waiting += resource.get("resources") or []
            properties = resource.get("properties")
            if isinstance(properties, dict) and isinstance(inner := properties.get("template"), dict):
                if (properties.get("expressionEvaluationOptions") or {}).get("scope") == "inner":
                    yield from self._nested(resource).resources()
                else:
                    waiting += inner.get("resources") or []
            else:
                yield self, resource

    def name_of(self, resource: Json) -> str:
        """A resource's name begins with its factory's, which need not be known."""
        try:
            return str(self.resolved(resource.get("name"), "referenceName")).rpartition("/")[2]
        except Obstacle:
            return "_".join(re.findall(r"'/([^']+)'", str(resource.get("name")))) or "pipeline"

    def resolved(self, node: Any, key: str = "") -> Any:
        if isinstance(node, dict):
            return {name: self.resolved(value, name) for name, value in node.items()}
        if isinstance(node, list):
            return [self.resolved(each) for each in node]
        if not (isinstance(node, str) and node.startswith("[") and node.endswith("]")):
            return node
        if node.startswith("[["):
            return node[1:]
        # A gallery template asks for the names of what it refers to only when it is used.
        outer, self._is_in_a_name = self._is_in_a_name, key == "referenceName"
        try:
            tokens = _TOKEN.findall(node[1:-1])[::-1]
            value = self._value(tokens)
            if tokens:
                raise ValueError(tokens[-1])
            return value
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            raise Obstacle(
                f"its ARM template builds a value that cannot be worked out: {node[:80]}", _REMEDY
            ) from None
        finally:
            self._is_in_a_name = outer

    def _listed(self) -> list[Json]:
        listed = self._template.get("resources") or []
        return list(listed.values() if isinstance(listed, dict) else listed)

    def _nested(self, deployment: Json) -> "Template":
        values = (deployment["properties"].get("parameters") or {}).items()
        given = {name: partial(lambda each: self.resolved(each)["value"], each) for name, each in values}
        return Template(deployment["properties"]["template"], given)

    def _call(self, name: str, arguments: list[Any]) -> Any:
        if name in ("parameters", "variables"):
            return self._named(name, *arguments)
        if name == "resourceid" and arguments[0] == "Microsoft.Resources/deployments":
            return {each["name"]: each for each in self._listed()}[arguments[1]]
        if name == "reference":
            return _Outputs(self._nested(arguments[0]))
        if name in _FUNCTIONS:
            return _FUNCTIONS[name](*arguments)
        # Bicep compiles its own functions into the template.
        own = {
            f"{n['namespace']}.{m}".lower(): f
            for n in self._template["functions"]
            for m, f in n["members"].items()
        }
        names = [each["name"] for each in own[name]["parameters"]]
        body = {
            "parameters": {each: {"defaultValue": ""} for each in names},
            "functions": self._template["functions"],
        }
        given = {
            each: partial(lambda value: value, value) for each, value in zip(names, arguments, strict=True)
        }
        return Template(body, given).resolved(own[name]["output"]["value"])

    def _value(self, tokens: list[str]) -> Any:
        token = tokens.pop()
        value: Any
        if token.startswith("'"):
            value = token[1:-1].replace("''", "'")
        elif re.fullmatch(r"-?\d+", token):
            value = int(token)
        else:
            arguments: list[Any] = []
            while tokens[-1] == ".":
                token += tokens.pop() + tokens.pop()
            if tokens.pop() != "(":
                raise ValueError(token)
            while tokens[-1] != ")":
                arguments.append(self._value(tokens))
                if tokens[-1] == ",":
                    tokens.pop()
            tokens.pop()
            value = self._call(token.lower(), arguments)
        while tokens and tokens[-1] in (".", "["):
            value = (
                value[tokens.pop()] if tokens.pop() == "." else value[(self._value(tokens), tokens.pop())[0]]
            )
        if isinstance(value, str | list) and len(value) > MOST_CHARACTERS:
            raise ValueError("too long")
        return value

    def _named(self, section: str, name: str) -> Any:
        if (known := (section, name.casefold())) not in self._known:
            spec = {each.casefold(): value for each, value in self._template[section].items()}[known[1]]
            if section == "variables":
                self._known[known] = self.resolved(spec)
            elif str(spec.get("type")).lower().startswith("secure"):
                raise Obstacle(f"its ARM template puts the secure parameter {name!r} into it.", _REMEDY)
            elif known[1] in self._given:
                try:
                    self._known[known] = self._given[known[1]]()
                except Obstacle:
                    return self._open(name)
            elif "defaultValue" in spec:
                self._known[known] = self.resolved(spec["defaultValue"])
            else:
                return self._open(name)
        return self._known[known]

    def _open(self, name: str) -> str:
        if not self._is_in_a_name:
            raise Obstacle(f"the parameter {name!r} of its ARM template has no value.", _REMEDY)
        self.assumed.add(name)
        return name


class _Outputs:
    """What reference() gives for a nested template. Each output is worked out only if it is read."""

    def __init__(self, template: Template) -> None:
        self._template = template

    def __getitem__(self, name: str) -> Any:
        return self if name == "outputs" else self._template.resolved(self._template.outputs[name])
