"""What a flow returns or raises, and the words for what went wrong."""

import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import cloudpickle

from slotwise.common.errors import SlotwiseError
from slotwise.common.text import count
from slotwise.compat.worker_folder import without_workers_folder
from slotwise.state.ledger.task_records import CANCELLED, NOT_STARTED, SUCCEEDED, End

MOST_ERRORS_SHOWN = 20
RUNS_PER_PIECE = 1000
# All runs share this one, which saves a large fan-out three dictionaries for each item.
_EMPTY: Mapping[str, Any] = {}


@dataclass(frozen=True)
class Run:
    """One item's outcome. `state` is Succeeded, Failed, Cancelled, NotStarted, Unknown, or Skipped by a mark."""

    state: str
    id: str | None = None
    duration: float | None = None
    url: str | None = None
    error: str | None = None
    output: Any = None
    item: Mapping[str, Any] = field(default_factory=lambda: _EMPTY)
    activities: Mapping[str, Any] = field(default_factory=lambda: _EMPTY)
    activity_runs: Mapping[str, Any] = field(default_factory=lambda: _EMPTY)

    @property
    def succeeded(self) -> bool:
        return self.state == SUCCEEDED

    @property
    def account(self) -> str:
        return without_workers_folder("\n  ".join(filter(None, [self.error or self.state, self.url])))


class Outcome(NamedTuple):
    """How an attempt ended, with those of its outputs that some expression reads, and where they are stored."""

    run: Run
    result: dict[str, Any] | None = None
    stored: dict[str, Any] | None = None


def describe(item: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in item.items() if value != "")


def label_of(item: Mapping[str, Any], key: Sequence[str] | None = None) -> str:
    """Where it must be cut short, the fields of the `key` come first."""
    if len(text := describe(item) or "run") <= 100:
        return text
    names = set(map(str.casefold, key or ()))
    return f"{describe(dict(sorted(item.items(), key=lambda each: each[0].casefold() not in names)))[:97]}..."


class RunsFailed(SlotwiseError):
    """Not every item succeeded. `runs` holds them all, in the items' order."""

    runs: Sequence[Run] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        """Prefect pickles a failed flow's error and copies that several times, so the runs are compressed."""
        starts = range(0, len(self.runs), RUNS_PER_PIECE)
        pieces = [zlib.compress(cloudpickle.dumps(self.runs[at : at + RUNS_PER_PIECE]), 1) for at in starts]
        return _unpickled, (self.args, pieces)


def _unpickled(arguments: tuple[str, str], pieces: Sequence[bytes]) -> RunsFailed:
    failure = RunsFailed(*arguments)
    failure.runs = [run for piece in pieces for run in cloudpickle.loads(zlib.decompress(piece))]
    return failure


class Refused(SlotwiseError):
    """Nothing was started, and the remedy says what can be done instead."""


def units_failure(
    units: Sequence[tuple[str, Run | None]], has_items: bool, stop_reason: str, subject: str = ""
) -> RunsFailed:
    """The error of a task or a fan-out, from each unit's label and outcome."""
    runs = [(label, run or Run(NOT_STARTED)) for label, run in units]
    faults = [
        f"{label}: {run.account}" if has_items else run.account
        for label, run in runs
        if run.error or (run.state == CANCELLED and not stop_reason)
    ]
    reason = f"{stop_reason}. " if stop_reason else ""
    if not (has_items or subject):
        return RunsFailed(f"{reason}{''.join(faults)}".strip())
    states = ", ".join(
        f"{number:,} {state}" for state, number in Counter(run.state for _, run in runs).items()
    )
    failed = (
        sum(bool(run.error) and run.state != CANCELLED for _, run in runs) if stop_reason else len(faults)
    )
    subject = subject or (f"{count(failed, 'item')} failed" if failed else count(len(runs), "item"))
    lines = [f"{reason}{subject}: {states}.", *faults[:MOST_ERRORS_SHOWN]]
    if len(faults) > MOST_ERRORS_SHOWN:
        lines.append(f"`slotwise status` lists the other {len(faults) - MOST_ERRORS_SHOWN:,}.")
    return RunsFailed("\n".join(lines))


def steps_failure(ends: Mapping[str, End]) -> str:
    return "\n".join(f"{name}: {end.error}" for name, end in ends.items() if end.error and not end.passed)


def pipeline_failure(pipeline: str, ends: Mapping[str, End], stop_reason: str) -> str:
    unfinished = {name: end for name, end in ends.items() if not end.passed}
    failed = [f"{name}: {end.error}" for name, end in unfinished.items() if end.error]
    reason = f"{stop_reason}. " if stop_reason else ""
    lines = [f"{reason}{count(len(failed or unfinished), 'task')} of {pipeline} did not succeed.", *failed]
    if skipped := [name for name, end in unfinished.items() if not end.error]:
        lines.append(f"Skipped: {', '.join(skipped)}.")
    return "\n".join(lines)
