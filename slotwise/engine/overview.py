"""Where a run and each of its items stand, read from the ledger and the services. Nothing here changes either."""

import re
import socket
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache, partial
from uuid import UUID

from prefect.client.orchestration import get_client
from prefect.client.schemas import FlowRun, StateType

from slotwise.engine.cancel import at_once, reopen
from slotwise.engine.in_process import InProcess
from slotwise.engine.results import describe
from slotwise.engine.retry import SERVICE_ERRORS, cause, retry_transient
from slotwise.service import Adapter, NotFound, OutcomeUnknown, Phase, display_id
from slotwise.state.ledger.attempts import attempt_of
from slotwise.state.ledger.log import Ledger, chain, merged
from slotwise.state.ledger.records import AttemptRecord, FanOut, ItemRecords, ListedItem, Record, item_of
from slotwise.state.ledger.task_records import (
    FAILED,
    RUNNING,
    SKIPPED,
    SUCCEEDED,
    UNKNOWN,
    WAITING,
    Round,
    UnitRecord,
    standing_marks,
)
from slotwise.state.ownership import is_known_dead

# The process ended between two parts of the item's or the task's work.
INTERRUPTED = "Interrupted"


@dataclass(frozen=True)
class StatusRow:
    """A task's own row has no item."""

    task: str
    item: str | None
    state: str
    id: str | None = None
    duration: float | None = None
    url: str | None = None
    error: str | None = None
    # Who has marked it, when and why.
    mark: str | None = None
    # Where the ledger has it: its task's path, and its own key. A step's row stands for a task.
    path: str = ""
    key: str | None = None


COLUMNS = ("task", "item", "state", "id", "duration", "url", "error", "mark")


def innermost(rows: list[StatusRow]) -> list[StatusRow]:
    """A task gives way to its items, and an item with steps to those."""
    with_items = {row.task for row in rows if row.item is not None}
    with_steps = {task.rpartition("/")[0] for task in with_items}
    return [row for row in rows if row.task not in (with_items if row.item is None else with_steps)]


def counted(rows: list[StatusRow]) -> Counter[str]:
    return Counter(row.state for row in innermost(rows))


def places_marked_as_passed(rows: Sequence[StatusRow]) -> tuple[str, ...]:
    """How the paths begin that lie under a task or an item which has been marked as succeeded or skipped."""
    marked = (row for row in rows if row.mark and row.state in (SUCCEEDED, SKIPPED))
    return tuple(f"{row.path}/{row.key}/" if row.key else f"{row.path}/" for row in marked)


def _overruled(rows: list[StatusRow]) -> Iterator[StatusRow]:
    """A failure no longer counts where it lies under a task or an item that has been marked as passed."""
    passed = places_marked_as_passed(rows)
    for row in rows:
        is_overruled = row.state == FAILED and f"{row.path}/{row.key or ''}".startswith(passed)
        yield replace(row, state=SKIPPED) if is_overruled else row


