"""Mapping a task over items so that a free slot takes the next item at once, longest first."""

import heapq
import inspect
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

import httpx
from prefect import Task
from prefect.artifacts import create_markdown_artifact
from prefect.futures import PrefectFutureList
from prefect.utilities.annotations import quote

from slotwise.common.errors import UsageError
from slotwise.common.stop import Stop, Stopped
from slotwise.common.text import count
from slotwise.compat.log_messages import hide_tracebacks_of_user_errors
from slotwise.engine.order import Order
from slotwise.engine.pool import every, pool
from slotwise.engine.progress import Progress, Span
from slotwise.engine.task_runs import OnEnd, OwnTaskRuns
from slotwise.engine.timeline import timeline
from slotwise.server.lineage import current_flow_run
from slotwise.state.durations import ItemKey, estimate, remember

T = TypeVar("T")
R = TypeVar("R")

PROGRESS_SECONDS = 5.0
LATER_PROGRESS_SECONDS = 20.0


def fan_out(
    task: Task[..., R],
    items: Iterable[T],
    *,
    concurrency: int,
    weight: Callable[[T], float] | None = None,
    fixed: Mapping[str, Any] | None = None,
    history: str | None = None,
    timeout: float | None = None,
    key: Sequence[str] | None = None,
) -> PrefectFutureList[R]:
    """Run `task` once for each item, inside a flow, and return the finished futures in the items' order.

    The item is the task's first argument, and `fixed` holds the others. Items start longest first, by
    `weight` or else by the durations remembered under `history`, by default this flow's and task's name.
    Where the items are mappings, `key` names the fields that identify one in that history.
    """
    options = {"weight": weight, "fixed": fixed, "history": history, "timeout": timeout, "key": key}
    return fan_out_with_retries(task, list(items), concurrency, lambda _: None, **options)  # type: ignore[arg-type]


def fan_out_with_retries(
    task: Task[..., R],
    items: Sequence[T],
    concurrency: int,
    retry_delay: Callable[[int], float | None],
    *,
    weight: Callable[[T], float] | None = None,
    fixed: Mapping[str, Any] | None = None,
    history: str | None = None,
    timeout: float | None = None,
    key: Sequence[str] | None = None,
) -> PrefectFutureList[R]:
    if concurrency < 1:
        raise UsageError(f"The concurrency must be at least 1, not {concurrency}.")
    hide_tracebacks_of_user_errors()
    target = history or f"task {task.name} of flow {current_flow_run().flow_id}"
    keys = [ItemKey.of(item, key or ()) for item in items]
    sizes = list(map(weight, items)) if weight else estimate(target, keys, key)
    plan = Order([str(item)[:100] for item in items], sizes, concurrency, "weight" if weight else None)
    first = next(iter(inspect.signature(task.fn).parameters))

    with pool(concurrency, timeout) as (runner, stop):
        task_runs = OwnTaskRuns(runner, task, lambda i: {first: quote(items[i]), **(fixed or {})})
        spans, futures = fill_slots(task_runs.start, stop, plan, plan.order, retry_delay), task_runs.futures
    remember(target, [(keys[span.item], span.seconds) for span in spans if span.error is None])
    if len(futures) < len(items):
        raise Stopped(f"{stop.reason}: {count(len(items) - len(futures), 'item')} did not start.")
    return PrefectFutureList([futures[index] for index in range(len(items))])  # type: ignore[abstract]


def fill_slots(
    start: Callable[[int, OnEnd], None],
    stop: Stop,
    plan: Order,
    order: Sequence[int],
    retry_delay: Callable[[int], float | None],
) -> list[Span]:
    """Start an item whenever a slot is free, until all have ended or `stop` is set. Shows how it goes.

    Items wait here and not in the runner, so that each has a known slot and start, and a stop leaves no queue.
    `retry_delay` is asked about each item that fails. The item waits that long outside the slots, and starts again.
    """
    spans: list[Span] = []
    ended: SimpleQueue[Span] = SimpleQueue()
    slots = min(plan.slots, len(order))
    free, waiting = deque(range(slots)), deque(order)
    # When each failed item is due again, soonest first.
    delayed: list[tuple[float, int]] = []

    def submit(span: Span) -> None:
        def finish(error: str | None) -> None:
            span.error, span.end = error, time.monotonic()
            ended.put(span)

        spans.append(span)
        start(span.item, finish)

    progress = Progress(plan, order, spans)
    with every(PROGRESS_SECONDS, progress.show, LATER_PROGRESS_SECONDS):
        while len(free) < slots or ((waiting or delayed) and not stop.is_set()):
            while delayed and delayed[0][0] <= time.monotonic():
                waiting.appendleft(heapq.heappop(delayed)[1])
            if free and waiting and not stop.is_set():
                submit(Span(waiting.popleft(), free.popleft(), time.monotonic()))
                continue
            # The waits are short, because Prefect delivers some timeouts only to running Python code.
            with suppress(Empty):
                span = ended.get(timeout=0.25)
                free.append(span.slot)
                if span.error is not None and (delay := retry_delay(span.item)) is not None:
                    span.is_retried = True
                    heapq.heappush(delayed, (time.monotonic() + delay, span.item))
    if len(spans) > 1:
        with suppress(httpx.HTTPError):
            progress.show()
            create_markdown_artifact(timeline(plan, spans), description="Timeline of the slots")
    return spans
