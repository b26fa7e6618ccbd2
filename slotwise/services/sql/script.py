"""A script file, read into statements."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from slotwise.common.digest import digest
from slotwise.common.errors import SlotwiseError
from slotwise.common.files import read_text
from slotwise.services.sql.binding import Marker, markers
from slotwise.services.sql.effects import QUERIES, Effect, Effects
from slotwise.services.sql.splitting import QUOTED, Unclosed, Word, split

MOST_BYTES = 8 * 2**20
MOST_STATEMENTS = 10_000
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

    @property
    def verb(self) -> str:
        return self.words[0].key

    @property
    def keys(self) -> set[str]:
        return {word.key for word in self.words}

    @property
    def is_query(self) -> bool:
        return self.effect == Effect.READ and self.verb in QUERIES

    @property
    def digest(self) -> str:
        """The same after a change of comments or layout."""
        origin = self.words[0].start
        return digest([self.text[word.start - origin : word.end - origin] for word in self.words])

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


def read_script(file: str, dialect: str) -> list[Statement]:
    text = read_text(Path(file).expanduser(), MOST_BYTES)
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise SlotwiseError(f"{file}:{line}: the text is not UTF-8.", "Save the file as UTF-8.")
    try:
        pieces = list(islice(split(text, dialect), MOST_STATEMENTS + 1))
    except Unclosed as error:
        line = text.count("\n", 0, error.position) + 1
        raise SlotwiseError(f"{file}:{line}: {error.message}", error.remedy) from None
    if not pieces:
        raise SlotwiseError(f"{file}:1: the file holds no statement.")
    if len(pieces) > MOST_STATEMENTS:
        raise SlotwiseError(
            f"{file}: there are more than {MOST_STATEMENTS:,} statements.",
            "Load data with COPY, or split the file.",
        )
    effects, statements, line, counted = Effects(dialect), [], 1, 0
    for words in pieces:
        line, counted = line + text.count("\n", counted, words[0].start), words[0].start
        own = text[words[0].start : words[-1].end]
        statements.append(
            Statement(own, f"{file}:{line}", words, list(markers(text, words)), *effects.of(words, own))
        )
    return statements
