"""Mapping a user's own Prefect task over items so that a free slot takes the next item at once, longest first."""

import inspect
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from prefect import Task
from prefect.futures import PrefectFutureList
from prefect.states import Crashed
from prefect.task_runners import ThreadPoolTaskRunner
from prefect.utilities.annotations import quote

from slotwise.common.errors import UsageError
from slotwise.common.stop import PAUSED, Stopped, stopping
from slotwise.common.text import count
from slotwise.compat.log_messages import cause_in, hide_tracebacks_of_user_errors
from slotwise.compat.signals import ignore_signals
from slotwise.compat.suspension import Paused, deferring_a_pause
from slotwise.engine.order import Order
from slotwise.engine.progress import Progress
from slotwise.server.cancellation import stopping_on_cancel
from slotwise.server.display import Background, View
from slotwise.server.lineage import current_flow_run
from slotwise.state.durations import ItemKey, estimate, remember

T = TypeVar("T")
R = TypeVar("R")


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
    if concurrency < 1:
        raise UsageError(f"The concurrency must be at least 1, not {concurrency}.")
    hide_tracebacks_of_user_errors()
    flow_run, listed = current_flow_run(), list(items)
    target = history or f"task {task.name} of flow {flow_run.flow_id}"
    keys = [ItemKey.of(item, key or ()) for item in listed]
    sizes = list(map(weight, listed)) if weight else estimate(target, keys, key)
    order = Order([str(item)[:100] for item in listed], sizes, concurrency, "weight" if weight else None)
    first, futures = next(iter(inspect.signature(task.fn).parameters)), {}
    ended: SimpleQueue[tuple[int, str | None]] = SimpleQueue()

    def finish(position: int, future: Any) -> None:
        state = Crashed(message=repr(error)) if (error := future.exception()) else future.result()
        ended.put((position, None if state.is_completed() else cause_in(state.message)))

    runner: ThreadPoolTaskRunner[Any] = ThreadPoolTaskRunner(max_workers=concurrency)
    # Leaving the runner waits for its tasks, which by then have been told of a stop.
    with ExitStack() as clean_up, runner, stopping(timeout) as stop, stopping_on_cancel(stop):
        background = clean_up.enter_context(Background().running(stop))
        suspension = clean_up.enter_context(deferring_a_pause())
        # Items wait here and not in the runner, so that each has a known slot and start, and a stop leaves no queue.
        waiting, running = deque(order.order), 0
        progress = Progress(View.of(background, flow_run), order, list(waiting))
        try:
            while running or (waiting and not (stop.is_set() or suspension())):
                if waiting and running < concurrency and not (stop.is_set() or suspension()):
                    progress.begin(position := waiting.popleft())
                    futures[position] = runner.submit(task, {first: quote(listed[position]), **(fixed or {})})
                    futures[position].wrapped_future.add_done_callback(partial(finish, position))
                    running += 1
                    continue
                # The waits are short, because Prefect delivers some timeouts only to running Python code.
                with suppress(Empty):
                    progress.end(*ended.get(timeout=0.25))
                    running -= 1
                progress.tick()
        except BaseException:
            clean_up.enter_context(ignore_signals())
            raise
        progress.close()
    remember(target, [(keys[span.item], span.seconds) for span in progress.spans if span.error is None])
    if len(futures) < len(listed) and not stop.is_set():
        raise Paused(f"{PAUSED}: {count(len(listed) - len(futures), 'item')} did not start.", suspension())
    if len(futures) < len(listed):
        raise Stopped(f"{stop.reason}: {count(len(listed) - len(futures), 'item')} did not start.")
    return PrefectFutureList([futures[index] for index in range(len(listed))])  # type: ignore[abstract]
