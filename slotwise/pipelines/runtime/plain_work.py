"""The work of a task whose flow or function has no items, retries or timeout of its own."""

import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from prefect import Flow

from slotwise.common.errors import SlotwiseError
from slotwise.common.logs import logger
from slotwise.common.stop import Stopped, stopping
from slotwise.common.text import count, duration
from slotwise.engine.caller import Outputs, caller
from slotwise.engine.identity import current_task, in_task
from slotwise.engine.mapping import fan_out_with_retries
from slotwise.engine.overview import RUNNING, WAITING
from slotwise.engine.retry import cause
from slotwise.engine.task_runs import named_task
from slotwise.pipelines.runtime import subflow
from slotwise.pipelines.runtime.context import Result, current_pipeline_run
from slotwise.pipelines.runtime.work import Options, filled_for, items_of
from slotwise.service import Phase
from slotwise.values.items import Item
from slotwise.values.references import BARE, Scope, sole_expression

RETRY_SECONDS = 1.0
MOST_ERRORS_SHOWN = 20


def plain(name: str, work: Any, options: Options, scope: Scope) -> Result:
    own = {
        key: options[key]
        for key in options.keys()
        - {"items", "items_encoding", "slots", "weight", "key", "retries", "timeout"}
    }
    attempts = _Attempts(name, work, options.get("retries", 0), options.get("timeout"))
    items, scope = items_of(options.get("items"), scope, options.get("items_encoding"))
    if items is None:
        return {"output": attempts.until_one_succeeds(_filled(own, None, scope))}
    calls = [_ItemCall(position, item, _filled(own, item, scope)) for position, item in enumerate(items)]
    return {
        "output": _each(attempts, calls, options.get("slots", 4), options.get("weight"), options.get("key"))
    }


@dataclass(frozen=True, eq=False)
class _ItemCall(Mapping[str, Any]):
    """One item with its options. Its text and its fields name it in the duration history."""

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

    @property
    def label(self) -> str:
        return str(self)[:100]

    def size(self, field: str) -> float:
        try:
            return float(self[field])
        except (KeyError, TypeError, ValueError):
            raise SlotwiseError(f"{self.item.place}: the weight {field!r} is not a number.") from None


class _Attempts:
    def __init__(self, name: str, work: Any, retries: int, timeout: float | None) -> None:
        self.name, self._work, self._retries = name, work, retries
        self._deadline = time.monotonic() + (timeout or math.inf)
        self._caller, self._stop = caller(), current_pipeline_run().stop
        self._failures = Counter[int]()

    def until_one_succeeds(self, options: Options, position: int = 0) -> Any:
        while True:
            try:
                return self.one(options)
            except Exception as error:
                if (delay := self.retry_delay(position, error)) is None or self._stop.wait(delay):
                    raise

    def one(self, options: Options) -> Any:
        takes_a_slot = getattr(self._work, "takes_a_slot", True)
        with self._caller.shared_slot(self._stop, takes_a_slot):
            current_pipeline_run().confirm()
            began = time.monotonic()
            limit = max(min(self._deadline - began, self._caller.try_timeout or math.inf), 0)
            if not limit:
                raise Stopped("Timed out before this started.")
            seconds = None if limit == math.inf else limit
            try:
                if isinstance(self._work, Flow):
                    return subflow.call(self._work, self.name, options, timeout=seconds)
                with stopping(seconds):
                    return self._work(**options)
            except Exception as error:
                if time.monotonic() < began + limit or isinstance(error, Stopped):
                    raise
                raise Stopped(f"Timed out after {duration(limit)}.") from None

    def retry_delay(self, position: int, error: Exception) -> float | None:
        self._failures[position] += 1
        delay = self._caller.retry_delay or RETRY_SECONDS
        is_too_late = self._stop.is_set() or time.monotonic() + delay >= self._deadline
        if self._failures[position] > self._retries or is_too_late:
            return None
        self._caller.announce_retry(self._failures[position], self._retries, cause(error))
        return delay


