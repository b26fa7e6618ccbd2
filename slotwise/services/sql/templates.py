"""Finding a template of Airflow, dbt or a pipeline's YAML in a script, where it would be sent as that very text."""

import re

from slotwise.common.errors import SlotwiseError

_PIECE = re.compile(r"--[^\n]*|/\*.*?\*/|(?P<string>'(?:[^']|'')*+')|\$?\{\{[^{}]*\}\}", re.S)
_TEMPLATE = re.compile(r"\$?\{\{-?\s*(?P<name>[^\W\d][\w.]*)[^{}]*\}\}")
_KNOWN = re.compile(
    r"(prev_|next_)?(ds|ts|execution_date)(_nodash\w*)?|logical_date|data_interval_\w+|run_id|ref|source|env_var|var"
    r"|(params|macros|var|dag_run|ti|task_instance|logical_date|execution_date|data_interval_\w+)\..*"
)


def refuse_templates(script: str, name: str) -> None:
    """A string may hold `Dear {{ name }}` or the array `{{a},{b}}` on purpose, so only the clear cases count."""
    for piece in _PIECE.finditer(script) if "{{" in script else ():
        if piece[0].startswith(("--", "/*")):
            continue
        for found in _TEMPLATE.finditer(piece[0]):
            is_whole = found[0] == piece[0].strip("'") and found[0].startswith("{{ ")
            is_whole = is_whole and not script[max(piece.start() - 20, 0) : piece.start()].rstrip().endswith(
                "||"
            )
            if is_whole or found[0].startswith("$") or _KNOWN.fullmatch(found["name"]):
                line = script.count("\n", 0, piece.start() + found.start()) + 1
                marker = found["name"].rpartition(".")[2]
                raise SlotwiseError(
                    f"{name}:{line}: {found[0]} is a template, which is not filled in inside SQL.",
                    f"Write :{marker} with no quotes around it, and give it a value with `param`. "
                    "If the text itself is meant, write its first brace apart, as in '{' || '{ ...'.",
                )
