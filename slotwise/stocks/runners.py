"""Where the mapped tasks run, on threads or on Dask, and how many of them there are."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from prefect import Task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import TaskRunResult
from prefect.task_engine import run_task
from prefect.task_runners import TaskRunner, ThreadPoolTaskRunner

from slotwise.common.stop import stopping
from slotwise.common.text import printable

T = TypeVar("T")
Work = Callable[[], object]

_MOST_WITH_A_TASK_EACH = 12


@dataclass(frozen=True)
class BatchRunner:
    task_runner: TaskRunner[Any]
    slots: int
    serialize: Callable[[Work], Work] = lambda work: work
    # The task runs of the step before. The UI's graph draws an edge from each to those of the next step.
    upstream: list[TaskRunResult] = field(default_factory=list)

    def batches(self, items: Sequence[T], per_slot: int) -> list[Sequence[T]]:
        """Few items get a task each. Many share a bounded number, as a server records task runs slowly."""
        size = len(items)
        tasks = size if size <= _MOST_WITH_A_TASK_EACH else min(size, self.slots * per_slot)
        return [items[size * i // tasks : size * (i + 1) // tasks] for i in range(tasks)]

    def map(self, task: Task[..., Any], batches: Sequence[tuple[str, Work]]) -> list[Any]:
        """Run each named batch as a task. Returns each one's result, or the exception that failed it."""
        futures = [
            self.task_runner.submit(
                task, {"name": name, "work": self.serialize(work)}, dependencies={"work": set(self.upstream)}
            )
            for name, work in batches
        ]
        for future in futures:
            # The waits are short because, outside the main thread, a flow's timeout cannot interrupt a wait.
            while not future.wrapped_future.done():
                future.wait(timeout=0.5)
        self.upstream[:] = [TaskRunResult(id=future.task_run_id) for future in futures]
        return [future.result(raise_on_failure=False) for future in futures]

    def call(self, task: Task[..., Any], name: str, work: Work) -> Any:
        """Run one task in this thread, as the step after the last `map`."""
        return run_task(
            task, parameters={"name": name, "work": work}, dependencies={"work": set(self.upstream)}
        )


def batch_task(verb: str) -> Task[..., Any]:
    """A task that calls its `work`. Prefect and Dask would walk every value in plain arguments."""

    def run(name: str, work: Work) -> object:
        return work()

    return Task(run, name=verb, task_run_name=f"{verb} {{name}}", cache_policy=NO_CACHE, persist_result=False)


def batch_name(labels: Sequence[str]) -> str:
    first, last = (printable(label[:40]) for label in (labels[0], labels[-1]))
    return first if len(labels) == 1 else f"{first} to {last} ({len(labels):,})"


@contextmanager
def threads(slots: int) -> Iterator[BatchRunner]:
    """No signal reaches a task's thread, so an error that leaves this block tells the batches to stop."""
    with ThreadPoolTaskRunner[Any](max_workers=slots) as pool, stopping():
        yield BatchRunner(pool, slots)