def _each(
    attempts: _Attempts, calls: Sequence[_ItemCall], slots: int, weight: str | None, key: Sequence[str] | None
) -> list[Any]:
    run, task, settings = current_pipeline_run(), current_task(), caller()
    outputs: dict[int, Any] = {}
    errors: dict[int, Exception] = {}

    def report(each: _ItemCall, state: str, **details: Any) -> None:
        run.report_items(attempts.name, {each.position: each.label}, state, **details)

    def call(each: _ItemCall) -> None:
        done_key = [run.current_name(attempts.name), each.position, str(each)]
        if done := run.done(done_key):
            logger().info("Kept: this succeeded in an earlier attempt.")
            stored = run.stored_result(done_key) if settings.outputs != Outputs.UNUSED else None
            if not stored and settings.outputs == Outputs.REQUIRED:
                raise not_stored(attempts.name)
            outputs[each.position] = (stored or {}).get("output")
            report(each, Phase.SUCCEEDED, duration=done["seconds"])
            return
        began = time.monotonic()
        report(each, RUNNING)
        try:
            with in_task(f"{task}/{each.position}"):
                in_slot = attempts.until_one_succeeds if settings.in_order else lambda o, _: attempts.one(o)
                outputs[each.position] = output = in_slot(each.options, each.position)
        except Exception as error:
            errors[each.position] = error
            state = Phase.CANCELLED if run.stop.is_set() else Phase.FAILED
            report(each, state, duration=time.monotonic() - began, error=cause(error))
            raise
        result = {"output": output} if settings.outputs == Outputs.REQUIRED else None
        report(each, Phase.SUCCEEDED, duration=time.monotonic() - began)
        run.record_done(done_key, time.monotonic() - began, result)

    def retry_delay(position: int) -> float | None:
        error = errors.pop(position, None)
        return attempts.retry_delay(position, error) if error and not settings.in_order else None

    def size(each: _ItemCall) -> float:
        return each.size(weight) if weight else len(calls) - each.position

    run.report_items(attempts.name, {each.position: each.label for each in calls}, WAITING)
    futures = fan_out_with_retries(
        named_task(attempts.name, call, lambda parameters: parameters["each"].label or attempts.name),
        calls,
        slots,
        retry_delay,
        weight=size if weight or settings.in_order else None,
        history=f"{run.pipeline}/{attempts.name}",
        key=key,
    )
    failed = [
        f"{each.label}: {future.result(raise_on_failure=False)}"
        for each, future in zip(calls, futures, strict=True)
        if not future.state.is_completed()
    ]
    if failed:
        raise SlotwiseError("\n".join([f"{count(len(failed), 'item')} failed.", *failed[:MOST_ERRORS_SHOWN]]))
    return [outputs[position] for position in range(len(calls))]


def not_stored(task: str) -> SlotwiseError:
    return SlotwiseError(
        f"the output of {task} was not stored, because nothing referred to it when it ran.",
        f"To run it again: slotwise pipeline run FILE --from {task}",
    )


def _filled(options: Options, item: Item | None, scope: Scope) -> Options:
    """`param` and `item` keep their values' types. A list may be given as one expression, and all else is text."""

    def fill(value: Any, keep_types: bool = False) -> Any:
        return filled_for(item, value, scope, keep_types) if item else scope.fill(value, None, keep_types)

    def filled(key: str, value: Any) -> Any:
        if key == "item" and item:
            is_bare = scope.has_bare_items if scope.has_typed_items else item.values.keys() == {BARE}
            return item.values[BARE] if is_bare else item.values
        if isinstance(value, list) and len(value) == 1 and sole_expression(value[0]):
            return whole if isinstance(whole := fill(value[0], True), list) else fill(value)
        return fill(value, key == "param")

    return {key: filled(key, value) for key, value in options.items()}
