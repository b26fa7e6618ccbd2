"""Users' text on its way into a terminal, a page or a spreadsheet, where it must stay text."""

import re
from collections.abc import Iterable, Sequence

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# An underscore inside a word is no markup, and nor is a colon before a space. Prefect's old UI spells entities out.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~#!$@]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|:(?! )")
# The starts of a tag, a Slack command, a mention and a Markdown link's address, and the end of a Slack link's.
_CHAT_MARKUP = re.compile(r"<(?=[^\s=])|[!@](?=\w)|\](?=[(:])|(?<=\w):(?=//\S*\s*\|)")
_DATA_LINE = re.compile(r"\n *\| .*")
_EXPRESSION_ERROR = re.compile(r"(\$\{\{ [^{}]* \}\}): .*")
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?([eE][-+]?\d+)?")


def printable(text: object) -> str:
    """Spell out the control characters that a terminal would obey."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text).replace("\r\n", "\n"))


def markdown(text: object) -> str:
    """One line of Markdown that shows `text` as it is, in a table cell too."""
    return _MARKUP.sub(lambda match: f"&#{ord(match[0])};", " ".join(printable(text).split()))


def markdown_table(columns: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    lines = [map(markdown, columns), ["---"] * len(columns), *(map(markdown, row) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def chat(text: str) -> str:
    """Text that looks the same in any chat or e-mail, but calls nobody and disguises no link.

    A webhook does not say which markup it reads, so each is broken with a space of no width, and not escaped.
    """
    return _CHAT_MARKUP.sub("\\g<0>\u200b", printable(text))


def data_lines(text: str) -> str:
    """Values to end an error with. They are marked, because an error is stored and passed on as plain text."""
    return "".join(f"\n  | {line}" for line in text.splitlines())


def without_data(error: str) -> str:
    """An error without its `data_lines`, and without the cause of an expression's fault, which may quote a value."""
    return _EXPRESSION_ERROR.sub(r"\1 failed.", _DATA_LINE.sub("", error))


def cell(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula. `from_cell` takes it off again.

    Text that would look as if it had been given one, such as '=x, gets another. A SQL literal such as '-5 days'
    is left alone in both directions, so a formula that ends with an apostrophe gets two.
    """
    if not _is_formula(text.lstrip("'")) or _is_literal(text):
        return text
    return f"''{text}" if _is_literal(f"'{text}") else f"'{text}"


def from_cell(text: str) -> str:
    if not text.startswith("'") or not _is_formula(text.lstrip("'")) or _is_literal(text):
        return text
    return text[2:] if _is_literal(text[1:]) else text[1:]


def _is_formula(text: str) -> bool:
    return text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text)


def _is_literal(text: str) -> bool:
    return text.startswith("'") and not text.startswith("''") and text.endswith("'")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def progress_bar(done: int, total: int, width: int = 20) -> str:
    return f"[{'#' * (width * done // total):-<{width}}]"


def duration(seconds: float) -> str:
    if seconds < 600:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
