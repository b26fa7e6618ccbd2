"""The ledger's records of a pipeline's tasks."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

SUCCEEDED, FAILED, CANCELLED, SKIPPED = "Succeeded", "Failed", "Cancelled", "Skipped"
WAITING, RUNNING, NOT_STARTED = "Waiting", "Running", "NotStarted"
# Nobody can tell whether the work ran.
UNKNOWN = "Unknown"


@dataclass(frozen=True)
class End:
    """How a task ended. The default stands for one that a failure before it kept from running."""

    state: str = SKIPPED
    # Whether the tasks that depend on it may run.
    passed: bool = False
    seconds: float | None = None
    error: str | None = None
    # Whether a mark, and not the task's work, has made it a success.
    is_marked: bool = False

    @property
    def is_failure(self) -> bool:
        return self.state == FAILED or not self.passed


@dataclass(frozen=True)
class Round:
    """One go through all of a task's items, however many resumes that takes. A task that runs anew gets the next."""

    number: int = 0
    # When it began, and when it last did new work, by the history's counter.
    began: int | None = None
    worked: int = 0
    # None until it has ended, and again while it does more work.
    end: End | None = None
    # The digests of the task's definition and of its items' keys, as they were at that end.
    definition: str | None = None
    items: str | None = None
    # Whether `expect` found its output wrong.
    is_rejected: bool = False
    # How many marks the run had at that end.
    marks: int = 0

    @classmethod
    def read(cls, value: dict[str, Any]) -> "Round":
        return replace(cls(**value), end=value["end"] and End(**value["end"]))

    @property
    def has_succeeded(self) -> bool:
        return bool(self.end and self.end.state == SUCCEEDED)


@dataclass(frozen=True, slots=True)
class UnitRecord:
    """How one item of a task stands. Version 2 of the ledger kept no digests, so its items never count as changed."""

    label: str
    state: str
    # The digests of its filled-in inputs and of its task's definition.
    inputs: str | None = None
    definition: str | None = None
    seconds: float | None = None
    error: str | None = None
    # Where those of its outputs are stored that some expression reads.
    result: dict[str, Any] | None = None
    # Version 2 kept the tasks of the item's pipeline under this position, in place of the item's key.
    position: int | None = None


@dataclass(frozen=True)
class Resume:
    """What a command asks of the next attempt of a run."""

    # The tasks to run anew. A task of a pipeline that another one calls is named CALLER/TASK.
    again: Sequence[str] = ()
    # Whether those alone may run, and not also the tasks that depend on them.
    only: bool = False
    keep_changed: bool = False
    # When it was asked, by the history's counter.
    at: int = 0


@dataclass(frozen=True, kw_only=True)
class Mark:
    """An operator's word on how a task, or one of its items, has ended."""

    id: str
    # The task's path, and the item's key.
    task: str
    key: str | None = None
    state: str
    by: str
    at: str
    note: str = ""
    # Where the output that was given is stored.
    result: dict[str, Any] | None = None
    # Whether it only says how a statement in doubt has ended. The item then goes on from there.
    is_of_a_statement: bool = False
    # Its place among the run's marks, from 1.
    number: int = 0

    @property
    def passes(self) -> bool:
        return self.state != FAILED and not self.is_of_a_statement

    @property
    def account(self) -> str:
        what = "A statement was marked" if self.is_of_a_statement else "Marked"
        when = f"{self.at[:10]} {self.at[11:16]} UTC"
        return f"{what} as {self.state.lower()} by {self.by} at {when}{f': {self.note}' if self.note else ''}"


def without_rounds(path: str) -> str:
    return re.sub(r"#\d+", "", path)


def standing_marks(marks: Sequence[Mark], path: str) -> dict[str | None, Mark]:
    """The marks that hold for the task at `path`, by their keys. Only a skip outlasts the round that it was made in."""
    found: dict[str | None, Mark] = {}
    name = without_rounds(path) if marks else ""
    for mark in (each for each in marks if without_rounds(each.task) == name):
        found.pop(mark.key, None)
        if mark.state == FAILED:
            found.pop(None, None)
        if mark.task == path or mark.state == SKIPPED:
            found[mark.key] = mark
    return found
