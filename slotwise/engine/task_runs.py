"""How a fan-out's items appear in Prefect: each as a task run, or many short ones inside one.

A task run costs a Prefect server more than a short item costs its service.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from typing import Any, Self

from prefect import Task
from prefect.cache_policies import NO_CACHE
from prefect.futures import PrefectConcurrentFuture
from prefect.states import Crashed
from prefect.task_runners import ThreadPoolTaskRunner

from slotwise.common.errors import SlotwiseError
from slotwise.common.logs import Logger, log_to, logger
from slotwise.common.text import count
from slotwise.compat.log_messages import cause_in

# Called once an item has ended, with its error or None.
OnEnd = Callable[[str | None], None]

# An item that shares a task run gets one of its own when it has run for this long, or has failed.
LONG_SECONDS = 3.0
TASK_RUNS_PER_SECOND = 4
MOST_FAILURES_SHOWN = 20


def named_task(name: str, body: Callable[..., Any], run_name: Any = None) -> Task[..., Any]:
    return Task(
        body,
        name=name,
        task_run_name=run_name or name,
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=0,
    )


class OwnTaskRuns:
    def __init__(
        self,
        runner: ThreadPoolTaskRunner[Any],
        task: Task[..., Any],
        arguments: Callable[[int], dict[str, Any]],
    ) -> None:
        self._runner, self._task, self._arguments = runner, task, arguments
        self.futures: dict[int, PrefectConcurrentFuture[Any]] = {}

    def start(self, item: int, on_end: OnEnd) -> None:
        def finish(future: Any) -> None:
            state = Crashed(message=repr(error)) if (error := future.exception()) else future.result()
            on_end(None if state.is_completed() else cause_in(state.message))

        self.futures[item] = self._runner.submit(self._task, self._arguments(item))
        self.futures[item].wrapped_future.add_done_callback(finish)


class _SharedItem(logging.LoggerAdapter[Any]):
    """An item and its log. Its routine lines are held back, and shown only if it gets a task run of its own."""

    def __init__(self, label: str, shared: Logger) -> None:
        super().__init__(shared)
        self.label, self.began = label, time.monotonic()
        self.ended, self.failure = threading.Event(), ""
        self._held: deque[tuple[int, object, tuple[object, ...]]] = deque(maxlen=100)
        self._own: Logger | None = None
        self._lock = threading.Lock()

    def log(self, level: int, msg: object, *args: object, **_: Any) -> None:
        with self._lock:
            if self._own:
                self._own.log(level, msg, *args)
            elif level < logging.WARNING:
                self._held.append((level, msg, args))
            else:
                self.logger.log(level, f"%s: {msg}", self.label, *args)

    def in_own_task_run(self) -> None:
        with self._lock:
            self._own = logger()
            for level, text, arguments in self._held:
                self._own.log(level, text, *arguments)
        self.ended.wait()
        if self.failure:
            raise SlotwiseError(self.failure)


class SharedTaskRun:
    """Runs `work` for each item on plain threads. Its task run, and so the runner, lasts until they have ended."""

    def __init__(
        self,
        runner: ThreadPoolTaskRunner[Any],
        name: str,
        work: Callable[[int], None],
        labels: Sequence[str],
        slots: int,
    ) -> None:
        self._runner, self._name, self._work, self._labels = runner, name, work, labels
        self._threads = ThreadPoolExecutor(slots, "slot")
        # The running items that have no task run of their own yet, oldest first, and the failed ones.
        self._running: dict[int, _SharedItem] = {}
        self._failed: deque[_SharedItem] = deque()
        self._failures = 0
        # A task that is submitted from another joins its transaction, and a failure would roll that one back.
        self._flow_context = copy_context()
        self._ready, self._closed = threading.Event(), threading.Event()

    def __enter__(self) -> Self:
        self._host = self._runner.submit(
            named_task(self._name, self._body, count(len(self._labels), "item")), {}
        )
        try:
            while not self._ready.wait(0.25):
                if self._host.wrapped_future.done():
                    raise SlotwiseError("The task run of the items could not start.")
        except BaseException:
            self._closed.set()
            raise
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self._closed.set()
        if not error:
            self._host.wait()

    def start(self, item: int, on_end: OnEnd) -> None:
        self._threads.submit(self._context.copy().run, self._run, item, on_end)

    def _run(self, position: int, on_end: OnEnd) -> None:
        item = self._running[position] = _SharedItem(self._labels[position], self._logger)
        log_to(item)
        try:
            self._work(position)
        except BaseException as error:
            item.failure = (
                str(error) if isinstance(error, SlotwiseError) else f"{type(error).__name__}: {error}"
            )
        if self._running.pop(position, None) and item.failure:
            self._failures += 1
            if self._failures <= MOST_FAILURES_SHOWN:
                self._failed.append(item)
        item.ended.set()
        on_end(item.failure or None)

    def _body(self) -> None:
        self._context, self._logger = copy_context(), logger()
        self._ready.set()
        while not self._closed.wait(1 / TASK_RUNS_PER_SECOND):
            position, oldest = next(iter(self._running.copy().items()), (0, None))
            if self._failed:
                self._show(self._failed.popleft())
            elif (
                oldest
                and time.monotonic() > oldest.began + LONG_SECONDS
                and self._running.pop(position, None)
            ):
                self._show(oldest)
        self._threads.shutdown()
        for item in self._failed:
            self._show(item)

    def _show(self, item: _SharedItem) -> None:
        # A runner that is shutting down takes no more tasks.
        with suppress(RuntimeError):
            task = named_task(self._name, item.in_own_task_run, lambda: item.label)
            self._flow_context.run(self._runner.submit, task, {})
