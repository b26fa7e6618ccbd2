"""Making a task's adapter ready, and sharing it among the tasks that have the same target.

A thousand items or a hundred tasks then log in once, and a poll lists all their runs in one request.
"""

import threading
import time
from collections import defaultdict
from concurrent.futures import Future
from dataclasses import dataclass, field, replace

from slotwise.common.stop import Stop
from slotwise.engine.in_parts import InParts
from slotwise.engine.poller import RunPoller
from slotwise.engine.retry import retry_transient
from slotwise.engine.units import TaskRun
from slotwise.server.requests import patiently
from slotwise.service import Adapter

# A task that begins later than this after a check of its target checks again, and so sees an edit or a new secret.
FRESH_SECONDS = 60.0


@dataclass(frozen=True)
class Target:
    adapter: Adapter
    poller: RunPoller
    # A shared one is closed by `Targets`, and any other by its task.
    is_shared: bool = False
    checked_at: float = field(default_factory=time.monotonic)


def check(adapter: Adapter, concurrency: int, stop: Stop) -> None:
    patiently(lambda: retry_transient(lambda: adapter.check(concurrency), stop), stop)


class Targets:
    """Those of one run. The pipelines that one task calls keep theirs until that task ends."""

    def __init__(self) -> None:
        # A result of None says that each task needs its own.
        self._shared: dict[tuple[object, ...], Future[Target | None]] = {}
        self._to_close: defaultdict[TaskRun | None, list[Adapter]] = defaultdict(list)
        self._lock = threading.Lock()

    def open(self, task: TaskRun) -> Target:
        if not task.work.adapter_key:
            return _open(task)
        caller = list(task.with_callers())[-1] if task.pipeline.caller else None
        key = (caller and task.title, caller, task.spec.kind, task.work.adapter_key, *_settings(task))
        with self._lock:
            found = self._shared.get(key)
            if not found or (not caller and _is_stale(found)):
                found, own = None, Future[Target | None]()
                self._shared[key] = own
        if found:
            return found.result() or _open(task)
        try:
            target = _open(task)
        except BaseException:
            # The tasks that are waiting each find out for themselves, and a later one may have more luck.
            del self._shared[key]
            own.set_result(None)
            raise
        # A connection that stayed open after its task could keep a later task out of a database file.
        if not caller and (isinstance(target.adapter, InParts) or not target.adapter.outlives_process):
            own.set_result(None)
            return target
        self._to_close[caller].append(target.adapter)
        own.set_result(target := replace(target, is_shared=True))
        return target

    def close(self, caller: TaskRun | None = None) -> None:
        """Close those of the pipelines that a task has called, or else those of the run's own tasks."""
        if adapters := self._to_close.pop(caller, None):
            with self._lock:
                self._shared = {key: each for key, each in self._shared.items() if key[1] is not caller}
            for adapter in adapters:
                adapter.close()


def _is_stale(found: Future[Target | None]) -> bool:
    target = found.result() if found.done() else None
    return bool(target and time.monotonic() > target.checked_at + FRESH_SECONDS)


def _settings(task: TaskRun) -> tuple[bool, int, float]:
    """Whether its output is needed, how many runs it has at once, and how often they are polled."""
    at_once = min(task.slots, len(task.work.items) or 1)
    return bool(task.fields_read - {"id"}), at_once, task.spec.policy.poll or task.work.poll


def _open(task: TaskRun) -> Target:
    assert task.work.adapter
    adapter = patiently(task.work.adapter, task.stop)
    try:
        adapter.output_is_needed, at_once, poll = _settings(task)
        check(adapter, at_once, task.stop)
    except BaseException:
        adapter.close()
        raise
    return Target(adapter, RunPoller(adapter, poll))
