"""Reading the records that versions 1 and 2 kept of a pipeline's tasks, which knew some items by their position.

A `done` record stood for a task that had passed, and held its whole output. The items of `python`, `wait`, `stocks`
and `pipeline` tasks had a `task-item` record with their label, and a `done` record under their position and text.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from slotwise.common.digest import digest
from slotwise.state.ledger.records import Contents, Record
from slotwise.state.ledger.task_records import FAILED, SUCCEEDED, WAITING, End, Round, UnitRecord
from slotwise.values.items import Item

LABEL_LENGTH = 100


class Tasks:
    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self._fan_outs = {
            each.task: each for each in contents.current_fan_outs() if each.task and not each.work_on
        }
        callers = (name.rpartition("/")[0] for name in list(contents.tasks) if name not in contents.rounds)
        self._begun = {*self._fan_outs, *contents.task_items, *callers}
        self._loaded: dict[str, Any] = {}

    def round(self, task: str) -> Round:
        number = self._contents.version2_rounds.get(task, 0)
        path = f"{task}#{number}" if number else task
        if done := self._done(path):
            end = End(FAILED if "error" in done else SUCCEEDED, True, done["seconds"], done.get("error"))
            return Round(number, began=0, end=end)
        return Round(number, began=0 if self._has_begun(task, path) else None)

    def units(self, path: str, keys: Sequence[str], items: Sequence[Item] | None) -> dict[str, UnitRecord]:
        done = self._done(path)
        may_have_positions = items and (self._contents.done or self._contents.task_items)
        if items and may_have_positions and (found := dict(self._positional(path, keys, items))):
            return found
        if not done or (items is not None and self._by_position(path)):
            return {}
        state = FAILED if "error" in done else SUCCEEDED
        if items is None:
            return {keys[0]: UnitRecord("run", state, seconds=done["seconds"], result=done.get("result"))}
        if not (fan_out := self._fan_outs.get(path)):
            # Version 1 did not list a task's items.
            return dict.fromkeys(keys, UnitRecord("", state))
        return {
            item.identity: UnitRecord(
                item.label, state, result=done.get("result") and {**done["result"], "at": at}
            )
            for at, item in enumerate(self._contents.items_of(fan_out))
        }

    def result(self, stored: Record, load: Callable[[Record], Any]) -> dict[str, Any]:
        """One item's outputs. With `at`, they lie at that position in lists that hold the whole task's."""
        if "at" not in stored:
            return dict(load(stored))
        name = json.dumps([stored.get("json"), stored.get("inputs")])
        if name not in self._loaded:
            self._loaded[name] = load(stored)
        return {field: values[stored["at"]] for field, values in self._loaded[name].items()}

    def _has_begun(self, task: str, path: str) -> bool:
        return path in self._begun or task in self._begun

    def _by_position(self, path: str) -> dict[int, Record]:
        parent, _, name = path.rpartition("/")
        task = f"{parent}/{name.partition('#')[0]}"
        is_same_round = int(name.partition("#")[2] or 0) == self._contents.version2_rounds.get(task, 0)
        return self._contents.task_items.get(task, {}) if is_same_round else {}

    def _positional(
        self, path: str, keys: Sequence[str], items: Sequence[Item]
    ) -> Iterator[tuple[str, UnitRecord]]:
        """A record counts only for an item with the same text, wherever that now stands."""
        texts = [" ".join(f"{name}={value}" for name, value in item.values.items()) for item in items]
        labels = {at: record["label"] for at, record in sorted(self._by_position(path).items())}
        # Version 1 stored no labels, so an item is looked for where it stands now.
        labels = labels or {
            at: text[:LABEL_LENGTH] for at, text in enumerate(texts) if self._done(path, at, text)
        }
        listed = [text[:LABEL_LENGTH] for text in texts]
        is_same_list, sharing = listed == list(labels.values()), Counter(listed)
        positions: defaultdict[str, list[int]] = defaultdict(list)
        for at, label in labels.items():
            positions[label].append(at)
        for key, text, label in zip(keys, texts, listed, strict=True):
            # Labels are cut short, so two long items can share one. Only `done` has the whole text.
            is_sure = is_same_list or len(text) < LABEL_LENGTH or sharing[label] == len(positions[label]) == 1
            finished = (at for at in positions[label] if self._done(path, at, text))
            found = next(finished, positions[label][0] if is_sure and positions[label] else None)
            if found is not None:
                positions[label].remove(found)
                done = self._done(path, found, text) or {}
                state, seconds = SUCCEEDED if done else WAITING, done.get("seconds")
                yield (
                    key,
                    UnitRecord(label, state, seconds=seconds, result=done.get("result"), position=found),
                )

    def _done(self, path: str, *item: object) -> Record | None:
        if not self._contents.done:
            return None
        caller, _, task = path.rpartition("/")
        key = [task, *item] if item else task
        return self._contents.done.get(digest(caller, key) if "/" in caller else digest(key))
