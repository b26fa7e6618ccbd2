"""Recording a mark from outside the run's own process, and stopping or settling the attempts that it overrules."""

import time
import uuid
from collections.abc import Iterator
from dataclasses import asdict, replace
from datetime import UTC, datetime
from typing import NamedTuple

from slotwise.common.errors import SlotwiseError, UsageError
from slotwise.common.stop import Stop
from slotwise.engine.cancel import at_once, reopen
from slotwise.engine.loop import Loop
from slotwise.engine.options import POLL
from slotwise.engine.overview import Overview, StatusRow
from slotwise.state.ledger import outputs
from slotwise.state.ledger.attempts import Attempts
from slotwise.state.ledger.records import AttemptRecord, Contents, FanOut, ItemRecords, Record, fact_record
from slotwise.state.ledger.task_records import FAILED, SKIPPED, SUCCEEDED, UNKNOWN, Mark
from slotwise.state.ledger.writer import Writer

# How long a live run gets to cancel what has been marked, before this process does.
OWNERS_SECONDS = 30.0


class _Item(NamedTuple):
    fan_out: FanOut
    identity: str
    name: str
    records: ItemRecords


class Overruling:
    """One mark on the task or item of a row. `rows` are all of the run's, with what the services have said."""

    def __init__(self, overview: Overview, rows: list[StatusRow], row: StatusRow) -> None:
        self._overview, self._row, self._stop = overview, row, Stop()
        self._writer = Writer(overview.flow_run.id)
        self._contents: Contents = self._writer.ledger.contents
        self._in_doubt = {(each.path, each.key) for each in rows if each.state == UNKNOWN}
        # Only a mark on one unit, which has no tasks under it, speaks of that unit's attempts.
        own = [item for item in self._items() if item.fan_out.path == row.path]
        self._is_one_unit = len({item.identity for item in own}) == 1
        self._has_succeeded = row.state == SUCCEEDED

    def record(self, state: str, by: str, note: str, output: str | None) -> Mark:
        """`output` is the encoded output. Returns once nothing that the mark overrules is running."""
        doubts = [
            (item, each)
            for item in self._items()
            if self._is_in_doubt(item)
            for each in item.records.unfinished()
        ]
        mark = Mark(
            id=uuid.uuid4().hex,
            task=self._row.path,
            key=self._row.key,
            state=state,
            by=by,
            at=datetime.now(UTC).isoformat(),
            note=note,
            result=outputs.store(self._overview.flow_run.id, output, self._stop) if output else None,
        )
        if self._is_one_unit and state != SKIPPED and any(_is_a_write(each) for _, each in doubts):
            if output:
                raise UsageError(
                    "A statement in doubt takes no --output.", "Its script goes on, and gives one."
                )
            mark = replace(mark, key=doubts[0][0].identity, is_of_a_statement=True)
        settled = doubts if mark.passes or self._is_one_unit else []
        records = [{"type": "mark", "value": asdict(each)} for each in [mark, *self._inner_marks(mark)]]
        records += [record for item, each in settled for record in _ended(item, each, mark)]
        with self._writer.running():
            if not self._overview.is_live:
                self._cancel()
            self._writer.append(records, self._stop)
            if self._overview.is_live and not mark.is_of_a_statement:
                self._await_the_owner()
                self._cancel()
            if state == FAILED and self._is_one_unit and not mark.is_of_a_statement:
                self._writer.append(
                    [each for item in self._items() for each in _failed(item, mark)], self._stop
                )
        return mark

    def _items(self) -> Iterator[_Item]:
        """Those of the row that have records, from before an edit too, and those of the pipelines that it calls."""
        row, seen = self._row, set()
        below = f"{row.path}/{row.key}/" if row.key else f"{row.path}/"
        for fan_out in reversed(list(self._contents.fan_outs.values())):
            if fan_out.path != row.path and not fan_out.path.startswith(below):
                continue
            for item in self._contents.items_of(fan_out):
                records = self._contents.scopes[fan_out.namespace].get(item.name)
                is_meant = fan_out.path != row.path or row.key in (None, item.identity)
                if records and is_meant and (fan_out.namespace, item.name) not in seen:
                    seen.add((fan_out.namespace, item.name))
                    yield _Item(fan_out, item.identity, item.name, records)

    def _is_in_doubt(self, item: _Item) -> bool:
        return not self._in_doubt.isdisjoint([(item.fan_out.path, item.identity), (item.fan_out.path, None)])

    def _running(self) -> list[tuple[_Item, AttemptRecord]]:
        items = (item for item in self._items() if not self._is_in_doubt(item))
        return [(item, each) for item in items for each in item.records.unfinished()]

    def _inner_marks(self, mark: Mark) -> Iterator[Mark]:
        """An item that has succeeded runs again only if the steps, or the tasks, that it has called do."""
        if mark.state == FAILED and mark.key and self._has_succeeded:
            for name in self._contents.tasks:
                if name.rpartition("/")[0] == f"{mark.task}/{mark.key}":
                    yield replace(mark, id=uuid.uuid4().hex, task=self._contents.path_of(name), key=None)

    def _await_the_owner(self) -> None:
        deadline = time.monotonic() + OWNERS_SECONDS
        while self._running() and time.monotonic() < deadline and self._overview.refreshed().is_live:
            time.sleep(0.5)
            # An append reads what others have written.
            self._writer.append([{"type": "alive"}], self._stop)

    def _cancel(self) -> None:
        (stop := Stop()).set("Marked")

        def cancel(running: tuple[_Item, AttemptRecord]) -> str | None:
            fan_out = running[0].fan_out
            run = Loop(reopen(fan_out), Attempts(self._writer, fan_out, stop), stop, POLL).abandon(running[1])
            return run.error if run.state == UNKNOWN else None

        remote = [each for each in self._running() if each[0].fan_out.outlives_process]
        if errors := list(filter(None, at_once(cancel, remote))):
            raise SlotwiseError("\n".join(errors), "Once it has ended, give this command again.")


