"""Making a task's adapter ready. The same task of all the pipelines that one task calls shares one."""

import threading
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakKeyDictionary

from slotwise.common.stop import Stop
from slotwise.engine.poller import RunPoller
from slotwise.engine.retry import retry_transient
from slotwise.engine.units import TaskRun
from slotwise.server.requests import patiently
from slotwise.service import Adapter


class Target(NamedTuple):
    adapter: Adapter
    poller: RunPoller


@dataclass
class _Shared:
    lock: threading.Lock = field(default_factory=threading.Lock)
    target: Target | None = None


# By the outermost calling task, which closes them as it ends.
_shared: WeakKeyDictionary[TaskRun, dict[object, _Shared]] = WeakKeyDictionary()


def check(adapter: Adapter, concurrency: int, stop: Stop) -> None:
    patiently(lambda: retry_transient(lambda: adapter.check(concurrency), stop), stop)


def open_target(task: TaskRun) -> Target:
    assert task.work.adapter
    adapter = patiently(task.work.adapter, task.stop)
    try:
        adapter.output_is_needed = bool(task.fields_read - {"id"})
        check(adapter, min(task.slots, len(task.work.items) or 1), task.stop)
    except BaseException:
        adapter.close()
        raise
    return Target(adapter, RunPoller(adapter, task.spec.policy.poll or task.work.poll))


def shared_target(task: TaskRun) -> Target:
    """A thousand items then log in once, and a poll lists all their runs in one request."""
    *_, outermost = task.with_callers()
    shared = _shared.setdefault(outermost, {}).setdefault((task.title, task.work.adapter_key), _Shared())
    with shared.lock:
        shared.target = shared.target or open_target(task)
        return shared.target


def close_shared_targets(task: TaskRun) -> None:
    for shared in _shared.pop(task, {}).values():
        if shared.target:
            shared.target.adapter.close()
