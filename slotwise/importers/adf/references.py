"""Finding and rewriting what Data Factory's expressions refer to. Only a reference's root is ever changed."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from slotwise.importers.adf.definition import INNER, Json, Obstacle

TEXT = r"'(?:[^']|'')*+'"
_STEP = rf"\s*\??\s*(?:\.\s*(\w+)|\[\s*({TEXT})\s*\])"
_TOKEN = re.compile(
    rf"{TEXT}|(?<![\w.])(?:(?P<item>item)\s*\(\s*\)|(?P<named>activity|variables)\s*\(\s*(?P<name>{TEXT})\s*\)"
    rf"|(?P<pipeline>pipeline)\s*\(\s*\)(?P<step>{_STEP})|(?P<other>activity|variables|pipeline|trigger|items?)\s*\()",
    re.I,
)
_INTERPOLATION = re.compile(rf"@@|@\{{((?:{TEXT}|[^'}}])*+)\}}")
# Data Factory reads no expression under these keys of an activity.
_NOT_EVALUATED = ("name", "description", "dependsOn", "type")


class Reference(NamedTuple):
    # item, activity, variables or pipeline
    root: str
    # The activity, the variable, or the field of pipeline().
    name: str
    # The fields that follow it, as far as they are spelt out.
    path: tuple[str, ...]
    # Whether the reference and those fields are the whole expression.
    is_whole: bool


# Gives the text to put in the place of a reference's root, or None to leave it.
Rewriter = Callable[[Reference], str | None]


def rewritten(activity: Json, rewrite: Rewriter, inner: bool = True) -> Json:
    """A copy of the activity. Without `inner`, the activities inside it are not looked at."""

    def visit(node: Any, rewrite: Rewriter) -> Any:
        if isinstance(node, str):
            return rewritten_text(node, rewrite)
        if isinstance(node, dict):
            return {name: visit(value, rewrite) for name, value in node.items()}
        return [visit(each, rewrite) for each in node] if isinstance(node, list) else node

    def setting(name: str, value: Any) -> Any:
        if name in INNER and isinstance(value, list):
            return [rewritten(each, rewrite) for each in value] if inner else value
        if name == "cases" and activity["type"] == "Switch":
            return [
                {**case, "activities": setting("activities", case.get("activities") or [])} for case in value
            ]
        if name == "condition" and activity["type"] == "Filter":
            # In a Filter's condition, item() is the Filter's own.
            return visit(value, lambda found: None if found.root == "item" else rewrite(found))
        return visit(value, rewrite)

    def field(name: str, value: Any) -> Any:
        if name == "typeProperties" and value:
            return {each: setting(each, inside) for each, inside in value.items()}
        return value if name in _NOT_EVALUATED else visit(value, rewrite)

    return {name: field(name, value) for name, value in activity.items()}


def rewritten_text(text: str, rewrite: Rewriter) -> str:
    if text.startswith("@@"):
        return text
    if text.startswith("@") and not text.startswith("@{"):
        return "@" + _rewritten_expression(text[1:], rewrite)
    return _INTERPOLATION.sub(
        lambda found: found[0] if found[1] is None else f"@{{{_rewritten_expression(found[1], rewrite)}}}",
        text,
    )


def references(activity: Json, inner: bool = True) -> list[Reference]:
    found: list[Reference] = []
    rewritten(activity, found.append, inner)
    return found


def whole_reference(text: object) -> Reference | None:
    """The reference, where the text is an expression that holds nothing else."""
    found: list[Reference] = []
    if isinstance(text, str) and re.match("@[^@{]", text):
        rewritten_text(text, found.append)
    return found[0] if found and found[0].is_whole else None


def quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def unquoted(text: str) -> str:
    return text[1:-1].replace("''", "'")


def as_expression(text: str) -> str:
    """An expression, without its @, for any text that the factory evaluates."""
    if text.startswith("@@"):
        return quoted(text[1:])
    if text.startswith("@") and not text.startswith("@{"):
        return text[1:]
    pieces, position = [], 0
    for found in _INTERPOLATION.finditer(text):
        # Before a brace, two signs stand for one.
        is_escape = text.startswith("{", found.end())
        own = quoted("@" if is_escape else "@@") if found[1] is None else f"string({found[1]})"
        pieces += [quoted(text[position : found.start()]), own]
        position = found.end()
    pieces = [each for each in [*pieces, quoted(text[position:])] if each != "''"]
    return pieces[0] if len(pieces) == 1 else f"concat({', '.join(pieces)})"


def _rewritten_expression(expression: str, rewrite: Rewriter) -> str:
    def replace(found: re.Match[str]) -> str:
        if found["other"]:
            raise Obstacle(
                f"an expression calls {found['other']}() in a way that cannot be followed: {expression.strip()[:80]}",
                "Spell the name out, or set a variable to the value before the loop.",
            )
        if not (root := found["item"] or found["named"] or found["pipeline"]):
            return found[0]
        name = next(_steps(found["step"]))[0] if found["step"] else unquoted(found["name"] or "''")
        steps = list(_steps(expression[found.end() :]))
        rest = expression[found.end() + (steps[-1][1] if steps else 0) :]
        is_whole = not (expression[: found.start()] + rest).strip()
        new = rewrite(Reference(root.lower(), name, tuple(step for step, _ in steps), is_whole))
        return found[0] if new is None else new

    return _TOKEN.sub(replace, expression)


def _steps(text: str) -> Iterator[tuple[str, int]]:
    """Each field that the text begins with, and where it ends."""
    position = 0
    while found := re.compile(_STEP).match(text, position):
        yield found[1] or unquoted(found[2]), (position := found.end())