def _is_a_write(attempt: AttemptRecord) -> bool:
    return "-" in attempt.entry and not (attempt.intent or {})["parameters"].get("repeatable")


def _end(item: _Item, entry: str, number: int, phase: str, run_id: str | None, mark: Mark) -> Record:
    error = "" if phase == SUCCEEDED else mark.account
    end = {"id": run_id, "phase": phase, "seconds": None, "error": error, "is_marked": True}
    return fact_record(item.fan_out.namespace, entry, number, "end", end)


def _outcome(item: _Item, state: str, mark: Mark) -> Record:
    value = {"state": state, "error": mark.account}
    return {"type": "outcome", "scope": item.fan_out.namespace, "item": item.name, "value": value}


def _ended(item: _Item, attempt: AttemptRecord, mark: Mark) -> Iterator[Record]:
    """The end of an attempt in doubt. Only a statement's can be a success, as a whole item goes by its mark."""
    phase = mark.state if mark.is_of_a_statement and _is_a_write(attempt) else FAILED
    yield _end(item, attempt.entry, attempt.number, phase, attempt.run_id, mark)
    yield _outcome(item, "Interrupted" if mark.is_of_a_statement else FAILED, mark)


def _failed(item: _Item, mark: Mark) -> Iterator[Record]:
    """Where the whole item has succeeded, one more attempt at each of its entries, which has failed."""
    latest, outcome = item.records.all_latest(), (item.records.outcome or {}).get("state")
    is_done = item.records.has_succeeded(item.name) or (
        outcome == UNKNOWN and all(e.succeeded for e in latest)
    )
    if is_done:
        for last in (each for each in latest if each.succeeded):
            intent = {**(last.intent or {}), "nonce": mark.id}
            yield fact_record(item.fan_out.namespace, last.entry, last.number + 1, "intent", intent)
            yield _end(item, last.entry, last.number + 1, FAILED, None, mark)
        yield _outcome(item, FAILED, mark)
