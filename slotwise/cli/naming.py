"""From the task and the items that a user typed to the rows of a run's status."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from slotwise.common.errors import UsageError
from slotwise.engine.overview import Overview, StatusRow
from slotwise.pipelines.language.problems import suggest
from slotwise.state.ledger.task_records import NOT_STARTED

MOST_NAMED = 10
_FIELD = re.compile(r"(?:^| )([^ =]+)=(.*?)(?= [^ =]+=|$)", re.S)


def fields_of(label: str) -> dict[str, str]:
    return {name.casefold(): value for name, value in _FIELD.findall(label)}


class Names:
    """A task is named as in `status`, or with dots, as in TASK.STEP. An item is its key's value, or FIELD=VALUE."""

    def __init__(self, overview: Overview, rows: Sequence[StatusRow]) -> None:
        self._overview, self._contents, self._rows = overview, overview.contents, rows

    def rows(self, task: str | None, items: Sequence[str]) -> list[StatusRow]:
        """The rows at and under the task that belong to all those items. The first word may be an item too."""
        if task is None:
            return list(self._rows)
        found = [row for row in self._rows if self._is_under(row, task)]
        if not found and not any(self._has(row, [task]) for row in self._rows):
            raise self._no_task(task)
        found, items = (found, items) if found else (list(self._rows), [task, *items])
        if not (matching := [row for row in found if self._has(row, items)]):
            raise self._no_item(task, items, found)
        return matching

    def one(self, task: str, items: Sequence[str]) -> StatusRow:
        """The row of just that task, or of just that item of it."""
        own = [row for row in [*self._rows, *self._steps_to_come()] if task in self._names(row)]
        if not own:
            raise self._no_task(task)
        matching = [row for row in own if self._has(row, items)]
        found = [row for row in matching if row.key is None] or matching
        if not found:
            raise self._no_item(task, items, own)
        if found[1:]:
            labels = (" / ".join(label for label, _, _ in self._items(row)) for row in found[:MOST_NAMED])
            keys = (row.key or row.path.rsplit("/", 2)[-2] for row in found)
            lines = [f"  {key}  {label}" for label, key in zip(labels, keys, strict=False)]
            raise UsageError(
                "\n".join([f"That fits {len(found):,} items of {task}:", *lines]),
                "Name one by its key's value, as FIELD=VALUE, or by the id in front of it.",
            )
        return found[0]

    def key_of(self, row: StatusRow) -> Sequence[str]:
        """The fields that identify the row's item."""
        return next((key for _, key, _ in reversed(self._items(row))), ())

    def _steps_to_come(self) -> Iterator[StatusRow]:
        for row in (row for row in self._rows if row.key):
            for step in self._record(row.path).get("steps", ()):
                if (path := f"{row.path}/{row.key}/{step}") not in self._contents.tasks:
                    yield replace(row, task=f"{row.task}/{step}", state=NOT_STARTED, path=path, key=None)

    def _record(self, path: str) -> dict[str, Sequence[str]]:
        return self._contents.tasks.get(re.sub(r"#\d+$", "", path), {})

    def _names(self, row: StatusRow) -> set[str]:
        title = self._overview.title(row.path, with_items=False) if self._record(row.path) else row.task
        return {row.task, title, title.replace("/", ".")}

    def _is_under(self, row: StatusRow, task: str) -> bool:
        names = self._names(row)
        return task in names or any(name.startswith(f"{task}/") for name in names)

    def _items(self, row: StatusRow) -> list[tuple[str, Sequence[str], str]]:
        """The label, the key's fields and the id of each item that the row lies under, and of its own."""
        parts, found = row.path.split("/"), []
        for at in range(2, len(parts)):
            if unit := self._contents.units.get(task := "/".join(parts[:at]), {}).get(parts[at]):
                found.append((unit.label, self._record(task).get("key", ()), parts[at]))
        return found + ([(row.item or "", self._record(row.path).get("key", ()), row.key)] if row.key else [])

    def _has(self, row: StatusRow, texts: Sequence[str]) -> bool:
        return all(any(_is_named(text, *item) for item in self._items(row)) for text in texts)

    def _no_task(self, task: str) -> UsageError:
        known = dict.fromkeys(min(self._names(row), key=lambda name: (len(name), name)) for row in self._rows)
        return UsageError(
            f"The run has no task or item {task!r}.", suggest(task, known, "It has begun none.")
        )

    def _no_item(self, task: str, items: Sequence[str], rows: Sequence[StatusRow]) -> UsageError:
        labels = list(
            dict.fromkeys(label for row in rows for label, _, _ in self._items(row) if label != "run")
        )
        remedy = f"Its items are such as: {', '.join(labels[:3])}." if labels else "It has listed no items."
        return UsageError(f"{task} has no item {' '.join(items)!r}.", remedy)


def _is_named(text: str, label: str, key: Sequence[str], id: str) -> bool:
    fields, (name, equals, value) = fields_of(label), text.partition("=")
    values = [fields.get(each.casefold()) for each in key] or fields.values()
    return text in (label, id, *values) or (bool(equals) and fields.get(name.casefold()) == value)
