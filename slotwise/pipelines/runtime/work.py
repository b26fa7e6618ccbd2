"""The work of a task whose flow takes items: filling in its expressions, and calling that flow."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from prefect import Flow

from slotwise.common.errors import SlotwiseError
from slotwise.engine.caller import Outputs, called_by, caller
from slotwise.engine.results import Run
from slotwise.engine.work import TaskItems
from slotwise.pipelines.runtime import subflow
from slotwise.pipelines.runtime.context import Result
from slotwise.state.ledger.outputs import check_rows
from slotwise.values.items import Item, load_items
from slotwise.values.references import BARE, Scope, sole_expression, uses

Options = dict[str, Any]

# The fields of a task that hold data.
DATA = ("output", "activities", "activity_runs")


def container(name: str, flow: Any, options: Options, scope: Scope) -> Result:
    """A container or a process. Its flow fills in the expressions, for each item."""
    if not isinstance(flow, Flow):
        # This stands in for a flow that cannot run here, and raises the reason.
        flow(**options)
    items, scope = items_of(options.get("items"), scope, options.get("encoding"))
    filled = {**options, "items": None, "param": dict(scope.names["parameters"])}
    if "pod" in options:
        filled["pod"] = scope.fill(options["pod"], keep_types=True)
    with called_by(replace(caller(), scope=scope)):
        return _result(subflow.call(flow, name, filled, _as_given(items)), items)


def remote(name: str, flow: Any, options: Options, scope: Scope) -> Result:
    """Work on a service. Items are its runs' parameters, unless `param` picks fields out of them."""
    items, scope = items_of(options.get("items"), scope, options.get("encoding"))
    param, given = options.get("param"), _as_given(items)
    filled = scope.fill({**options, "param": None, "items": None})
    if items is not None and uses(param, "item"):

        def picked(item: Item) -> Item:
            weight = {key: value for key, value in item.values.items() if key == filled.get("weight")}
            return Item(weight | filled_for(item, param, scope, keep_types=True), item.place)

        given = TaskItems(list(map(picked, items)), [item.values for item in items])
    else:
        filled["param"] = scope.fill(param, keep_types=True)
    return _result(subflow.call(flow, name, filled, given), items)


def items_of(for_each: Any, scope: Scope, encoding: str | None) -> tuple[list[Item] | None, Scope]:
    """A task's items, and the scope in which they are read."""
    if for_each is None:
        return None, scope
    expression, found = sole_expression(for_each), scope.fill(for_each, keep_types=True)
    if expression is None or (isinstance(found, str) and not uses(for_each, "tasks")):
        return load_items(found, encoding or "utf-8"), scope
    if not isinstance(found, list):
        fields = (
            f"Name the field that holds it: {', '.join(map(str, found))}."
            if isinstance(found, Mapping)
            else ""
        )
        remedy = "If it is JSON, add the filter from_json." if isinstance(found, str) else fields
        raise scope.failure(expression, f"for_each needs a list, and this gives {found!r:.100}.", remedy)
    is_bare = not all(isinstance(each, Mapping) for each in found)
    items = load_items([{BARE: each} for each in found] if is_bare else found)
    return items, replace(scope, has_typed_items=True, has_bare_items=is_bare)


def filled_for(item: Item, options: Any, scope: Scope, keep_types: bool = False) -> Any:
    try:
        return scope.fill(options, item.values, keep_types)
    except SlotwiseError as error:
        raise SlotwiseError(f"{error.message.removesuffix('.')} ({item.place}).", error.remedy) from None


def _as_given(items: list[Item] | None) -> TaskItems | None:
    return None if items is None else TaskItems(items, [item.values for item in items])


def _result(returned: Any, items: list[Item] | None) -> Result:
    runs: Sequence[Run] = getattr(returned, "runs", returned)
    if caller().outputs == Outputs.REQUIRED:
        check_rows(run.output for run in runs)
    return result_of(runs, DATA, has_items=items is not None)


def result_of(runs: Sequence[Run], fields: Iterable[str], has_items: bool) -> Result:
    return {
        name: [getattr(run, name) for run in runs] if has_items else getattr(runs[0], name) for name in fields
    }