class Overview:
    """`flow_run` is the newest of the runs that have continued the given one's work."""

    def __init__(self, root: FlowRun, follow: bool = True, ledgers: list[Ledger] | None = None) -> None:
        self.ledgers = ledgers or (chain(Ledger(root.id)) if follow else [Ledger(root.id)])
        self.flow_run = (
            root if self.ledgers[-1].flow_run_id == root.id else _read(self.ledgers[-1].flow_run_id)
        )
        self.contents = merged(self.ledgers)

    def refreshed(self) -> "Overview":
        self.ledgers[-1].refresh()
        if self.ledgers[-1].moved_to:
            return Overview(_read(self.ledgers[0].flow_run_id))
        self.flow_run, self.contents = _read(self.flow_run.id), merged(self.ledgers)
        return self

    @property
    def claim(self) -> Record | None:
        return next(reversed(self.ledgers[-1].contents.claims), None)

    @property
    def was_killed(self) -> bool:
        """Prefect goes on showing a run as Running after its process was killed."""
        claim, run = self.claim, self.flow_run
        is_current = claim and claim["attempt"] == run.run_count
        return bool(claim and is_current and run.state_type == StateType.RUNNING and is_known_dead(claim))

    @property
    def is_live(self) -> bool:
        return not (self.was_killed or (self.flow_run.state and self.flow_run.state.is_final()))

    @property
    def state(self) -> str:
        return "Crashed" if self.was_killed else str(self.flow_run.state_name)

    def has_work_going(
        self, may_be_live: bool = True, is_meant: Callable[[FanOut], bool] = lambda _: True
    ) -> bool:
        """Whether its process is at work, or a service still has one of its runs. Where that is not known, it may."""
        fan_outs = list(filter(is_meant, self.contents.fan_outs.values()))
        unfinished, is_live = self.contents.unfinished(fan_outs[::-1]), may_be_live and self.is_live
        if is_live and (self._is_followed_here or any(not each.outlives_process for each, _ in unfinished)):
            return True
        adapter = cache(lambda fan_out: reopen(self.contents.fan_outs[fan_out]))

        def is_active(fan_out: FanOut, record: AttemptRecord) -> bool:
            attempt = attempt_of(
                fan_out, self.contents.scopes[fan_out.namespace][item_of(record.entry)], record
            )
            try:
                service = adapter(fan_out.id)
                found = [record.run_id] if record.run_id else retry_transient(lambda: service.find(attempt))
                # A start that was sent a moment ago may not be listed yet.
                return (not found and (_seconds_since(record) or 0) < service.listing_lag) or any(
                    retry_transient(partial(service.status, each)).phase == Phase.ACTIVE for each in found
                )
            except SERVICE_ERRORS as error:
                return not isinstance(error, NotFound | OutcomeUnknown)

        return any(is_active(each, record) for each, record in unfinished if each.outlives_process)

    @property
    def _is_followed_here(self) -> bool:
        return self.is_live and bool(self.claim and self.claim["host"] == socket.gethostname())

    def rows(self, ask_services: bool = True) -> list[StatusRow]:
        """Each task's row, followed by those of its items.

        The ledger is behind once its process has died, so the services are asked about the unfinished runs.
        """
        fan_outs = (
            f for f in self.contents.current_fan_outs() if self.contents.is_of_the_last_round(f.task or "")
        )
        items = [each for fan_out in fan_outs for each in self._items(fan_out)]
        rows = [row for row, _, _ in items]
        if ask_services and not self._is_followed_here:
            adapter = cache(lambda fan_out: reopen(self.contents.fan_outs[fan_out]))

            def ask(position: int) -> None:
                row, fan_out, records = items[position]
                try:
                    rows[position] = self._from_the_service(row, adapter(fan_out.id), fan_out, records)
                except SERVICE_ERRORS as error:
                    rows[position] = replace(row, state=UNKNOWN, error=cause(error))

            at_once(
                ask,
                [
                    i
                    for i, (_, each, records) in enumerate(items)
                    if each.outlives_process and records.unfinished()
                ],
                most=8,
            )
        opened = {fan_out.task for _, fan_out, _ in items}
        begun = {
            name.rpartition("/")[0] for name, task in self.contents.tasks.items() if task["state"] != WAITING
        }
        tasks = [
            row
            for name in self.contents.tasks
            if self.contents.is_of_the_last_round(name.rpartition("/")[0])
            for row in self._task_rows(name, opened, begun)
        ]
        steps = {self.title(name): name for name, task in self.contents.tasks.items() if task.get("is_step")}
        of_runs = {row.task: row for row in rows if row.task in steps and row.item == "run"}
        rows = [row for row in rows if row.task not in steps]
        tasks = [
            self._step_row(steps[r.task], r, of_runs.get(r.task)) if r.task in steps else r for r in tasks
        ]
        order = {name: place for place, name in enumerate(dict.fromkeys(row.task for row in [*tasks, *rows]))}
        return sorted(
            _overruled([*map(self._with_its_mark, [*tasks, *rows])]),
            key=lambda row: (order.get(row.task.partition("/")[0], len(order)), order[row.task]),
        )

    def _task_rows(self, name: str, opened: set[str | None], begun: set[str]) -> Iterator[StatusRow]:
        """The task's own row, and those of its items if no service has been asked to run them."""
        path, title = self.contents.path_of(name), self.title(name)
        units = [
            _as_item(unit, f"{path}/{key}" in begun) | {"key": key}
            for key, unit in self.contents.units.get(path, {}).items()
            if unit.label != "run"
        ]
        is_whole = path in opened or self.contents.tasks[name].get("is_step")
        items = [] if is_whole else units or self.contents.task_items.get(name, {}).values()
        own: Record = {**self.contents.tasks[name], "key": None}
        for record in [own, *items]:
            state = record["state"]
            if not self.is_live:
                state = {RUNNING: INTERRUPTED, WAITING: Phase.NOT_STARTED.value}.get(state, state)
            row = StatusRow(title, record.get("label"), state, path=path, key=record.get("key"))
            yield replace(row, duration=record.get("duration"), error=record.get("error"))

    def _with_its_mark(self, row: StatusRow) -> StatusRow:
        """A mark counts at once, though the run acts on it only in its next turn."""
        standing = standing_marks(self.contents.marks, row.path)
        mark = standing.get(row.key)
        if not mark and row.item is not None and row.key is None:
            # A step has one unit, whose marks are those of its statements.
            mark = next(iter(standing.values()), None)
        if not mark:
            return row
        taken = self.contents.rounds.get(re.sub(r"#\d+$", "", row.path), Round()).marks
        is_failed = not row.key and mark.number > taken and row.state in (SUCCEEDED, SKIPPED)
        if (mark.passes and row.state != RUNNING) or (is_failed and not mark.is_of_a_statement):
            row = replace(row, state=mark.state, error=None)
        return replace(row, mark=mark.account)

    def _step_row(self, path: str, own: StatusRow, run: StatusRow | None) -> StatusRow:
        """One row for an item's step, under the step's name. Until the step has ended, its run says where it stands."""
        task, key, step = path.rsplit("/", 2)
        unit = self.contents.units.get(task, {}).get(key)
        if run and own.state in (RUNNING, INTERRUPTED):
            own = replace(run, path=own.path, key=None)
        elif run:
            own = replace(own, state=UNKNOWN) if run.state == UNKNOWN else own
            own = replace(own, id=run.id, url=run.url, duration=run.duration)
        return replace(own, task=f"{self.title(task)}/{step}", item=unit.label if unit else key)

    def title(self, path: str, with_items: bool = True) -> str:
        """A task's path as users know it: without its pipeline and its rounds, and with labels for items' keys."""
        parts, found = path.split("/"), []
        for at, part in enumerate(parts[1:], 1):
            unit = self.contents.units.get("/".join(parts[:at]), {}).get(part)
            found += [part.partition("#")[0]] if not unit else [unit.label] if with_items else []
        return "/".join(found)

    def _items(self, fan_out: FanOut) -> Iterator[tuple[StatusRow, FanOut, ItemRecords]]:
        """An item that has not started since its task was edited stands where its old copy does."""
        task = self.title(fan_out.task) if fan_out.task else fan_out.title or fan_out.kind
        listed = {item.identity: item for item in self.contents.items_of(fan_out)}
        begun: dict[str, tuple[ListedItem, FanOut, ItemRecords]] = {}
        for version in self.contents.versions(fan_out):
            namespace = self.contents.scopes[version.namespace]
            for item in self.contents.items_of(version):
                if (records := namespace.get(item.name)) and (records.entries or records.outcome):
                    begun.setdefault(item.identity, (item, version, records))
        names = {item.name for item in listed.values()}
        removed = {
            key: each[0] for key, each in begun.items() if key not in listed and each[0].name not in names
        }
        for identity, item in {**listed, **removed}.items():
            copy, version, records = begun.get(identity) or (item, fan_out, ItemRecords())
            label = (item.label or _label(records)) + (" (removed)" if identity in removed else "")
            row = self._from_the_ledger(
                StatusRow(task, label, "", path=fan_out.path, key=identity), copy.name, records
            )
            unit = self.contents.units.get(fan_out.task or "", {}).get(identity)
            if unit and unit.state != RUNNING and identity not in begun:
                row = replace(row, state=unit.state, duration=unit.seconds, error=unit.error)
            # The id of a function's call, or of a wait, leads nowhere.
            yield replace(row, id=None) if version.kind == InProcess.kind else row, version, records

    def _from_the_ledger(self, row: StatusRow, name: str, records: ItemRecords) -> StatusRow:
        if unfinished := records.unfinished():
            row = replace(_with_run(row, unfinished[-1]), duration=_seconds_since(unfinished[-1]))
            if self.is_live and (records.outcome or {}).get("state") != UNKNOWN:
                return replace(row, state=RUNNING)
            error = (records.outcome or {}).get("error") or "The process ended while this was running."
            return replace(row, state=UNKNOWN, duration=None, error=error)
        if (last := records.latest(name)) and last.end and not records.outcome:
            end = last.end
            return replace(
                _with_run(row, last), state=end["phase"], duration=end["seconds"], error=end["error"] or None
            )
        if records.outcome:
            return replace(row, **records.outcome)
        if records.entries:
            return replace(row, state=RUNNING if self.is_live else INTERRUPTED)
        return replace(row, state=WAITING if self.is_live else Phase.NOT_STARTED.value)

    def _from_the_service(
        self, row: StatusRow, adapter: Adapter, fan_out: FanOut, records: ItemRecords
    ) -> StatusRow:
        record = records.unfinished()[-1]
        found = [record.run_id] if record.run_id else adapter.find(attempt_of(fan_out, records, record))
        if len(found) != 1:
            return row
        status = adapter.status(found[0])
        row = replace(
            row, id=display_id(found[0]), url=adapter.link(found[0]), duration=status.seconds, error=None
        )
        if status.phase == Phase.ACTIVE:
            return replace(row, state=RUNNING, duration=_seconds_since(record))
        if status.phase == Phase.FAILED:
            return replace(
                row, state=status.phase.value, error=adapter.explain(found[0], status) or status.label
            )
        # The success of one part of an item is not the item's success.
        is_part = "-" in record.entry and status.phase == Phase.SUCCEEDED
        return replace(row, state=INTERRUPTED if is_part else status.phase.value)


def _read(flow_run_id: UUID) -> FlowRun:
    with get_client(sync_client=True) as client:
        return client.read_flow_run(flow_run_id)


def _as_item(unit: UnitRecord, has_begun: bool) -> Record:
    """The record of an item with steps or a pipeline of its own says that it waits until it has ended."""
    state = RUNNING if has_begun and unit.state == WAITING else unit.state
    return {"label": unit.label, "state": state, "duration": unit.seconds, "error": unit.error}


def _label(records: ItemRecords) -> str:
    """Version 1 of the ledger has no labels, so the run's parameters stand in."""
    intent = next((each.intent for each in records.all_latest() if each.intent), None)
    return describe(intent["parameters"])[:100] if intent else ""


def _with_run(row: StatusRow, record: AttemptRecord) -> StatusRow:
    return replace(row, id=record.run_id and display_id(record.run_id), url=record.url)


def _seconds_since(record: AttemptRecord) -> float | None:
    return (
        (datetime.now(UTC) - datetime.fromisoformat(record.intent["at"])).total_seconds()
        if record.intent
        else None
    )
