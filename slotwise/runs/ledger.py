"""The ledger: what was meant to start, what started and how it ended. It, not Prefect's states, is the truth.

Each try at an item has up to four records, `slotwise1-TARGET-ENTRY-NUMBER-FACT`:
`intent` before anything is sent, `run` once its id is known, `cancel` if it is slow to obey one, and `end`.
"""

import hashlib
import threading
import uuid
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from slotwise.runs.store import Record, RecordStore, StoreError
from slotwise.service import Attempt, Parameters, Phase

FORMAT = "slotwise1"


@dataclass
class AttemptRecord:
    entry: str
    number: int
    intent: Record | None = None
    run: Record | None = None
    cancel: Record | None = None
    end: Record | None = None

    @property
    def run_id(self) -> str | None:
        return (self.run or self.end or {}).get("id")

    @property
    def succeeded(self) -> bool:
        return self.end is not None and self.end["phase"] == Phase.SUCCEEDED


class Ledger:
    """One target's records. An entry is one occurrence of one item, or one part of that."""

    def __init__(self, store: RecordStore, target: str) -> None:
        self._store = store
        self._prefix = f"{FORMAT}-{target}-"
        self._tries: defaultdict[str, dict[int, AttemptRecord]] = defaultdict(dict)
        self._owners: dict[str, str] = {}
        self._lock = threading.Lock()
        self._load("")

    def latest(self, entry: str) -> AttemptRecord | None:
        tries = self._tries.get(entry)
        return tries[max(tries)] if tries else None

    def unfinished(self) -> list[AttemptRecord]:
        return [last for entry in list(self._tries) if (last := self.latest(entry)) and not last.end]

    def begin(self, entry: str, parameters: Parameters) -> tuple[AttemptRecord, bool]:
        """Record the next try. False says that another process got there first, and is the one to send it."""
        last = self.latest(entry)
        new = AttemptRecord(entry, last.number + 1 if last else 1)
        # The nonce tells our own record, whose acknowledgement was lost, from another process's.
        intent = {"at": datetime.now(UTC).isoformat(), "nonce": uuid.uuid4().hex, "parameters": parameters}
        new.intent = self._store.put(self._key(new, "intent"), intent)
        self._tries[entry][new.number] = new
        return new, new.intent["nonce"] == intent["nonce"]

    def attempt(self, record: AttemptRecord) -> Attempt:
        assert record.intent
        key = hashlib.sha256(f"{self._store.id} {self._key(record, '')}".encode()).hexdigest()
        earlier = (t for n, t in sorted(self._tries[record.entry].items(), reverse=True) if n < record.number)
        previous = next((t.run_id for t in earlier if t.run_id), None)
        since = datetime.fromisoformat(record.intent["at"])
        return Attempt(f"sw-{key[:32]}", record.intent["parameters"], since, previous)

    def own(self, record: AttemptRecord, run_ids: list[str]) -> list[str]:
        """Those of `run_ids` that are no other try's. If that is just one, it is now this try's."""
        owner = self._key(record, "")
        with self._lock:
            free = [run_id for run_id in run_ids if self._owners.get(run_id, owner) == owner]
            if len(free) == 1:
                self._owners[free[0]] = owner
        return free

    def started(self, record: AttemptRecord, run_id: str) -> None:
        record.run = {"id": run_id}
        self._note(record, "run", record.run)

    def cancelling(self, record: AttemptRecord) -> None:
        record.cancel = {"at": datetime.now(UTC).isoformat()}
        self._note(record, "cancel", record.cancel)

    def ended(
        self, record: AttemptRecord, phase: Phase, seconds: float | None = None, error: str = ""
    ) -> None:
        record.end = {"id": record.run_id, "phase": phase, "seconds": seconds, "error": error[:20_000]}
        self._note(record, "end", record.end)

    def refresh(self, record: AttemptRecord) -> None:
        """Take in what another process has written of this try."""
        self._load(f"{record.entry}-{record.number}-")

    def _note(self, record: AttemptRecord, fact: str, value: Record) -> None:
        # Only the intent is needed for safety: a later process can ask the service for the rest.
        with suppress(StoreError):
            self._store.put(self._key(record, fact), value)

    def _key(self, record: AttemptRecord, fact: str) -> str:
        return f"{self._prefix}{record.entry}-{record.number}-{fact}"

    def _load(self, prefix: str) -> None:
        for key, value in self._store.read(self._prefix + prefix).items():
            entry, number, fact = key.removeprefix(self._prefix).rsplit("-", 2)
            record = self._tries[entry].setdefault(int(number), AttemptRecord(entry, int(number)))
            setattr(record, fact, value)
            if record.run_id:
                self.own(record, [record.run_id])
