"""The names under which a call and its items are kept in the ledger. A retry must arrive at the same names."""

import threading
from collections import Counter, defaultdict
from collections.abc import Sequence
from uuid import UUID

from prefect.client.schemas import FlowRun
from prefect.context import TaskRunContext

from slotwise.common.digest import digest
from slotwise.service import Adapter

# For each flow run and task run around a call, which attempt of it made the call.
_RunCounts = dict[UUID, int]
# By root flow run, scope and name.
_taken: defaultdict[UUID, defaultdict[str, dict[str, _RunCounts]]] = defaultdict(lambda: defaultdict(dict))
_lock = threading.Lock()


def target_key(runs: Sequence[FlowRun], adapter: Adapter) -> str:
    """The target, and the subflows and task around the call, because a retry may skip any of those as cached."""
    task = TaskRunContext.get()
    flows = [run.flow_id for run in runs[1:-1]]
    return digest(adapter.kind, adapter.target, "", flows, task and task.task.name)


class Names:
    """The names that one call has taken, among all calls of its root flow run in this process.

    So a second equal call is new work, while a retry gets the same names again. A call that fails gives its
    names back, and so does one whose flow or task has since been retried.
    """

    def __init__(self, runs: Sequence[FlowRun]) -> None:
        self._run_counts = {run.id: run.run_count for run in runs}
        if context := TaskRunContext.get():
            self._run_counts[context.task_run.id] = context.task_run.run_count
        self._taken = _taken[runs[-1].id]
        self._own: defaultdict[str, list[str]] = defaultdict(list)

    def __enter__(self) -> "Names":
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        with _lock:
            for scope, names in self._own.items() if error else ():
                for name in names:
                    self._taken[scope].pop(name, None)

    def is_free(self, scope: str, name: str) -> bool:
        then = self._taken[scope].get(name)
        return then is None or any(self._run_counts.get(run, count) != count for run, count in then.items())

    def take(self, scope: str, name: str) -> None:
        self._taken[scope][name] = self._run_counts
        self._own[scope].append(name)

    def number(self, scope: str, digests: Sequence[str]) -> list[str]:
        """Name each digest `DIGESTxOCCURRENCE`, counting the equal ones that other calls have taken."""
        names: list[str] = []
        met: Counter[str] = Counter()
        with _lock:
            for each in digests:
                met[each] += 1
                while not self.is_free(scope, name := f"{each}x{met[each]}"):
                    met[each] += 1
                self.take(scope, name)
                names.append(name)
        return names
