"""What the earlier attempts of a pipeline's run have done, task by task, and the records that add to it.

A task's *path* is `PIPELINE/TASK`, with `#ROUND` after it once it has been run anew. The tasks of a pipeline that it
calls lie under that path, and under their item's key where it has items.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from slotwise.state.ledger import version2
from slotwise.state.ledger.records import Contents, Record
from slotwise.state.ledger.task_records import End, Mark, Resume, Round, UnitRecord
from slotwise.values.items import Item


class History:
    """It reads `contents` once, and then knows its own records without waiting for them to be stored.

    Events are put in order by `tick`, a counter that goes on from one attempt of the run to the next.
    """

    def __init__(
        self, contents: Contents, write: Callable[[Record], None], load: Callable[[Record], Any]
    ) -> None:
        self.contents, self._write, self._load = contents, write, load
        self._rounds = dict(contents.rounds)
        self._units = {path: dict(units) for path, units in list(contents.units.items())}
        self._version2 = version2.Tasks(contents)
        # This list grows while the run is live.
        self.marks: Sequence[Mark] = contents.marks
        self.marks_at_the_start = len(self.marks)
        # For each task that someone has asked to run again, when they last did.
        self.asked_again: dict[str, int] = {}
        # The same, for the requests that included the task's dependents.
        self.asked_with_dependents: dict[str, int] = {}
        self.request = Resume()
        self._clock = max((max(each.began or 0, each.worked) for each in self._rounds.values()), default=0)
        for request in contents.resumes:
            self.take(request)
        if not contents.is_resumed_by_a_command:
            self.request = Resume(keep_changed=self.request.keep_changed)

    @property
    def is_continued(self) -> bool:
        return bool(self.contents.tasks or self.contents.done or self.contents.fan_outs)

    def tick(self) -> int:
        self._clock += 1
        return self._clock

    def take(self, request: Resume) -> None:
        self.request, self._clock = request, max(self._clock, request.at)
        self.asked_again |= dict.fromkeys(request.again, request.at)
        self.asked_with_dependents |= dict.fromkeys(() if request.only else request.again, request.at)

    def round(self, task: str) -> Round:
        """`task` is a path without its own round."""
        return self._rounds.get(task) or self._version2.round(task)

    def set_round(self, task: str, round: Round) -> None:
        if round != self._rounds.get(task):
            self._rounds[task] = round
            self._write({"type": "round", "task": task, "value": asdict(round)})

    def units(self, path: str, keys: Sequence[str], items: Sequence[Item] | None) -> Mapping[str, UnitRecord]:
        """The records under a path, by key. The listed items are needed to make sense of version 2's."""
        return {**self._version2.units(path, keys, items), **self._units.get(path, {})}

    def set_unit(self, path: str, key: str, unit: UnitRecord) -> None:
        if unit != self._units.setdefault(path, {}).get(key):
            self._units[path][key] = unit
            self._write({"type": "unit", "task": path, "key": key, "value": asdict(unit)})

    def report(self, task: str, end: End, **about: object) -> None:
        """Record where a task stands in this attempt, for `slotwise status` and for the runs that wait for it."""
        value = {"state": end.state, "duration": end.seconds, "error": end.error, "passed": end.passed}
        self._write({"type": "task", "name": task, "value": value | {k: v for k, v in about.items() if v}})

    def load(self, stored: Record) -> dict[str, Any]:
        return self._version2.result(stored, self._load)

    def left_running(self) -> Counter[str]:
        """The unfinished attempts under each task's path. Version 1 of the ledger named no task, and gives ""."""
        fan_outs = list(self.contents.fan_outs.values())
        return Counter(each.task or "" for each, _ in self.contents.unfinished(fan_outs[::-1]))


class NoHistory(History):
    """For a fan-out outside any pipeline, whose attempts and marks are all that a resume needs."""

    def __init__(self, marks: Sequence[Mark] = ()) -> None:
        super().__init__(Contents(), lambda _: None, lambda _: None)
        self.marks, self.marks_at_the_start = marks, len(marks)

    def set_unit(self, path: str, key: str, unit: UnitRecord) -> None:
        """It keeps nothing, so that a large fan-out takes no more memory."""
