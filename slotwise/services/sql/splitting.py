"""Cutting a script into statements, on the tokens of its dialect."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from sqlglot import Dialect, Tokenizer, TokenType
from sqlglot.errors import TokenError

from slotwise.common.errors import SlotwiseError

# Stands for any string or quoted name, so that none is ever taken for a keyword.
QUOTED = "'"
_QUOTED_TOKENS = {TokenType.IDENTIFIER, *(each for each in TokenType if each.name.endswith("STRING"))}

_CELL = re.compile(r"^-- COMMAND -{10}$", re.M)
_BARE_URL = re.compile(r"(?<=\s)(file://[^\s;'\"]+|(s3\w*|gcs|azure)://((?!\*/)[^\s;'\"$])+)", re.I)
_ROUTINES = {"PROCEDURE", "FUNCTION", "TRIGGER", "TASK", "EVENT"}
_TRANSACTION_WORDS = {"TRANSACTION", "TRAN", "WORK", "NAME", "ISOLATION", "READ"}
_TRANSACTION_WORDS |= {";", "DEFERRED", "IMMEDIATE", "EXCLUSIVE"}
# Next to these, BEGIN or END is a column's name.
_BEFORE_A_NAME = {"SELECT", ",", ".", "(", "=", "WHERE", "AND", "OR"}
_AFTER_A_NAME = {",", ".", ")", "=", "FROM", "AS"}
_LOOPS = {"IF", "LOOP", "WHILE", "FOR", "REPEAT"}


class Word(NamedTuple):
    # In upper case, or QUOTED.
    key: str
    # Without its quotes.
    text: str
    start: int
    end: int


class Unreadable(SlotwiseError):
    line = 1


def unreadable(script: str, position: int, message: str, remedy: str = "") -> Unreadable:
    error = Unreadable(message, remedy)
    error.line = script.count("\n", 0, position) + 1
    return error


def split(script: str, dialect: str) -> Iterator[list[Word]]:
    """Each statement's words, without its semicolon. Comments are no words."""
    current: list[Word] = []
    blocks: list[Word] = []
    awaits_body, depth = False, 0
    words = _words(script, dialect)
    for place, word in enumerate(words):
        if (
            current
            and dialect == "databricks"
            and not blocks
            and _CELL.search(script, current[-1].end, word.start)
        ):
            yield current
            current = []
        if word.key == ";" and not blocks and not awaits_body and not (depth and "RULE" in _head(current)):
            if current:
                yield current
            current, depth = [], 0
            continue
        before = current[-1].key if current else ";"
        after = words[place + 1].key if place + 1 < len(words) else ";"
        depth += (word.key == "(") - (word.key == ")")
        if word.key == "DECLARE" and dialect in ("snowflake", "oracle") and not blocks:
            awaits_body = not current or (before == "AS" and _is_routine(current))
        elif word.key == "BEGIN" and _opens_block(
            current, before, after, bool(blocks) or awaits_body, dialect
        ):
            blocks.append(word)
            awaits_body = False
        elif word.key == "CASE" and blocks and before not in ("END", ".") and after not in _AFTER_A_NAME:
            blocks.append(word)
        elif word.key == "END" and blocks and _closes(blocks[-1], before, after):
            blocks.pop()
        current.append(word)
    if blocks or awaits_body:
        raise unreadable(
            script,
            (blocks or current)[0].start,
            "this block has no END.",
            "A transaction starts with `BEGIN;`.",
        )
    if current:
        yield current


def _opens_block(current: Sequence[Word], before: str, after: str, inside: bool, dialect: str) -> bool:
    if after in _TRANSACTION_WORDS | _AFTER_A_NAME or before in _BEFORE_A_NAME:
        return False
    if dialect in ("postgres", "redshift", "duckdb"):
        return after == "ATOMIC"
    labelled = len(current) == 2 and before == ":"
    return inside or not current or labelled or _is_routine(current)


def _closes(block: Word, before: str, after: str) -> bool:
    if block.key == "CASE":
        return before not in _BEFORE_A_NAME and not (before == ";" and after in _LOOPS)
    return before in (";", "BEGIN", "ATOMIC") and after not in _LOOPS


def _is_routine(words: Sequence[Word]) -> bool:
    return words[0].key in ("CREATE", "ALTER", "WITH") and bool(_ROUTINES & _head(words))


def _head(words: Sequence[Word]) -> set[str]:
    return {word.key for word in words[:8]}


def _words(script: str, dialect: str) -> list[Word]:
    if dialect == "snowflake":
        # Neither `PUT file:///data/*.csv` nor `COPY INTO t FROM s3://bucket--a/` opens a comment.
        script = _BARE_URL.sub(lambda url: re.sub("[/-]", "_", url[0]), script)
    tokenizer = _tokenizer(dialect)(dialect=dialect)
    try:
        tokens = tokenizer.tokenize(script)
    except TokenError:
        read = tokenizer.tokens[-1].end + 1 if tokenizer.tokens else 0
        position = len(script) - len(script[read:].lstrip())
        raise unreadable(script, position, "a string, quoted name or comment is not closed.") from None
    return [
        Word(
            QUOTED if token.token_type in _QUOTED_TOKENS else token.text.upper(),
            token.text,
            token.start,
            token.end + 1,
        )
        for token in tokens
    ]


@cache
def _tokenizer(dialect: str) -> type[Tokenizer]:
    # sqlglot would fold all that follows CALL, SHOW and the like into one token, parameters included.
    changes: dict[str, object] = {"COMMANDS": set()}
    base = Dialect.get_or_raise(dialect).tokenizer_class
    if dialect == "databricks":
        # The body of a Python function or a metric view.
        changes["RAW_STRINGS"] = [*base.RAW_STRINGS, "$$"]
    return type("Tokenizer", (base,), changes)
