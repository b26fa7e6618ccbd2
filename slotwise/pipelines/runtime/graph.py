"""What generated modules call. Users commit and deploy those, so these methods may grow and never change."""

import json
import os
import re
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import wait
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from prefect import Flow, Task
from prefect.cache_policies import NO_CACHE
from prefect.futures import PrefectConcurrentFuture

from slotwise.common.digest import digest
from slotwise.common.errors import SlotwiseError
from slotwise.common.logs import logger
from slotwise.common.references import fill, references
from slotwise.common.text import count
from slotwise.pipelines.runtime import subflow
from slotwise.runs.identity import named
from slotwise.runs.items import Item, load_items
from slotwise.runs.ledger import FORMAT
from slotwise.runs.results import Run, RunsFailed
from slotwise.runs.retry import cause
from slotwise.runs.store import RecordStore
from slotwise.slots.fanout import fan_out
from slotwise.slots.lineage import current_flow_run
from slotwise.slots.pool import pool
from slotwise.slots.stop import Stop, Stopped

Options = dict[str, Any]
DONE = f"{FORMAT}-done-"
SKIPPED = "Skipped"
# Prefect refuses a flow run whose parameters pass 512 KiB.
MOST_INLINE_BYTES = 200_000
# The flows' errors speak of their commands' flags.
_FLAG = re.compile(
    r"--(source|staging|warehouse|stage|table|column|date-order|decimal|encoding|connection|param|output)\b"
)

# `schema` is a natural name for a parameter, and works, though pydantic has an old method of that name.
warnings.filterwarnings("ignore", 'Field name .* in "PipelineModel" shadows')


@dataclass(frozen=True)
class _Context:
    """One run of a pipeline."""

    parameters: Mapping[str, str]
    store: RecordStore
    stop: Stop
    done: Mapping[str, Any]

    def once(self, key: object, work: Callable[[], object]) -> float:
        """Do `work` unless an earlier try of this flow run has, and return how long it took."""
        name = DONE + digest(key)
        if name in self.done:
            logger().info("Kept: this succeeded in an earlier try.")
            return float(self.done[name]["seconds"])
        if self.stop.is_set():
            raise Stopped(f"{self.stop.reason} before this started.")
        began = time.monotonic()
        work()
        return float(self.store.put(name, {"seconds": time.monotonic() - began})["seconds"])


@dataclass(frozen=True)
class _GraphTask:
    name: str
    depends_on: Sequence[str]
    work: Callable[[_Context], object]


@dataclass(frozen=True)
class _Load:
    """One item of a `subflow` task. Its text names it in the timeline and in the durations."""

    index: int
    item: Item
    options: Options

    def __str__(self) -> str:
        return " ".join(f"{name}={value}" for name, value in self.item.values.items())

    def size(self, field: str) -> float:
        try:
            return float(self.item.values[field])
        except (KeyError, TypeError, ValueError):
            raise SlotwiseError(f"{self.item.place}: the weight {field!r} is not a number.") from None


