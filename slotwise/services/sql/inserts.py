"""Telling the INSERTs that write the same rows whichever transaction they run in.

The statements of a group share one `now()`, and after a failure some run twice. So a statement may join one only
if nothing is computed for it: not in its own values, not by a column's default, and not by a trigger.
"""

import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from slotwise.services.sql.script import Statement
from slotwise.services.sql.splitting import QUOTED, Unreadable, Word, split

_CONSTANT_WORDS = {"NULL", "TRUE", "FALSE", "ARRAY", "CAST", "AS", "DATE", "TIME", "TIMESTAMP", "INTERVAL"}
_CONSTANT_WORDS |= {"VARYING", "PRECISION", "WITH", "WITHOUT", "ZONE", "ON", "CONFLICT", "DO", "NOTHING"}
_CONSTANT_WORDS |= {",", "(", ")", "[", "]", "-", "+", ".", "::"}
# PostgreSQL reads these texts as the transaction's own date or time.
_CLOCK = re.compile(r"\b(now|today|tomorrow|yesterday)\b", re.I)


class Column(NamedTuple):
    name: str
    # The SQL of its default.
    default: str | None


class Insert(NamedTuple):
    # As the statement spells it.
    table: str
    # In lower case. There are none where the values go by position.
    names: list[str]
    width: int

    def leaves_out(self, columns: Sequence[Column]) -> list[Column]:
        if not self.names:
            return list(columns[self.width :])
        return [column for column in columns if column.name.lower() not in self.names]


def constant_insert(statement: Statement) -> Insert | None:
    """What a plain INSERT fills, or None unless all its values are constants."""
    words, keys = statement.words, [word.key for word in statement.words]
    values = keys.index("VALUES")
    head = keys.index("OVERRIDING") if "OVERRIDING" in keys[:values] else values
    opening = keys.index("(") if "(" in keys[:head] else head
    is_a_name = opening % 2 == 1 and opening > 2 and set(keys[3:opening:2]) <= {"."}
    if keys[1] != "INTO" or not is_a_name or not _are_constant(words[values + 1 :]):
        return None
    table = statement.text[words[2].start - words[0].start : words[opening - 1].end - words[0].start]
    return Insert(
        table, [word.text.lower() for word in words[opening + 1 : head : 2]], _width(keys[values + 1 :])
    )


@cache
def is_constant(expression: str, dialect: str) -> bool:
    try:
        return all(map(_are_constant, split(expression, dialect)))
    except Unreadable:
        return False


def _are_constant(words: Sequence[Word]) -> bool:
    before = ""
    for word in words:
        if word.key == QUOTED:
            if _CLOCK.search(word.text):
                return False
        elif (word.key == "(" and before == QUOTED) or not (
            word.key in _CONSTANT_WORDS or word.key[0].isdigit() or before in ("::", "AS")
        ):
            return False
        before = word.key
    return True


def _width(keys: Sequence[str]) -> int:
    """The number of values in the first row."""
    depth, width = 0, 1
    for key in keys:
        depth += (key in ("(", "[")) - (key in (")", "]"))
        if not depth:
            break
        width += key == "," and depth == 1
    return width
