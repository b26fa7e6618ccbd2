"""Values and names as they are written in a slotwise expression."""

import json
from typing import Any


def literal(value: Any) -> str:
    """An expression cannot hold a brace, so one in text is escaped."""
    if isinstance(value, str):
        escaped = json.dumps(value, ensure_ascii=False)[1:-1].replace('\\"', '"').replace("'", "\\'")
        return "'" + escaped.replace("{", "\\u007b").replace("}", "\\u007d") + "'"
    if isinstance(value, dict):
        return f"({literal(json.dumps(value))} | from_json)"
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    return "none" if value is None else json.dumps(value)


def fields(*names: str) -> str:
    return "".join(
        f".{name}" if name.isidentifier() and name.isascii() else f"[{literal(name)}]" for name in names
    )


def expression(text: str) -> str:
    return f"${{{{ {text} }}}}"


def as_text(text: str) -> str:
    return text.replace("${{", "$${{")
