"""Turning shared parameters and items into each run's parameters, with every mistake found before any starts."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from slotwise.common.digest import digest
from slotwise.common.errors import SlotwiseError, UsageError
from slotwise.runs.items import Item
from slotwise.runs.results import describe
from slotwise.service import Adapter, Parameters

MOST_PROBLEMS = 10


@dataclass(frozen=True)
class WorkItem:
    """One run to be."""

    item: Mapping[str, Any]
    parameters: Parameters
    weight: float | None
    # Its name in the duration history. The shared parameters are left out: they often hold the day's date.
    history: str

    @property
    def label(self) -> str:
        text = describe(self.item) or "run"
        return text if len(text) <= 100 else f"{text[:97]}..."


def gather(
    service: Adapter, shared: Parameters, items: Sequence[Item] | None, weight: str | None
) -> list[WorkItem]:
    if weight and items is None:
        raise UsageError("--weight names a field of the items, but there is no --items.")
    shared = _declared(service, shared)
    found: list[WorkItem] = []
    problems: dict[str, str] = {}
    for item in [Item({}, "--param")] if items is None else items:
        try:
            found.append(_work(service, shared, item, weight))
        except SlotwiseError as error:
            problems.setdefault(str(error), item.place)
            if len(problems) == MOST_PROBLEMS:
                break
    if problems:
        raise SlotwiseError("\n".join(f"{place}: {problem}" for problem, place in problems.items()))
    return found


def _work(service: Adapter, shared: Parameters, item: Item, weight: str | None) -> WorkItem:
    values, size = dict(item.values), None
    if weight:
        field = next((name for name in values if name.casefold() == weight.casefold()), None)
        if field is None:
            raise SlotwiseError(
                f"there is no field {weight!r} to weigh the item by.", f"It has: {', '.join(values)}."
            )
        size = _size(field, values[field])
        if service.parameter_names is not None and field.casefold() not in map(
            str.casefold, service.parameter_names
        ):
            del values[field]
    overridden = {name.casefold() for name in shared}
    own = _declared(
        service, {n: v for n, v in values.items() if n not in item.blank or n.casefold() not in overridden}
    )
    return WorkItem(item.values, service.prepare({**shared, **own}), size, digest(own or shared))


def _size(field: str, value: object) -> float | None:
    if value in (None, ""):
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


def _declared(service: Adapter, values: Parameters) -> Parameters:
    """The values under the names that the target declares, whatever their letter case."""
    if service.parameter_names is None:
        return values
    names = {name.casefold(): name for name in service.parameter_names}
    for name in values:
        if name.casefold() not in names:
            close = get_close_matches(name, list(service.parameter_names), n=1)
            known = f"It takes: {', '.join(service.parameter_names) or 'none'}."
            remedy = f"Did you mean {close[0]!r}? {known}" if close else known
            raise SlotwiseError(f"{service.target} has no parameter {name!r}.", remedy)
    return {
        name if name in service.parameter_names else names[name.casefold()]: value
        for name, value in values.items()
    }