class Graph:
    """A pipeline's tasks, each added after those that it depends on."""

    def __init__(self, name: str, folder: Path) -> None:
        self._name, self._folder = name, folder.absolute()
        self._steps: list[_GraphTask] = []

    def file(self, name: str) -> str:
        return os.path.normpath(self._folder / name)

    def container(self, name: str, flow: Any, /, depends_on: Sequence[str] = (), **options: Any) -> None:
        """A container or a process. Its flow fills in the references, for each item."""

        def work(context: _Context) -> None:
            if not isinstance(flow, Flow):
                # This stands in for a flow that cannot run here, and raises the reason.
                flow(**options)
            with _items(fill(options.get("items"), context.parameters, {})) as items:
                subflow.call(flow, name, {**options, "items": items, "param": dict(context.parameters)})

        self._steps.append(_GraphTask(name, depends_on, work))

    def remote(self, name: str, flow: Any, /, depends_on: Sequence[str] = (), **options: Any) -> None:
        """Work on a service. Items are its runs' parameters, unless `param` picks fields out of them."""

        def work(context: _Context) -> None:
            param, picks = options.get("param"), any(s == "item" for s, _ in references(options.get("param")))
            filled = fill({**options, "param": None if picks else param}, context.parameters, {})
            if picks:
                weight = filled.get("weight")
                filled["items"] = [
                    {key: value for key, value in item.values.items() if key == weight}
                    | _for(item, param, context)
                    for item in load_items(filled["items"])
                ]
            with _items(filled.get("items")) as items:
                subflow.call(flow, name, {**filled, "items": items})

        self._steps.append(_GraphTask(name, depends_on, work))

    def subflow(
        self,
        name: str,
        flow: Any,
        /,
        depends_on: Sequence[str] = (),
        items: Any = None,
        slots: int = 4,
        weight: str | None = None,
        retries: int = 0,
        timeout: float | None = None,
        **options: Any,
    ) -> None:
        """A flow that has no items, retries or timeout of its own."""

        def work(context: _Context) -> None:
            deadline = time.monotonic() + timeout if timeout else None

            def load(filled: Options) -> None:
                _persist(
                    lambda left: subflow.call(flow, name, filled, timeout_seconds=left),
                    retries,
                    deadline,
                    context.stop,
                )

            if items is None:
                return load(fill(options, context.parameters, {}))
            loaded = load_items(fill(items, context.parameters, {}))
            loads = [_Load(index, item, _for(item, options, context)) for index, item in enumerate(loaded)]
            task = _task(
                name, lambda each: context.once([name, each.index, each], lambda: load(each.options))
            )
            size = (lambda each: each.size(weight)) if weight else None
            futures = fan_out(task, loads, concurrency=slots, weight=size, history=f"{self._name}/{name}")
            errors = [
                future.result(raise_on_failure=False) for future in futures if not future.state.is_completed()
            ]
            if errors:
                raise SlotwiseError(
                    "\n".join([f"{count(len(errors), 'item')} failed.", *map(str, errors[:20])])
                )
            return None

        self._steps.append(_GraphTask(name, depends_on, work))

    def run(self, parameters: Mapping[str, str]) -> list[Run]:
        """Run each task once its own dependencies have succeeded. Returns the outcomes, or raises them."""
        runs: dict[str, Run] = {}
        futures: dict[str, PrefectConcurrentFuture[Any]] = {}
        if (flow_run := current_flow_run()).run_count > 1:
            subflow.close_abandoned(flow_run)
        # A task holds its thread while it waits for others, so each has one.
        with pool(len(self._steps)) as (runner, stop):
            store = RecordStore(flow_run.id, stop)
            context = _Context(parameters, store, stop, store.read(DONE))
            for step in self._steps:
                task = _task(step.name, self._body(step, context, runs))
                futures[step.name] = runner.submit(
                    task, {}, wait_for=[futures[need] for need in step.depends_on]
                )
            # In short waits, since a flow's timeout cannot interrupt a long one.
            while wait([future.wrapped_future for future in futures.values()], timeout=0.5).not_done:
                pass
        outcomes = [runs.get(step.name) or Run(SKIPPED, item={"task": step.name}) for step in self._steps]
        if not all(run.succeeded for run in outcomes):
            raise _failure(self._name, outcomes, stop)
        return outcomes

    def _body(self, step: _GraphTask, context: _Context, runs: dict[str, Run]) -> Callable[[], None]:
        def body() -> None:
            began, item = time.monotonic(), {"task": step.name}
            try:
                with named(f"{self._name}/{step.name}"):
                    seconds = context.once(step.name, lambda: step.work(context))
            except Exception as error:
                state = "Cancelled" if context.stop.is_set() else "Failed"
                plain = isinstance(error, SlotwiseError) and not isinstance(error, RunsFailed)
                text = str(error) if plain else cause(error)
                runs[step.name] = Run(state, duration=time.monotonic() - began, error=text, item=item)
                raise
            runs[step.name] = Run("Succeeded", duration=seconds, item=item)

        return body


def _persist(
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


def _task(name: str, body: Callable[..., Any]) -> Task[..., Any]:
    return Task(body, name=name, task_run_name=name, cache_policy=NO_CACHE, persist_result=False, retries=0)


def _for(item: Item, options: Any, context: _Context) -> Options:
    try:
        return dict(fill(options, context.parameters, item.values))
    except SlotwiseError as error:
        raise SlotwiseError(f"{item.place}: {error.message}", error.remedy) from None


@contextmanager
def _items(items: Any) -> Iterator[Any]:
    """The items as they are, or in a file where they are too many to be a parameter."""
    if not isinstance(items, list) or len(text := json.dumps(items, indent=0)) < MOST_INLINE_BYTES:
        yield items
        return
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "items.json")).write_text(text)
        yield str(file)


def _failure(name: str, outcomes: Sequence[Run], stop: Stop) -> RunsFailed:
    failed = [run for run in outcomes if run.error]
    lines = [
        f"{stop.reason + '. ' if stop.reason else ''}{count(len(failed), 'task')} of {name} did not succeed."
    ]
    lines += [f"{run.item['task']}: {run.error}" for run in failed]
    if skipped := [run.item["task"] for run in outcomes if run.state == SKIPPED]:
        lines.append(f"Skipped: {', '.join(skipped)}.")
    if flag := _FLAG.search("\n".join(lines)):
        lines.append(f"In YAML, slotwise's {flag[0]} is the task's key `{flag[1].replace('-', '_')}`.")
    failure = RunsFailed(
        "\n".join(lines), "A retry of the flow run, or --resume, runs only what did not succeed."
    )
    failure.runs = outcomes
    return failure
