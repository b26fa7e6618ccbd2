"""Putting the platform's `vars` into a pipeline before it is checked, so that any key can come from one."""

import re
from collections.abc import Mapping
from typing import Any

from slotwise.pipelines.language.document import Document, Map, Place, Scalar, Seq
from slotwise.pipelines.language.kinds import kinds
from slotwise.values.codec import as_text

_VARIABLE = re.compile(r"(?<!\$)\$\{\{\s*vars\.(\w+)\s*\}\}")


def put_in_variables(document: Document, variables: Mapping[str, Any]) -> None:
    def visit(node: Any, place: Place, line: int) -> Any:
        if _is_left_to_the_run(place):
            return node
        if isinstance(node, Map | Seq):
            for step, inner_line in node.lines.items():
                node[step] = visit(node[step], (*place, step), inner_line)  # type: ignore[index]
        elif isinstance(node, Scalar) and (names := _VARIABLE.findall(node)) and variables.keys() >= {*names}:
            if any(variables[name] is None for name in names) and not _may_be_left_out(node, place):
                return node
            if _VARIABLE.fullmatch(node):
                return _node(variables[names[0]], line)
            return Scalar(_VARIABLE.sub(lambda found: _escaped(variables[found[1]]), node))
        return node

    if variables:
        visit(document.root, (), 1)


def _is_left_to_the_run(place: Place) -> bool:
    """Conditions and parameters keep a value's type. In SQL an expression is a mistake, which the checks report."""
    if not (len(place) > 2 and place[0] == "tasks"):
        return False
    place = place[2:] if place[2] == "steps" and place[4:] else place
    kind = kinds().get(str(place[2]))
    if kind and place[3:]:
        return place[3] == "param" or not kind.takes_expression(place[3:])
    return place[2] in ("when", "expect")


def _may_be_left_out(text: str, place: Place) -> bool:
    """A null leaves out a key that has nothing else. Anywhere else it would become text, which the checks report."""
    return bool(_VARIABLE.fullmatch(text)) and isinstance(place[-1], str) and place[-2:-1] != ("env",)


def _node(value: Any, line: int) -> Any:
    node: Any
    if isinstance(value, dict):
        node = Map({key: _node(each, line) for key, each in value.items()})
        node.lines = dict.fromkeys(node, line)
    elif isinstance(value, list):
        node = Seq(_node(each, line) for each in value)
        node.lines = dict.fromkeys(range(len(node)), line)
    else:
        node = Scalar(_escaped(value))
        node.plain = not isinstance(value, str)
    return node


def _escaped(value: Any) -> str:
    return as_text(value).replace("${{", "$${{")
