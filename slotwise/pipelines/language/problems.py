"""What is wrong with a file, where, and what to do about it."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches

from slotwise.common.errors import SlotwiseError
from slotwise.common.text import count

MOST_CHOICES = 25


@dataclass(frozen=True, order=True)
class Problem:
    file: str
    line: int
    what: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.what}\n  {self.remedy}"


class Invalid(ValueError):
    """One value's fault, raised where its line is not known."""

    def __init__(self, what: str, remedy: str) -> None:
        super().__init__(what)
        self.what, self.remedy = what, remedy


class BadFiles(SlotwiseError):
    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = sorted(set(problems))
        files = count(len({problem.file for problem in self.problems}), "file")
        super().__init__(
            "\n".join([f"{count(len(self.problems), 'problem')} in {files}.", *map(str, self.problems)])
        )


def closest(word: str, choices: Iterable[str]) -> str | None:
    by_folded = {choice.casefold(): choice for choice in choices}
    found = get_close_matches(word[:100].casefold(), by_folded, n=1, cutoff=0.7)
    return by_folded[found[0]] if found else None


def suggest(word: str, choices: Iterable[str], otherwise: str = "Remove it.") -> str:
    choices = list(choices)
    if close := closest(word, choices):
        return f"Did you mean {close!r}?"
    return f"Use one of: {', '.join(choices[:MOST_CHOICES])}." if choices else otherwise
