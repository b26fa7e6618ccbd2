"""One flow run's ledger as a numbered log, in which each number holds a group of records.

The server refuses a second write to a key. So an append succeeds only for a process that has read all earlier
groups, and a process that was replaced learns of that before it can record anything more.
"""

import json
import uuid
from collections.abc import Sequence
from uuid import UUID

from slotwise.common.stop import Stop
from slotwise.state.ledger import version1
from slotwise.state.ledger.records import Contents, Record
from slotwise.state.ledger.store import InputStore

PREFIX = "slotwise2-"


class Ledger:
    def __init__(self, flow_run_id: UUID, give_up: Stop | None = None) -> None:
        self.flow_run_id, self.contents = flow_run_id, Contents()
        self._store = InputStore(flow_run_id, give_up)
        inputs = self._store.read("slotwise")
        self.exists = bool(inputs)
        for record in version1.converted(flow_run_id, inputs):
            self.contents.apply(record)
        self._length = 0
        while text := inputs.pop(self._next_key, None):
            self._take(json.loads(text)["records"])

    def refresh(self) -> None:
        """Read the groups that other processes have appended."""
        while group := self._read_next():
            self._take(group["records"])

    def try_append(self, texts: Sequence[str]) -> bool:
        """Append records that are already JSON. Returns False, after a refresh, if another process came first."""
        group_id = uuid.uuid4().hex
        text = f'{{"id":"{group_id}","records":[{",".join(texts)}]}}'
        # A request that is repeated after a lost reply finds the key taken by its own group.
        if self._store.put(self._next_key, text) or (self._read_next() or {}).get("id") == group_id:
            self._take(json.loads(text)["records"])
            return True
        self.refresh()
        return False

    @property
    def moved_to(self) -> UUID | None:
        """The flow run that has taken this one's work over."""
        owner = self.contents.owner
        return UUID(owner["flow_run"]) if owner and owner["type"] == "moved" else None

    @property
    def _next_key(self) -> str:
        return f"{PREFIX}{self._length + 1:09}"

    def _read_next(self) -> Record | None:
        text = self._store.read(self._next_key).get(self._next_key)
        return json.loads(text) if text else None

    def _take(self, records: Sequence[Record]) -> None:
        for record in records:
            self.contents.apply(record)
        self._length += 1


def chain(first: Ledger, stop_at: UUID | None = None) -> list[Ledger]:
    """A ledger and those of the flow runs that took its work over in turn, without `stop_at` and deleted runs."""
    ledgers = [first]
    while (later := ledgers[-1].moved_to) and later != stop_at:
        if seen := next((ledger for ledger in ledgers if ledger.flow_run_id == later), None):
            # That run is taking its work back at this moment, so it is the newest owner.
            return [*ledgers, seen]
        if not (ledger := Ledger(later)).exists:
            break
        ledgers.append(ledger)
    return ledgers


def merged(ledgers: Sequence[Ledger]) -> Contents:
    """What a chain of ledgers knows. Its last ledger lacks the earlier records while it is still copying them."""
    if ledgers[1:]:
        contents = Contents()
        for record in (record for ledger in ledgers for record in ledger.contents.export()):
            contents.apply(record)
        return contents
    return ledgers[0].contents
