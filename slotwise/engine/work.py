"""Turning shared parameters and items into each run's parameters, with every mistake found before any starts."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from slotwise.common.digest import digest
from slotwise.common.errors import SlotwiseError, UsageError
from slotwise.engine.options import RunOptions
from slotwise.engine.results import describe
from slotwise.service import Adapter, Parameters
from slotwise.state.durations import ItemKey, field_digests
from slotwise.values.items import Item, load_items

MOST_PROBLEMS = 10


@dataclass(frozen=True, slots=True)
class WorkItem:
    """One item, ready to be run."""

    item: Mapping[str, Any]
    parameters: Parameters
    weight: float | None
    label: str
    # Its digest in the duration history. The shared parameters are left out, because they often hold the day's date.
    history_digest: str

    def history(self, key: Sequence[str] | None) -> ItemKey:
        return ItemKey(self.history_digest, field_digests(self.item, key or ()))


class TaskItems:
    """The items that a pipeline's task hands to its flow, each with the values that it was made from."""

    def __init__(self, items: Sequence[Item], sources: Sequence[Mapping[str, Any]]) -> None:
        self.items, self.sources = items, sources


def load(items: Any, encoding: str) -> TaskItems | None:
    if items is None or isinstance(items, TaskItems):
        return items
    loaded = load_items(items, encoding)
    return TaskItems(loaded, [item.values for item in loaded])


def gather(adapter: Adapter, options: RunOptions, given: TaskItems | None) -> list[WorkItem]:
    for flag in ("weight", "key"):
        if getattr(options, flag) and given is None:
            raise UsageError(f"--{flag} names a field of the items, but there is no --items.")
    shared = _declared(adapter, options.param or {})
    given = given or TaskItems([Item({}, "--param")], [{}])
    found: list[WorkItem] = []
    problems: dict[str, str] = {}
    for item, source in zip(given.items, given.sources, strict=True):
        try:
            found.append(_work(adapter, shared, item, source, options))
        except SlotwiseError as error:
            problems.setdefault(str(error), item.place)
            if len(problems) == MOST_PROBLEMS:
                break
    if problems:
        raise SlotwiseError("\n".join(f"{place}: {problem}" for problem, place in problems.items()))
    return found


def _work(
    adapter: Adapter, shared: Parameters, item: Item, source: Mapping[str, Any], options: RunOptions
) -> WorkItem:
    values, size, key = dict(item.values), None, options.key or []
    is_made_from_source = source is not item.values
    if options.weight:
        field = _field(source, options.weight, "to weigh the item by")
        size = _size(field, source[field])
    # A field that is there only to weigh or to identify the item is not sent to a target that does not take it.
    for name in [*filter(None, [options.weight]), *key]:
        field = _field(source, name, "to identify the item by")
        if adapter.parameter_names is not None and field.casefold() not in map(
            str.casefold, adapter.parameter_names
        ):
            values.pop(field, None)
    overridden = {name.casefold() for name in shared}
    own = _declared(
        adapter, {n: v for n, v in values.items() if n not in item.blank or n.casefold() not in overridden}
    )
    history_digest = digest(source if is_made_from_source else own or shared)
    return WorkItem(source, adapter.prepare({**shared, **own}), size, _label(source), history_digest)


def _label(item: Mapping[str, Any]) -> str:
    text = describe(item) or "run"
    return text if len(text) <= 100 else f"{text[:97]}..."


def _field(values: Mapping[str, Any], name: str, purpose: str) -> str:
    field = next((each for each in values if each.casefold() == name.casefold()), None)
    if field is None:
        raise SlotwiseError(f"there is no field {name!r} {purpose}.", f"It has: {', '.join(values)}.")
    return field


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


def _declared(adapter: Adapter, values: Parameters) -> Parameters:
    """The values under the names that the target declares, whatever their letter case."""
    if adapter.parameter_names is None:
        return values
    names = {name.casefold(): name for name in adapter.parameter_names}
    for name in values:
        if name.casefold() not in names:
            close = get_close_matches(name, list(adapter.parameter_names), n=1)
            known = f"It takes: {', '.join(adapter.parameter_names) or 'none'}."
            remedy = f"Did you mean {close[0]!r}? {known}" if close else known
            raise SlotwiseError(f"{adapter.target} has no parameter {name!r}.", remedy)
    return {
        name if name in adapter.parameter_names else names[name.casefold()]: value
        for name, value in values.items()
    }
