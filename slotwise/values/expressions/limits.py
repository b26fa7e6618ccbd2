"""How much one expression may make and do, so that a huge value is refused before it fills memory or time."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from decimal import Decimal
from typing import Any

from slotwise.common.errors import SlotwiseError

MOST_DIGITS = 1000
MOST_CHARACTERS = 64 * 2**20
MOST_IN_A_RANGE = 100_000

# Work is counted in characters. Making or comparing one value costs as much as this many.
STEP = 32
# Any expression may do this much, and one that reads much data may also go through it several times.
_ALLOWANCE = 500_000 * STEP
_PASSES = 20


class Budget:
    def __init__(self, names: Mapping[str, Any]) -> None:
        self._left = _ALLOWANCE
        # The data is measured only when the allowance has run out, which is rare.
        self._unmeasured: object = names
        # For each list that `in` has searched: the list, which keeps its id in use, and its values by their kind.
        self.searched: dict[int, tuple[object, dict[object, Any]]] = {}

    def spend(self, amount: int) -> None:
        self._left -= amount
        if self._left < 0 and self._unmeasured:
            self._left += _PASSES * sum(_sizes(self._unmeasured))
            self._unmeasured = None
        if self._left < 0:
            raise too_large()


_current: ContextVar[Budget] = ContextVar("slotwise_expression_budget")


def budget() -> Budget:
    return _current.get(None) or Budget({})


@contextmanager
def limited(names: Mapping[str, Any]) -> Iterator[None]:
    token = _current.set(Budget(names))
    try:
        yield
    finally:
        _current.reset(token)


def paid_for(value: Any) -> Any:
    """The value, once its size has been taken from the budget."""
    spend = budget().spend
    for size in _sizes(value):
        spend(size)
    return value


def make_room(characters: int) -> None:
    """Called before making text that can be far longer than what it is made from."""
    if characters > MOST_CHARACTERS:
        raise too_large()
    budget().spend(characters)


def too_large() -> SlotwiseError:
    return SlotwiseError(
        "its result would be too large, or take too long to work out.", "Do this in a sql or python task."
    )


def too_many_digits() -> SlotwiseError:
    return SlotwiseError(f"a number in it is too large or too long: the limit is {MOST_DIGITS:,} digits.")


def _sizes(value: object) -> Iterator[int]:
    waiting = [value]
    while waiting:
        each = waiting.pop()
        if isinstance(each, str | bytes):
            yield STEP + len(each)
        elif isinstance(each, int):
            yield STEP + each.bit_length() // 3
        elif isinstance(each, Decimal):
            yield STEP + len(str(each)) + min(abs(each.adjusted()), MOST_DIGITS)
        else:
            yield STEP
            if isinstance(each, list | tuple):
                waiting += each
            elif isinstance(each, Mapping):
                waiting += [*each, *each.values()]
