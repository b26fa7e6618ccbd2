"""The part of the ledger that the loop works on: the attempts on one target."""

import hashlib
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import takewhile
from typing import Any

from slotwise.common.masking import masked
from slotwise.common.stop import Stop
from slotwise.service import Attempt, Parameters, Phase
from slotwise.state.ledger import outputs
from slotwise.state.ledger.log import Ledger, chain, merged
from slotwise.state.ledger.records import AttemptRecord, FanOut, ItemRecords, Record, fact_record, item_of
from slotwise.state.ledger.store import LedgerUnavailable
from slotwise.state.ledger.writer import NotOwner, Writer

MOST_ERROR_CHARACTERS = 20_000
NOT_STORED = object()


class Attempts:
    """An entry is one occurrence of one item, or one part of that.

    `hands_over` says, given the cause of `stop`, whether the remote runs are to be left for another process.
    With `needs_only_intents`, a later process can go on from an intent alone, so no slot waits for a run's id or end.
    """

    def __init__(
        self,
        writer: Writer,
        fan_out: FanOut,
        stop: Stop,
        hands_over: Callable[[BaseException | None], bool] = lambda _: False,
        needs_only_intents: bool = False,
    ) -> None:
        self._needs_only_intents = needs_only_intents
        self._writer, self._fan_out, self._stop, self._hands_over = writer, fan_out, stop, hands_over
        self._items = writer.ledger.contents.scopes[fan_out.namespace]
        self._lock = threading.Lock()
        self._attempt_of_run = {
            run_id: each
            for item in list(self._items.values())
            for each in item.all_attempts()
            if (run_id := each.run_id)
        }

    def latest(self, entry: str) -> AttemptRecord | None:
        return self._items[item_of(entry)].latest(entry)

    def unfinished(self, item: str) -> list[AttemptRecord]:
        return self._items[item].unfinished()

    def seconds_of_parts(self, item: str) -> float:
        """How long the item's successful parts took together, whichever process ran them."""
        ends = (record.end or {} for record in self._items[item].all_latest())
        return sum(end["seconds"] or 0 for end in ends if end.get("phase") == Phase.SUCCEEDED)

    def check(self) -> None:
        """Raise NotOwner if this process must leave the remote runs alone."""
        self._writer.check()
        self.check_handover()

    def check_handover(self) -> None:
        if self._stop.is_set() and self._hands_over(self._stop.cause):
            raise NotOwner("The run was handed over to another worker.")

    def is_left_to_another_process(self) -> bool:
        return bool(self._writer.successor) or (self._stop.is_set() and self._hands_over(self._stop.cause))

    def confirm(self) -> None:
        self._writer.confirm(self._stop)

    def begin(self, entry: str, parameters: Parameters) -> tuple[AttemptRecord, bool]:
        """Store the intent of the next attempt. False says that another process of this run is the one to send it."""
        last = self.latest(entry)
        intent = {"at": _now(), "nonce": uuid.uuid4().hex, "parameters": parameters}
        number = last.number + 1 if last else 1
        self._writer.append(
            [fact_record(self._fan_out.namespace, entry, number, "intent", intent)], self._stop
        )
        stored = self._items[item_of(entry)].numbered(entry, number)
        assert stored
        return stored, (stored.intent or {})["nonce"] == intent["nonce"]

    def attempt(self, record: AttemptRecord) -> Attempt:
        return attempt_of(self._fan_out, self._items[item_of(record.entry)], record)

    def assign(self, record: AttemptRecord, run_ids: list[str]) -> list[str]:
        """Those of `run_ids` that belong to no other attempt. If that is just one, it now belongs to this attempt."""
        with self._lock:
            free = [run_id for run_id in run_ids if self._attempt_of_run.get(run_id, record) is record]
            if len(free) == 1:
                self._attempt_of_run[free[0]] = record
        return free

    def started(self, record: AttemptRecord, run_id: str, url: str | None) -> None:
        self._note(record, "run", {"id": run_id, "url": url})

    def cancelling(self, record: AttemptRecord) -> None:
        """Raises NotOwner, so that a process that was replaced cancels nothing."""
        self.check_handover()
        self._note(record, "cancel", {"at": _now()})

    def ended(
        self,
        record: AttemptRecord,
        phase: Phase,
        seconds: float | None = None,
        error: str = "",
        output: str = "",
    ) -> None:
        """`output` is the encoded output of a run that no later process could ask for it."""
        end: Record = {
            "id": record.run_id,
            "phase": phase,
            "seconds": seconds,
            "error": masked(error)[:MOST_ERROR_CHARACTERS],
        }
        if output:
            end["output"] = outputs.store(self._writer.ledger.flow_run_id, output, self._stop)
        with suppress(NotOwner):
            self._note(record, "end", end)

    def stored_output(self, record: AttemptRecord) -> Any:
        stored = (record.end or {}).get("output")
        return outputs.load(self._writer.ledger.flow_run_id, stored, self._stop) if stored else NOT_STORED

    def flush(self) -> None:
        with suppress(NotOwner, LedgerUnavailable):
            self._writer.flush(self._stop)

    def item_ended(self, item: str, outcome: Record) -> None:
        """Record an outcome that the item's last attempt does not tell. The slot does not wait for it."""
        if not self.is_left_to_another_process():
            self._writer.submit(
                [{"type": "outcome", "scope": self._fan_out.namespace, "item": item, "value": outcome}]
            )

    def at_the_new_owner(self, record: AttemptRecord) -> tuple[AttemptRecord | None, set[str | None]]:
        """The attempt as the process that took over has recorded it, and the ids of all runs that it knows."""
        items = merged(chain(Ledger(self._writer.ledger.flow_run_id))).scopes[self._fan_out.namespace]
        known = {each.run_id for item in items.values() for each in item.all_attempts()}
        return items[item_of(record.entry)].numbered(record.entry, record.number), known

    def _note(self, record: AttemptRecord, fact: str, value: Record) -> None:
        setattr(record, fact, value)
        records = [fact_record(self._fan_out.namespace, record.entry, record.number, fact, value)]
        # A start that was answered this soon after a confirmation is one that any new owner waits for and finds.
        if self._needs_only_intents and (fact == "end" or (fact == "run" and self._writer.is_confirmed)):
            # Work that ends with this process would be done again, so its end goes out at once.
            self._writer.submit(records, can_wait=fact == "run" or self._fan_out.outlives_process)
            return
        # Only the intent is needed for safety, because a later process can ask the service for the rest.
        with suppress(LedgerUnavailable):
            self._writer.append(records, self._stop)


def attempt_of(fan_out: FanOut, item: ItemRecords, record: AttemptRecord) -> Attempt:
    """The attempt as an adapter gets it."""
    intent = record.intent
    assert intent
    # Runs that version 1 of the ledger started are found by this key, so its text never changes.
    text = f"{fan_out.home} slotwise1-{fan_out.target}-{record.entry}-{record.number}-"
    earlier: Iterator[AttemptRecord] = (
        each for each in reversed(item.entries[record.entry]) if each.number < record.number
    )
    # A run that has been overruled is not one to repair.
    earlier = takewhile(lambda each: not each.is_marked, earlier)
    return Attempt(
        key=f"sw-{hashlib.sha256(text.encode()).hexdigest()[:32]}",
        parameters=intent["parameters"],
        since=datetime.fromisoformat(intent["at"]),
        previous=next((each.run_id for each in earlier if each.run_id), None),
    )


def _now() -> str:
    return datetime.now(UTC).isoformat()
