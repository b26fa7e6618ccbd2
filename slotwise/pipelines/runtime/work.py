"""The work of each sort of task: filling in its references, and calling its flow."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from prefect import Flow, Task
from prefect.cache_policies import NO_CACHE

from slotwise.common.errors import SlotwiseError
from slotwise.common.logs import logger
from slotwise.common.references import fill, references
from slotwise.common.text import count
from slotwise.pipelines.runtime import subflow
from slotwise.pipelines.runtime.context import PipelineRun
from slotwise.runs.items import Item, load_items
from slotwise.runs.retry import cause
from slotwise.runs.work import TaskItems, load
from slotwise.slots.fanout import fan_out
from slotwise.slots.stop import Stop, Stopped

Options = dict[str, Any]


def container(run: PipelineRun, name: str, flow: Any, options: Options) -> None:
    """A container or a process. Its flow fills in the references, for each item."""
    if not isinstance(flow, Flow):
        # This stands in for a flow that cannot run here, and raises the reason.
        flow(**options)
    items = load(fill(options.get("items"), run.parameters, {}))
    subflow.call(flow, name, {**options, "items": None, "param": dict(run.parameters)}, items)


def remote(run: PipelineRun, name: str, flow: Any, options: Options) -> None:
    """Work on a service. Items are its runs' parameters, unless `param` picks fields out of them."""
    param = options.get("param")
    picks_fields = any(scope == "item" for scope, _ in references(param))
    filled = fill({**options, "param": None if picks_fields else param}, run.parameters, {})
    items = load(filled.pop("items", None))
    if items and picks_fields:

        def picked(item: Item) -> Item:
            weight = {key: value for key, value in item.values.items() if key == filled.get("weight")}
            return Item(weight | _filled_for(item, param, run), item.place)

        items = TaskItems(list(map(picked, items.items)), items.sources)
    subflow.call(flow, name, filled, items)


@dataclass(frozen=True, eq=False)
class _ItemCall(Mapping[str, Any]):
    """One item of a task whose flow takes no items. Its text and its fields name it in the duration history."""

    position: int
    item: Item
    options: Options

    def __str__(self) -> str:
        return " ".join(f"{name}={value}" for name, value in self.items())

    def __getitem__(self, field: str) -> Any:
        return self.item.values[field]

    def __iter__(self) -> Iterator[str]:
        return iter(self.item.values)

    def __len__(self) -> int:
        return len(self.item.values)

    def size(self, field: str) -> float:
        try:
            return float(self[field])
        except (KeyError, TypeError, ValueError):
            raise SlotwiseError(f"{self.item.place}: the weight {field!r} is not a number.") from None


def plain_flow(
    run: PipelineRun,
    name: str,
    flow: Any,
    options: Options,
    *,
    items: Any,
    slots: int,
    weight: str | None,
    key: Sequence[str] | None,
    retries: int,
    timeout: float | None,
) -> None:
    """A flow that has no items, retries or timeout of its own."""
    deadline = time.monotonic() + timeout if timeout else None

    def call(filled: Options) -> None:
        _with_retries(
            lambda left: subflow.call(flow, name, filled, timeout=left), retries, deadline, run.stop
        )

    if items is None:
        return call(fill(options, run.parameters, {}))
    loaded = load_items(fill(items, run.parameters, {}))
    calls = [
        _ItemCall(position, item, _filled_for(item, options, run)) for position, item in enumerate(loaded)
    ]
    task = named_task(
        name, lambda each: run.once([name, each.position, str(each)], lambda: call(each.options))
    )
    size = (lambda each: each.size(weight)) if weight else None
    futures = fan_out(task, calls, concurrency=slots, weight=size, history=run.full_name(name), key=key)
    errors = [future.result(raise_on_failure=False) for future in futures if not future.state.is_completed()]
    if errors:
        raise SlotwiseError("\n".join([f"{count(len(errors), 'item')} failed.", *map(str, errors[:20])]))
    return None


def named_task(name: str, body: Callable[..., Any]) -> Task[..., Any]:
    return Task(body, name=name, task_run_name=name, cache_policy=NO_CACHE, persist_result=False, retries=0)


def _with_retries(
    attempt: Callable[[float | None], None], retries: int, deadline: float | None, stop: Stop
) -> None:
    """Call `attempt` with the seconds that are left, until it succeeds or the retries or the time run out."""
    for number in range(retries + 1):
        try:
            return attempt(deadline and max(deadline - time.monotonic(), 0.01))
        except Exception as error:
            if deadline and time.monotonic() >= deadline:
                raise Stopped("Timed out.") from None
            if number == retries or stop.wait(1):
                raise
            logger().warning("Retry %d of %d, after: %s", number + 1, retries, cause(error))
    return None


def _filled_for(item: Item, options: Any, run: PipelineRun) -> Options:
    try:
        return dict(fill(options, run.parameters, item.values))
    except SlotwiseError as error:
        raise SlotwiseError(f"{item.place}: {error.message}", error.remedy) from None
