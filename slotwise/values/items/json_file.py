"""Items as JSON: a list of objects, objects one after another, or the output of a Data Factory Lookup."""

import json
import re
import sys
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Any

from slotwise.common.files import file_error
from slotwise.values.items.item import Item

# A Lookup returns no more rows than this, and does not say that it has dropped the others.
LOOKUP_LIMIT = 5000
# What the monitoring page shows in a Lookup's output beside its rows.
_LOOKUP_EXTRAS = {"effectiveIntegrationRuntime", "billingReference", "durationInQueue"}
_SPACE = re.compile(r"\s*")


def json_items(text: str, path: Path) -> Iterator[Item]:
    reader = _JsonReader(text, path)
    try:
        yield from reader.items()
    except json.JSONDecodeError as error:
        raise file_error(path, error.lineno, f"this is not valid JSON: {error.msg}") from None
    except RecursionError:
        raise file_error(path, reader.line, "the item is nested too deeply") from None
    except ValueError as error:
        raise file_error(path, reader.line, str(error)) from None


class _JsonReader:
    """Decodes the items one by one, to learn the line of each."""

    def __init__(self, text: str, path: Path) -> None:
        self._text, self._path = text, path
        self._decoder = json.JSONDecoder(
            object_pairs_hook=_unique, parse_float=_exact, parse_constant=_not_a_number
        )
        self._position = self._counted_to = 0
        # The line on which the latest item begins.
        self.line = 1

    def items(self) -> Iterator[Item]:
        if self._take("["):
            yield from self._rest_of_list()
            if not self._at_end():
                raise json.JSONDecodeError("Text follows the list", self._text, self._position)
        while not self._at_end():
            start, item = self._position, self._item()
            yield from self._unwrapped(item, start)

    def _unwrapped(self, item: Item, start: int) -> Iterator[Item]:
        """The rows of a Lookup's output. Any other object is itself an item."""
        values = item.values
        names = values.keys() - _LOOKUP_EXTRAS
        if names == {"firstRow"} and isinstance(values["firstRow"], dict):
            yield Item(values["firstRow"], item.place)
        elif names == {"count", "value"} and isinstance(values["value"], list):
            self._check_whole(values["count"], len(values["value"]))
            end, self._position = self._position, start
            self._enter_list("value")
            yield from self._rest_of_list()
            self._position = end
        elif names or not values:
            # A Lookup of the first row that finds none has only its extras, and is no item.
            yield item

    def _check_whole(self, count: object, rows: int) -> None:
        if count != rows:
            cause = f"the Lookup's count is {count!r}, but its value lists {rows:,}"
            raise file_error(self._path, self.line, cause, "Copy the whole of the Lookup's output.")
        if rows == LOOKUP_LIMIT:
            raise file_error(
                self._path,
                self.line,
                f"the Lookup has exactly {rows:,} rows, which is its limit, so it has probably dropped others",
                "Run the Lookup's query with `slotwise sql --output items.json`, which has no such limit.",
            )

    def _enter_list(self, name: str) -> None:
        """Move from the start of an object, which is known to be valid, into the list that it holds as `name`."""
        self._take("{")
        while self._value() != name:
            self._take(":")
            self._value()
            self._take(",")
        self._take(":")
        self._take("[")

    def _rest_of_list(self) -> Iterator[Item]:
        while not self._take("]"):
            yield self._item()
            if not self._take(",") and not self._text.startswith("]", self._position):
                raise json.JSONDecodeError("Expecting ',' or ']'", self._text, self._position)

    def _item(self) -> Item:
        self._skip_space()
        self.line += self._text.count("\n", self._counted_to, self._position)
        self._counted_to = self._position
        if not isinstance(values := self._value(), dict):
            raise ValueError('an item must be an object, such as {"table": "orders"}')
        return Item(values, f"{self._path}:{self.line}")

    def _value(self) -> Any:
        self._skip_space()
        value, self._position = self._decoder.raw_decode(self._text, self._position)
        return value

    def _take(self, mark: str) -> bool:
        self._skip_space()
        found = self._text.startswith(mark, self._position)
        self._position += found
        return found

    def _at_end(self) -> bool:
        self._skip_space()
        return self._position == len(self._text)

    def _skip_space(self) -> None:
        self._position = _SPACE.match(self._text, self._position).end()  # type: ignore[union-attr]


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(values := {sys.intern(name): value for name, value in pairs}) < len(pairs):
        raise ValueError(
            f"the name {Counter(name for name, _ in pairs).most_common(1)[0][0]!r} is given twice"
        )
    return values


def _exact(text: str) -> float | str:
    """A number with more digits than a float holds stays text, so that none is lost."""
    try:
        return number if Decimal(repr(number := float(text))) == Decimal(text) else text
    except InvalidOperation:
        return text


def _not_a_number(word: str) -> None:
    raise ValueError(f"{word} is not a JSON value")
