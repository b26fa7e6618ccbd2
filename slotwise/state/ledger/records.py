"""The ledger's records, and the state that they add up to. Nothing here talks to a server."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from slotwise.service import Phase
from slotwise.state.ledger.task_records import Mark, Resume, Round, UnitRecord

Record = dict[str, Any]

FACTS = ("intent", "run", "cancel", "end")
ITEMS_PER_RECORD = 500

as_json = json.JSONEncoder(default=str, separators=(",", ":")).encode


class _Fact:
    """An attribute that is kept as JSON text, which takes half the memory that its objects would."""

    def __set_name__(self, _: type, name: str) -> None:
        self._slot = f"_{name}"

    def __get__(self, attempt: "AttemptRecord", _: type) -> Record | None:
        text = getattr(attempt, self._slot, None)
        return json.loads(text) if text else None

    def __set__(self, attempt: "AttemptRecord", value: Record) -> None:
        setattr(attempt, self._slot, as_json(value))


class AttemptRecord:
    """What the ledger holds of one attempt. Each of its four facts is written once."""

    __slots__ = ("_cancel", "_end", "_intent", "_run_id", "entry", "number", "url")

    # Stored before anything is sent.
    intent = _Fact()
    # Stored before a cancel is sent.
    cancel = _Fact()
    end = _Fact()

    def __init__(self, entry: str, number: int) -> None:
        self.entry, self.number = entry, number
        self._run_id: str | None = None
        self.url: str | None = None

    @property
    def run(self) -> Record | None:
        """Stored once the run's id is known. Its two texts are shared with the item's outcome."""
        return {"id": self._run_id, "url": self.url} if self._run_id else None

    @run.setter
    def run(self, value: Record) -> None:
        self._run_id, self.url = value["id"], value.get("url")

    @property
    def run_id(self) -> str | None:
        return self._run_id or (self.end or {}).get("id")

    @property
    def is_marked(self) -> bool:
        """Whether its end is an operator's word, and not the service's."""
        return bool((self.end or {}).get("is_marked"))

    @property
    def succeeded(self) -> bool:
        return (self.end or {}).get("phase") == Phase.SUCCEEDED


@dataclass(slots=True)
class ItemRecords:
    """An item's attempts, by entry and oldest first. An item that runs in parts has an entry `ITEM-PART` for each."""

    entries: dict[str, tuple[AttemptRecord, ...]] = field(default_factory=dict)
    # How the item as a whole ended. A new attempt clears it.
    outcome: Record | None = None

    def latest(self, entry: str) -> AttemptRecord | None:
        attempts = self.entries.get(entry)
        return attempts[-1] if attempts else None

    def numbered(self, entry: str, number: int) -> AttemptRecord | None:
        return next((each for each in reversed(self.entries.get(entry, ())) if each.number == number), None)

    def add(self, attempt: AttemptRecord) -> None:
        attempts = [*self.entries.get(attempt.entry, ()), attempt]
        self.entries[attempt.entry] = tuple(sorted(attempts, key=lambda each: each.number))

    def all_attempts(self) -> list[AttemptRecord]:
        return [each for attempts in list(self.entries.values()) for each in attempts]

    def all_latest(self) -> list[AttemptRecord]:
        return [last for entry in list(self.entries) if (last := self.latest(entry))]

    def has_succeeded(self, name: str) -> bool:
        last = self.latest(name)
        return last.succeeded if last else (self.outcome or {}).get("state") == Phase.SUCCEEDED

    def unfinished(self) -> list[AttemptRecord]:
        return [last for last in self.all_latest() if not last.end]


class ListedItem(NamedTuple):
    # The digest of its run's parameters, an `x`, and which occurrence of those parameters it is.
    name: str
    # The same for the item's own values, which an edit of its task does not change.
    identity: str
    label: str


@dataclass(frozen=True)
class FanOut:
    """One call of a service's flow, or one task. A retry or a resume makes a new version that `replaces` it."""

    id: str
    # The root flow run that made the call.
    flow_run: str
    kind: str
    address: dict[str, Any]
    # The digest of the target, and of the place in the flow from which it was called.
    target: str
    # The root flow run in which this work began. The attempts' keys are made from it.
    home: str
    # The digest of the target and the items. It is also in a tag of the call's flow run.
    work: str
    # The digest of the target and the shared parameters.
    group: str | None = None
    # The digest under which its items are listed. Version 1 of the ledger listed none.
    items: str | None = None
    # The path of the pipeline's task.
    task: str | None = None
    # The id and the name of the call's own flow run.
    subflow: str | None = None
    title: str = ""
    # The adapter's attribute of that name.
    outlives_process: bool = True
    replaces: str | None = None
    # The digest of the adapter's kind and target alone. Versions 1 and 2 of the ledger have none.
    work_on: str | None = None

    @property
    def namespace(self) -> str:
        """The attempts of all fan-outs with the same namespace are kept together, by the items' names."""
        return f"{self.home}/{self.target}"

    @property
    def path(self) -> str:
        """That of its task. A fan-out outside a pipeline runs as a plan whose one task is called `items`."""
        return self.task or f"{self.namespace}/items"


