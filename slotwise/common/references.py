"""`${{ parameters.NAME }}` and `${{ item.FIELD }}`: the only text that is not passed on as typed."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from slotwise.common.errors import SlotwiseError

# The field under which a list of plain values holds each, so that `${{ item }}` is `${{ item.item }}`.
BARE = "item"
FORMS = "Write ${{ parameters.NAME }} or ${{ item.FIELD }}, or $${{ to keep the text ${{ as it is."

_REFERENCE = re.compile(r"\$(\$?)\{\{(?:([^{}]*)\}\})?")


def references(value: object) -> Iterator[tuple[str, str]]:
    """Each reference anywhere in `value`, as its scope and its name."""
    if isinstance(value, str):
        yield from (_parts(m[2]) for m in _REFERENCE.finditer(value) if not m[1] and m[2] is not None)
    elif isinstance(value, Mapping | list):
        for inner in value.values() if isinstance(value, Mapping) else value:
            yield from references(inner)


def fill(value: Any, parameters: Mapping[str, Any], item: Mapping[str, Any]) -> Any:
    """Put values in the place of references, in one pass: what is put in is never read as a reference."""
    if isinstance(value, Mapping):
        return {key: fill(inner, parameters, item) for key, inner in value.items()}
    if isinstance(value, list):
        return [fill(inner, parameters, item) for inner in value]

    def replace(match: re.Match[str]) -> str:
        if match[1] or match[2] is None:
            return match[0][len(match[1]) :]
        scope, name = _parts(match[2])
        values = {"parameters": parameters, "item": item}.get(scope)
        if values is None or name not in values:
            remedy = FORMS if values is None else f"There are: {', '.join(values) or 'none'}."
            raise SlotwiseError(f"nothing is known as {match[0]}.", remedy)
        return as_text(values[name])

    return _REFERENCE.sub(replace, value) if isinstance(value, str) else value


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _parts(inside: str) -> tuple[str, str]:
    scope, _, name = inside.strip().partition(".")
    return scope, name or (BARE if scope == "item" else "")
