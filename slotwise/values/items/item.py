"""One item, with the place that an error about it should name."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Item:
    values: Mapping[str, Any]
    # FILE:LINE, or the position in a list.
    place: str
    # The names of empty cells, which give way to a shared parameter.
    blank: frozenset[str] = frozenset()
