"""A script file, read into statements."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

from slotwise.common.digest import digest
from slotwise.common.errors import SlotwiseError
from slotwise.common.files import UTF_8, read_text
from slotwise.services.sql.binding import Marker, markers
from slotwise.services.sql.dumps import refuse_commands, take_rows_out
from slotwise.services.sql.effects import QUERIES, Effect, Effects
from slotwise.services.sql.splitting import QUOTED, Unreadable, Word, split, unreadable
from slotwise.services.sql.templates import refuse_templates

MOST_BYTES = 256 * 2**20
# The rows of a COPY do not count.
MOST_CHARACTERS_OF_SQL = 16 * 2**20
MOST_STATEMENTS = 100_000
# The name of the file in which a script from standard input is kept.
STANDARD_INPUT = "(standard input)"
_SPLIT = (
    "Load data with COPY, or split the file between transactions and repeat its USE and SET in each part."
)
_NAMES_A_SECRET = re.compile(
    r"\w*(PASSWORD|SECRET|TOKEN|CREDENTIALS?|_KEY|CONNECTION_STRING)|IDENTIFIED|ATTACH"
)


@dataclass(frozen=True)
class Statement:
    text: str
    # FILE:LINE
    place: str
    words: Sequence[Word]
    markers: Sequence[Marker]
    effect: Effect
    # The temporary object or variable that it makes or changes.
    session_object: str | None
    # The rows that follow a COPY FROM STDIN.
    rows: str | None = None

    @property
    def verb(self) -> str:
        return self.words[0].key

    @cached_property
    def keys(self) -> set[str]:
        return {word.key for word in self.words}

    @property
    def is_query(self) -> bool:
        return self.effect == Effect.READ and self.verb in QUERIES

    @property
    def is_plain_insert(self) -> bool:
        """Whether it only adds the rows that it spells out to a real table, as a dump's statements do."""
        is_write = (
            self.verb == "INSERT"
            and self.effect == Effect.WRITE
            and not (self.markers or self.session_object)
        )
        return is_write and "VALUES" in self.keys and not self.keys & {"SELECT", "RETURNING", ";"}

    @cached_property
    def digest(self) -> str:
        """The same after a change of comments or layout."""
        origin = self.words[0].start
        words = [self.text[word.start - origin : word.end - origin] for word in self.words]
        return digest(words if self.rows is None else [*words, self.rows])

    @property
    def secrets(self) -> Iterator[str]:
        """The strings that follow PASSWORD and the like. Engines quote a statement in their errors."""
        for place, word in enumerate(self.words):
            if word.key == QUOTED and len(word.text) > 3 and self.effect != Effect.READ:
                before = self.words[max(0, place - 2) : place]
                if any(_NAMES_A_SECRET.fullmatch(other.key) for other in before):
                    yield word.text


def needed(statements: Sequence[Statement]) -> dict[str, str]:
    """The names that must be given a value, each with the place that first uses it."""
    return {m.name: each.place for each in reversed(statements) for m in each.markers if not m.optional}


def require_one_query(statements: Sequence[Statement]) -> Statement:
    if len(statements) != 1 or statements[0].effect != Effect.READ:
        raise SlotwiseError(
            f"{statements[-1].place}: this must be one query that only reads, because it is sent again and again.",
            "A call of a function that is not built in counts as a write. If it only reads, put it in a view.",
        )
    return statements[0]


def read_script(file: str, dialect: str, encoding: str = UTF_8) -> list[Statement]:
    return parse_script(script_text(file, encoding), script_name(file), dialect)


def script_text(file: str, encoding: str = UTF_8) -> str:
    text = read_text(Path(file).expanduser(), MOST_BYTES, encoding, newline="")
    # In a file whose own lines end with a line feed, a carriage return belongs to a value.
    return re.sub(r"\r\n?", "\n", text) if re.match(r"[^\n]*\r", text) else text


def script_name(file: str) -> str:
    """The name under which errors speak of the file."""
    return STANDARD_INPUT if Path(file).name == STANDARD_INPUT else file


def parse_script(text: str, name: str, dialect: str) -> list[Statement]:
    try:
        if "\0" in text:
            raise unreadable(text, text.index("\0"), "the SQL holds a zero byte.")
        text, copied = take_rows_out(text) if dialect == "postgres" else (text, {})
        if len(text) - text.count("\n") > MOST_CHARACTERS_OF_SQL:
            raise SlotwiseError(
                f"{name}: the SQL is larger than {MOST_CHARACTERS_OF_SQL // 2**20} MiB.", _SPLIT
            )
        refuse_templates(text, name)
        pieces = list(islice(split(text, dialect), MOST_STATEMENTS + 1))
        for words in pieces:
            refuse_commands(text, words, dialect)
    except Unreadable as error:
        raise SlotwiseError(f"{name}:{error.line}: {error.message}", error.remedy) from None
    if not pieces:
        raise SlotwiseError(f"{name}:1: the file holds no statement.")
    if len(pieces) > MOST_STATEMENTS:
        raise SlotwiseError(f"{name}: there are more than {MOST_STATEMENTS:,} statements.", _SPLIT)
    effects, statements, line, counted = Effects(dialect), [], 1, 0
    for words in pieces:
        line, counted = line + text.count("\n", counted, words[0].start), words[0].start
        own, place = text[words[0].start : words[-1].end], f"{name}:{line}"
        rows = copied.pop(text.find(";", words[-1].end), None) if copied else None
        if rows is None and words[0].key == "COPY" and "STDIN" in (word.key for word in words):
            raise SlotwiseError(
                f"{place}: slotwise finds no rows for this COPY.",
                "On PostgreSQL, begin a line with COPY, and put the rows below it as pg_dump does.",
            )
        statements.append(
            Statement(own, place, words, list(markers(text, words, dialect)), *effects.of(words, own), rows)
        )
    for position in copied:
        line = text.count("\n", 0, position) + 1
        raise SlotwiseError(
            f"{name}:{line}: this COPY is inside a string or a comment, yet rows seem to follow it.",
            "Look for an open quote above it. In a comment or a function's body, put a space before COPY.",
        )
    return statements
