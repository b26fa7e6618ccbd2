"""What pg_dump and psql put in a script beside SQL: the rows of a COPY, and lines that begin with a backslash."""

import re
from collections.abc import Sequence

from slotwise.services.sql.splitting import Unreadable, Word, unreadable

_COPY = re.compile(r"^COPY\b[^;]*\bFROM\s+STDIN\b[^;]*;(?=[ \t]*(--.*)?$)", re.I | re.M)
_END_OF_ROWS = re.compile(r"^\\\.\r?$", re.M)
# The first two only forbid psql's other commands, none of which slotwise runs. It always stops at an error.
_GUARD = re.compile(r"^\\((un)?restrict \w+|set ON_ERROR_STOP (on|1|true))[ \t]*$", re.M)
_COMMAND = re.compile(r"\\([A-Za-z_]+|\S?)")
_REMEDIES = {
    ("c", "connect"): "It changes the database. Make the lines below it a script of their own, "
    "and run that with a --connection to the other database.",
    (
        "i",
        "ir",
        "include",
        "include_relative",
    ): "It runs another file. Put that file's statements in its place.",
    (
        "copy",
    ): "It moves rows to or from a file. Write COPY ... FROM stdin with the rows below it, or use --output.",
    (
        "echo",
        "qecho",
        "warn",
        "timing",
        "pset",
        "x",
        "a",
        "t",
    ): "It only changes what psql prints, so remove it.",
}
_OTHER_COMMAND = (
    "The script may do something else without it. Write the same in SQL, or run the script with psql."
)


def refuse_commands(script: str, words: Sequence[Word], dialect: str) -> None:
    """A command such as \\gexec may also end a statement. In other dialects a backslash there can be SQL."""
    for word in words if dialect == "postgres" else words[:1]:
        if word.key == "\\" and (command := _COMMAND.match(script, word.start)):
            remedy = next((text for names, text in _REMEDIES.items() if command[1] in names), _OTHER_COMMAND)
            raise unreadable(script, word.start, f"{command[0]} is a command of psql, and not SQL.", remedy)


def take_rows_out(script: str) -> tuple[str, dict[int, str]]:
    """The SQL alone, each line in its place, and each COPY's rows by the position of its semicolon in that SQL."""
    pieces, rows, read, written = [], {}, 0, 0
    while copy := _COPY.search(script, read):
        begin = script.find("\n", copy.end()) + 1
        pieces.append(_GUARD.sub(lambda line: " " * len(line[0]), script[read : begin or len(script)]))
        if not (end := begin and _END_OF_ROWS.search(script, begin)):
            raise _cut_short(script, copy.start())
        data = rows[written + copy.end() - read - 1] = script[begin : end.start()]
        pieces.append("\n" * data.count("\n"))
        written, read = written + len(pieces[-2]) + len(pieces[-1]), end.end()
    pieces.append(_GUARD.sub(lambda line: " " * len(line[0]), script[read:]))
    return "".join(pieces), rows


def _cut_short(script: str, position: int) -> Unreadable:
    return unreadable(
        script, position, "the rows of this COPY have no end line, \\.", "The file may be cut short."
    )
