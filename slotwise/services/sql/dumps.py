"""What pg_dump and psql put in a script beside SQL: the rows of a COPY, and lines that begin with a backslash."""

import re

from slotwise.services.sql.splitting import Unreadable, unreadable

_COPY = re.compile(r"^COPY\b[^;]*\bFROM\s+STDIN\b[^;]*;(?=[ \t]*(--.*)?$)", re.I | re.M)
_END_OF_ROWS = re.compile(r"^\\\.\r?$", re.M)
# These only forbid psql's other commands, none of which slotwise runs.
_GUARD = re.compile(r"^\\(un)?restrict \w+[ \t]*$", re.M)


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
