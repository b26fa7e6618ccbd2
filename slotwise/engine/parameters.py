"""Turning shared parameters and items into each run's parameters, with every mistake found before any starts."""

import math
from collections.abc import Callable, Collection, Mapping
from difflib import get_close_matches
from typing import Any, TypeVar

from slotwise.common.errors import SlotwiseError
from slotwise.engine.plan import Policy
from slotwise.engine.units import Work
from slotwise.service import Parameters
from slotwise.values.items import Item

T = TypeVar("T")

MOST_PROBLEMS = 10


def laid_over(
    work: Work, policy: Policy, target: str, names: Collection[str] | None, prepare: Callable[[Parameters], T]
) -> list[T]:
    """Each item's own parameters laid over the shared ones, and prepared. `names` are those that the target takes."""
    shared = _declared(target, names, work.shared)
    overridden = {name.casefold() for name in shared}
    # A field that is there only to weigh or to identify the item is not sent to a target that does not take it.
    unsent = {name.casefold() for name in _own_fields(policy)} - set(map(str.casefold, names or ()))

    def of(position: int) -> T:
        item, own = work.items[position], work.parameters[position]
        for name in policy.key or ():
            _field(item.values, name, "to identify the item by")
        weight_of(item, policy)
        values = {
            name: value
            for name, value in own.values.items()
            if not (name in own.blank and name.casefold() in overridden)
            and (names is None or name.casefold() not in unsent)
        }
        return prepare({**shared, **_declared(target, names, values)})

    found: list[T] = []
    problems: dict[str, str] = {}
    for position, item in enumerate(work.items):
        try:
            found.append(of(position))
        except SlotwiseError as error:
            problems.setdefault(str(error), item.place)
            if len(problems) == MOST_PROBLEMS:
                break
    if problems:
        raise SlotwiseError(
            "\n".join(f"{place}: {text}" if place else text for text, place in problems.items())
        )
    return found


def _own_fields(policy: Policy) -> list[str]:
    return [*filter(None, [policy.weight]), *(policy.key or ())]


def _field(values: Mapping[str, Any], name: str, purpose: str) -> str:
    field = next((each for each in values if each.casefold() == name.casefold()), None)
    if field is None:
        raise SlotwiseError(f"there is no field {name!r} {purpose}.", f"It has: {', '.join(values)}.")
    return field


def weight_of(item: Item, policy: Policy) -> float | None:
    field = policy.weight and _field(item.values, policy.weight, "to weigh the item by")
    if not field or (value := item.values[field]) in (None, ""):
        return None
    try:
        size = float(str(value))
    except ValueError:
        size = math.nan
    if not 0 <= size < math.inf:
        raise SlotwiseError(
            f"the weight {field}={value!r} is not a plain number of 0 or more, such as 1250.5."
        )
    return size


def _declared(target: str, declared: Collection[str] | None, values: Parameters) -> Parameters:
    """The values under the names that the target declares, whatever their letter case."""
    if declared is None:
        return values
    names = {name.casefold(): name for name in declared}
    for name in values:
        if name.casefold() not in names:
            close = get_close_matches(name, list(declared), n=1)
            known = f"It takes: {', '.join(declared) or 'none'}."
            remedy = f"Did you mean {close[0]!r}? {known}" if close else known
            raise SlotwiseError(f"{target} has no parameter {name!r}.", remedy)
    return {name if name in declared else names[name.casefold()]: value for name, value in values.items()}
