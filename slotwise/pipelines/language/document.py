"""Reading YAML into mappings, lists and text that know their lines.

Every value stays text, exactly as typed. Only the spec turns one into a number or a truth value.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import YAMLError

from slotwise.common.files import FileError, read_text
from slotwise.pipelines.language.problems import Problem

MOST_BYTES = 2**19
MOST_DEPTH = 32
MOST_VALUES = 100_000
MOST_CHARACTERS = 4_000_000

QUOTE = "Check the indentation, and put a value in quotes if it holds : # {{ or starts with a symbol."
_ESCAPE = re.compile(r"\\(u[0-9A-Fa-f]{4}|.)", re.S)

Place = Sequence[str | int]


class Scalar(str):
    """`plain` is without quotes. `typed` is the same text less the characters that were written as escapes."""

    plain = False
    typed = ""


class Map(dict[str, Any]):
    lines: dict[str | int, int]


class Seq(list[Any]):
    lines: dict[str | int, int]


@dataclass
class Document:
    """`root` is None where the file could not be read to its end."""

    path: Path
    root: Any = None
    problems: list[Problem] = field(default_factory=list)
    first_line: int = 1
    is_empty: bool = False

    def line(self, place: Place) -> int:
        """The line of a value, or of the nearest one around it that exists."""
        node, line = self.root, self.first_line
        for step in place:
            if isinstance(node, Map | Seq) and step in node.lines:
                node, line = node[step], node.lines[step]  # type: ignore[index]
            else:
                break
        return line

    def problem(self, place: Place, what: str, remedy: str) -> Problem:
        return Problem(str(self.path), self.line(place), what, remedy)


def at(node: Any, *place: str | int) -> Any:
    """The value at a place, or None where the file has something else on the way."""
    for step in place:
        node = node[step] if isinstance(node, Map | Seq) and step in node.lines else None  # type: ignore[index]
    return node


def is_null(value: object) -> bool:
    return value is None or (isinstance(value, Scalar) and value.plain and value.lower() in ("null", "~"))


def scalars(node: Any, *place: str | int) -> Iterator[tuple[Place, Scalar]]:
    if isinstance(node, Scalar):
        yield place, node
    elif isinstance(node, Map | Seq):
        for step in node.lines:
            yield from scalars(node[step], *place, step)  # type: ignore[index]


def read(path: Path) -> Document:
    document = Document(path)
    try:
        text = read_text(path, MOST_BYTES)
    except FileError as error:
        remedy = error.remedy or "Move long lists of items into a file."
        document.problems.append(Problem(str(path), error.line or 1, error.cause, remedy))
        return document
    reader = _YamlReader(document, text)
    try:
        document.root = reader.whole()
    except _Refused:
        pass
    except YAMLError as error:
        reader.note(*_syntax(error, text))
    except (ValueError, OverflowError, AssertionError):
        # The library lets these through for an escape past the end of Unicode, and for an unknown %YAML.
        reader.note(
            reader.line, "this is not valid YAML", "Check the escapes and directives on this line or below."
        )
    return document


class _Refused(Exception):
    pass


class _YamlReader:
    """Builds from the parser's events, so that a limit is met before the memory is spent."""

    def __init__(self, document: Document, text: str) -> None:
        self._document, self._text = document, text
        self._events = YAML(typ="safe", pure=True).parse(text)
        # Each anchor's value, and what one use of it adds: values, characters and depth.
        self._anchors: dict[str, tuple[Any, int, int, int]] = {}
        self._values = self._characters = self._deepest = 0
        self.line = 1

    def note(self, line: int, what: str, remedy: str) -> None:
        self._document.problems.append(Problem(str(self._document.path), line, what, remedy))

    def whole(self) -> Any:
        root = None
        while not isinstance(event := self._next(), events.StreamEndEvent):
            if isinstance(event, events.NodeEvent) and (value := self._node(event, 0)) is not None:
                if root is None:
                    root, self._document.first_line = value, event.start_mark.line + 1
                else:
                    self.note(
                        event.start_mark.line + 1, "a second document starts here", "Give it its own file."
                    )
        if root is None:
            self._document.is_empty = not self._document.problems
            self.note(1, "the file is empty", "`slotwise pipeline new NAME` writes one to start from.")
        return root

    def _next(self) -> Any:
        event = next(self._events)
        self.line = event.start_mark.line + 1
        return event

    def _node(self, event: Any, depth: int) -> Any:
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._refuse(
                    f"*{event.anchor} is an alias of nothing above it", "If it is text, put it in quotes."
                )
            value, values, characters, height = self._anchors[event.anchor]
            self._count(values, characters, depth + height)
            return value
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            self.note(
                self.line,
                f"the tag {event.tag} is not allowed: YAML holds no code",
                "Write out the value that it stands for, or put the text in quotes.",
            )
        values, characters, deepest, self._deepest = self._values, self._characters, self._deepest, 0
        self._count(1, len(getattr(event, "value", "")), depth)
        if isinstance(event, events.ScalarEvent):
            value = self._scalar(event)
        else:
            value = (self._map if isinstance(event, events.MappingStartEvent) else self._seq)(depth + 1)
        if event.anchor:
            added = (self._values - values, self._characters - characters, self._deepest - depth)
            self._anchors[event.anchor] = (value, *added)
        self._deepest = max(self._deepest, deepest)
        return value

    def _scalar(self, event: Any) -> Scalar | None:
        if not event.value and not event.style:
            return None
        # JSON writes a character past U+FFFF as two escapes.
        text = event.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        if "\0" in text or text.count("\ufffd") > event.value.count("\ufffd"):
            self.note(self.line, "an escape here is NUL or half of a character", "Remove it.")
        value = Scalar(text)
        value.plain, value.typed = not event.style and not event.tag, text
        if event.style == '"':
            value.typed = _ESCAPE.sub(
                "_", self._text[event.start_mark.index : event.end_mark.index].partition('"')[2][:-1]
            )
        return value

    def _seq(self, depth: int) -> Seq:
        found = Seq()
        found.lines = {}
        while not isinstance(event := self._next(), events.SequenceEndEvent):
            found.lines[len(found)] = self.line
            found.append(self._node(event, depth))
        return found

    def _map(self, depth: int) -> Map:
        found, merged = Map(), []
        found.lines = {}
        while not isinstance(event := self._next(), events.MappingEndEvent):
            line, key = self.line, self._node(event, depth)
            value = self._node(self._next(), depth)
            if not isinstance(key, Scalar):
                self.note(
                    line, "a key must be text", "If this is a value that starts with {{, put it in quotes."
                )
            elif key == "<<" and key.plain:
                for source in value if isinstance(value, Seq) else [value]:
                    if isinstance(source, Map):
                        merged.append(source)
                    else:
                        self.note(line, "<< takes a mapping", "Give it an alias of one, as in `<<: *common`.")
            elif key in found:
                self.note(
                    line,
                    f"duplicate key {key!r}, first given on line {found.lines[key]}",
                    "Merge the two. If a new entry of a list starts here, put '- ' before it.",
                )
            else:
                found[str(key)], found.lines[str(key)] = value, line
        for source in merged:
            for name in [name for name in source if name not in found]:
                found[name], found.lines[name] = source[name], source.lines[name]
        return found

    def _count(self, values: int, characters: int, depth: int) -> None:
        self._values += values
        self._characters += characters
        self._deepest = max(self._deepest, depth)
        if depth > MOST_DEPTH:
            raise self._refuse(f"the nesting is deeper than the limit of {MOST_DEPTH} levels", "Flatten it.")
        if self._values > MOST_VALUES or self._characters > MOST_CHARACTERS:
            raise self._refuse(
                f"with its aliases expanded, the file passes the limit of {MOST_VALUES:,} values "
                f"or {MOST_CHARACTERS:,} characters",
                "Use fewer aliases, and move long lists of items into a file.",
            )

    def _refuse(self, what: str, remedy: str) -> _Refused:
        self.note(self.line, what, remedy)
        return _Refused()


def _syntax(error: Any, text: str) -> tuple[int, str, str]:
    mark = getattr(error, "problem_mark", None)
    if mark is None:
        line = text.count("\n", 0, getattr(error, "position", 0)) + 1
        return line, "this line holds a control character", "Type the line again."
    what, line = f"this is not valid YAML: {error.problem}", mark.line + 1
    if error.context_mark and re.search("flow|quoted|simple key", error.context):
        # An open bracket or quote is only missed further down.
        opened = error.context_mark.line + 1
        what, line = (what if opened == line else f"{what} on line {line}"), opened
    if "\xa0" in text:
        spaced = text.count("\n", 0, text.index("\xa0")) + 1
        return (
            line,
            what,
            f"Line {spaced} has a no-break space, as in text pasted from a web page: type it again.",
        )
    if "'`'" in what:
        return line, what, "Remove any line of ```, and put a value that starts with ` in quotes."
    if "'\\t'" in what:
        return line, what, "Indent with spaces, not tabs."
    if "escape" in what:
        return line, what, "Put text with backslashes in 'single quotes'."
    return line, what, QUOTE