def item_of(entry: str) -> str:
    return entry.partition("-")[0]


class Contents:
    """The state of one flow run's ledger. Applying a record twice changes nothing."""

    def __init__(self) -> None:
        # The records of the types claim, moved and cancelled, in order.
        self.ownership: list[Record] = []
        self.fan_outs: dict[str, FanOut] = {}
        # The same by their tasks and their targets, oldest first, and the lists of items that they name.
        self._fan_outs_of: defaultdict[str | None, list[FanOut]] = defaultdict(list)
        self._replaced: set[str | None] = set()
        self._listed: set[str | None] = set()
        self.scopes: defaultdict[str, defaultdict[str, ItemRecords]] = defaultdict(
            lambda: defaultdict(ItemRecords)
        )
        # For each task of a pipeline: where it stands in the newest attempt, its round, and its items by key.
        self.tasks: dict[str, Record] = {}
        self.rounds: dict[str, Round] = {}
        self.units: defaultdict[str, dict[str, UnitRecord]] = defaultdict(dict)
        self.resumes: list[Resume] = []
        self.marks: list[Mark] = []
        # Whether there is one that has come since the newest claim.
        self.has_new_marks = False
        # The alerts of a deadline that have been sent.
        self.told: set[str] = set()
        self._claims_before_the_resume = -2
        self._first_run: str | None = None
        # The files of the deployment that the run goes by.
        self.bundle: Record | None = None
        # When the newest forecast has the run end, in ISO 8601.
        self.expected_end: str | None = None
        # The records of tasks that only version2.py reads.
        self.done: dict[str, Record] = {}
        self.task_items: defaultdict[str, dict[int, Record]] = defaultdict(dict)
        self.version2_rounds: dict[str, int] = {}
        # Whether a resume has already chosen the earlier run to continue.
        self.has_inherited = False
        # Each list of items in pieces of JSON text, by the position at which a piece starts.
        self._item_lists: defaultdict[str, dict[int, str]] = defaultdict(dict)

    @property
    def owner(self) -> Record | None:
        """The newest claim, or the newest record that the work has moved to another flow run."""
        return next((each for each in reversed(self.ownership) if each["type"] in ("claim", "moved")), None)

    @property
    def claims(self) -> list[Record]:
        return [each for each in self.ownership if each["type"] == "claim"]

    @property
    def first_run(self) -> str | None:
        """The flow run in which the work began. It stays a pipeline's `run.id`."""
        return self._first_run or next((claim["flow_run"] for claim in self.claims), None)

    @property
    def is_resumed_by_a_command(self) -> bool:
        """Whether the newest `resume` record is meant for the newest owner, and not for one before it."""
        return bool(self.resumes) and len(self.claims) <= self._claims_before_the_resume + 1

    def apply(self, record: Record) -> None:
        match record["type"]:
            case "claim" | "moved" | "cancelled":
                self.ownership.append(record)
                self.expected_end = None
                self.has_new_marks &= record["type"] != "claim"
            case "intent" | "run" | "cancel" | "end" as fact:
                item = self.scopes[record["scope"]][item_of(record["entry"])]
                known = item.numbered(record["entry"], record["number"])
                attempt = known or AttemptRecord(record["entry"], record["number"])
                if getattr(attempt, fact) is None:
                    setattr(attempt, fact, record["value"])
                    is_its_end = fact == "end" and "-" not in attempt.entry
                    item.outcome = None if fact == "intent" or is_its_end else item.outcome
                if not known:
                    item.add(attempt)
            case "outcome":
                self.scopes[record["scope"]][record["item"]].outcome = record["value"]
            case "fan-out" if record["value"]["id"] not in self.fan_outs:
                self._add(FanOut(**record["value"]))
            case "items":
                self._item_lists[record["list"]][record["start"]] = as_json(record["value"])
            case "task":
                self.tasks[record["name"]] = record["value"]
            case "task-item":
                # Whenever a task begins, it reports all its items as waiting, from the first.
                if (record["position"], record["value"]["state"]) == (0, "Waiting"):
                    self.task_items[record["task"]].clear()
                self.task_items[record["task"]][record["position"]] = record["value"]
            case "done":
                self.done[record["key"]] = record
            case "round" if "value" in record:
                self.rounds[record["task"]] = Round.read(record["value"])
            case "round":
                self.version2_rounds[record["task"]] = record["number"]
            case "unit":
                self.units[record["task"]][record["key"]] = UnitRecord(**record["value"])
            case "resume":
                self.resumes.append(Resume(**record["value"]))
                self._claims_before_the_resume = -2 if record.get("is_past") else len(self.claims)
            case "mark" if all(each.id != record["value"]["id"] for each in self.marks):
                self.marks.append(Mark(**{**record["value"], "number": len(self.marks) + 1}))
                self.has_new_marks = True
            case "told":
                self.told.add(record["value"])
            case "first-run":
                self._first_run = self._first_run or record["value"]
            case "bundle":
                self.bundle = record["value"]
            case "expected-end":
                self.expected_end = record["value"]
            case "inherited":
                self.has_inherited = True

    def _add(self, fan_out: FanOut) -> None:
        self.fan_outs[fan_out.id] = fan_out
        self._fan_outs_of[fan_out.task].append(fan_out)
        self._fan_outs_of[fan_out.target].append(fan_out)
        self._replaced.add(fan_out.replaces)
        self._listed.add(fan_out.items)

    def export(self) -> Iterator[Record]:
        """Records that rebuild the fan-outs and the tasks in another flow run's ledger."""
        if first := self.first_run:
            yield {"type": "first-run", "value": first}
        yield from ({"type": "task", "name": name, "value": value} for name, value in self.tasks.items())
        yield from (
            {"type": "round", "task": task, "value": asdict(each)} for task, each in self.rounds.items()
        )
        for task, units in self.units.items():
            yield from (
                {"type": "unit", "task": task, "key": key, "value": asdict(u)} for key, u in units.items()
            )
        yield from ({"type": "resume", "value": asdict(each), "is_past": True} for each in self.resumes)
        yield from ({"type": "mark", "value": asdict(each)} for each in self.marks)
        yield from ({"type": "told", "value": each} for each in self.told)
        yield from self.done.values()
        yield from ({"type": "round", "task": task, "number": n} for task, n in self.version2_rounds.items())
        for task, items in self.task_items.items():
            yield from (
                {"type": "task-item", "task": task, "position": at, "value": v} for at, v in items.items()
            )
        for name, chunks in self._item_lists.items():
            for start, text in chunks.items():
                yield {"type": "items", "list": name, "start": start, "value": json.loads(text)}
        for namespace, by_name in self.scopes.items():
            for name, item in by_name.items():
                for attempt in item.all_attempts():
                    for fact in FACTS:
                        if value := getattr(attempt, fact):
                            yield fact_record(namespace, attempt.entry, attempt.number, fact, value)
                if item.outcome:
                    yield {"type": "outcome", "scope": namespace, "item": name, "value": item.outcome}
        yield from map(fan_out_record, self.fan_outs.values())

    def has_list(self, name: str) -> bool:
        return name in self._listed

    def items_of(self, fan_out: FanOut) -> list[ListedItem]:
        if fan_out.items is None:
            return [ListedItem(name, name, "") for name in list(self.scopes[fan_out.namespace])]
        chunks = self._item_lists[fan_out.items]
        return [ListedItem(*item) for start in sorted(chunks) for item in json.loads(chunks[start])]

    def versions(self, fan_out: FanOut) -> list[FanOut]:
        """The fan-out and those that it replaces, newest first."""
        found = [fan_out]
        while earlier := self.fan_outs.get(found[-1].replaces or ""):
            found.append(earlier)
        return found

    def current_fan_outs(self) -> list[FanOut]:
        return [each for each in list(self.fan_outs.values()) if each.id not in self._replaced]

    def current_fan_out(self, task_or_target: str) -> FanOut | None:
        found = self._fan_outs_of.get(task_or_target, ())
        return next((each for each in found if each.id not in self._replaced), None)

    def round_of(self, task: str) -> int:
        return self.rounds[task].number if task in self.rounds else self.version2_rounds.get(task, 0)

    def path_of(self, task: str) -> str:
        """The task's name with its newest round."""
        return f"{task}#{number}" if (number := self.round_of(task)) else task

    def is_of_the_last_round(self, task: str) -> bool:
        """A task that has been set to run anew does its work under the name `PIPELINE/TASK#ROUND`."""
        parts = task.split("/")
        names = ("/".join([*parts[:end], parts[end].partition("#")[0]]) for end in range(1, len(parts)))
        rounds = (int(part.partition("#")[2] or 0) for part in parts[1:])
        return all(self.round_of(name) == number for name, number in zip(names, rounds, strict=True))

    def unfinished(self, fan_outs: Sequence[FanOut]) -> list[tuple[FanOut, AttemptRecord]]:
        """Each unfinished attempt of these fan-outs' items, once, with the first fan-out that lists it."""
        found: dict[tuple[str, str], tuple[FanOut, AttemptRecord]] = {}
        for fan_out in fan_outs:
            namespace = self.scopes[fan_out.namespace]
            for item in self.items_of(fan_out) if namespace else []:
                for attempt in namespace[item.name].unfinished() if item.name in namespace else ():
                    found.setdefault((fan_out.namespace, attempt.entry), (fan_out, attempt))
        return list(found.values())


def fact_record(namespace: str, entry: str, number: int, fact: str, value: Record) -> Record:
    return {"type": fact, "scope": namespace, "entry": entry, "number": number, "value": value}


def fan_out_record(fan_out: FanOut) -> Record:
    return {"type": "fan-out", "value": asdict(fan_out)}


def item_records(name: str, items: Sequence[ListedItem]) -> Iterator[Record]:
    for start in range(0, len(items), ITEMS_PER_RECORD):
        yield {
            "type": "items",
            "list": name,
            "start": start,
            "value": items[start : start + ITEMS_PER_RECORD],
        }
