"""A new version of a fan-out, and what it inherits from the earlier ones. Nothing here talks to a server."""

import uuid
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from slotwise.common.digest import digest
from slotwise.service import Adapter
from slotwise.state.ledger.records import Contents, FanOut, ListedItem, Record, fan_out_record, item_records


class Superseded(NamedTuple):
    """An item as an earlier version of the fan-out listed it."""

    fan_out: FanOut
    item: ListedItem


@dataclass
class Standing:
    """A fan-out's items, and where each of them stands. The numbers are positions in `items`."""

    fan_out: FanOut
    items: list[ListedItem]
    # These two count an item's copies from before an edit too.
    succeeded: set[int] = field(default_factory=set)
    running: set[int] = field(default_factory=set)
    # For the items of a task that was edited, their copies from before the edit that succeeded or still run.
    old_copies: dict[int, list[Superseded]] = field(default_factory=lambda: defaultdict(list))
    # The items that are no longer listed, but still run.
    removed: list[Superseded] = field(default_factory=list)

    @property
    def removed_labels(self) -> list[str]:
        return [each.item.label or each.item.name for each in self.removed]


def new_fan_out(root: str, adapter: Adapter, target: str, items: Sequence[ListedItem]) -> FanOut:
    return FanOut(
        id=uuid.uuid4().hex,
        flow_run=root,
        kind=adapter.kind,
        address=dict(adapter.address),
        target=target,
        home=root,
        work=digest(target, sorted(item.name.partition("x")[0] for item in items)),
        items=digest(items),
        outlives_process=adapter.outlives_process,
        work_on=digest(adapter.kind, adapter.target),
    )


def records_of(contents: Contents, fan_out: FanOut, items: Sequence[ListedItem]) -> list[Record]:
    listing = [] if contents.has_list(str(fan_out.items)) else item_records(str(fan_out.items), items)
    return [*listing, fan_out_record(fan_out)]


def version_for_task(
    contents: Contents, root: str, path: str, adapter: Adapter, listed: Sequence[ListedItem]
) -> tuple[FanOut, list[ListedItem]]:
    """The next fan-out of a pipeline's task, and its items. In `listed`, each name is the bare digest of a run."""
    target = digest(adapter.kind, adapter.target, path, [], path.rpartition("/")[2].partition("#")[0])
    # Version 1 of the ledger did not record a fan-out's task.
    old = contents.current_fan_out(path) or contents.current_fan_out(target)
    versions = contents.versions(old)[::-1] if old else []
    items = _named(
        listed, {item.identity: item.name for each in versions for item in contents.items_of(each)}
    )
    new = replace(new_fan_out(root, adapter, target, items), task=path, replaces=old.id if old else None)
    for each in versions:
        # Version 2 made the target of a called pipeline's task from the ids of the flows around it. A script that
        # was stopped halfway must go on where its finished statements are recorded.
        is_of_version_2 = not each.work_on and each.kind == "sql" and each.address == new.address
        if each.target == target or each.work_on == new.work_on or is_of_version_2:
            new = replace(new, target=each.target, home=each.home)
    return new, items


def _named(listed: Sequence[ListedItem], earlier: Mapping[str, str]) -> list[ListedItem]:
    """Items with equal runs are told apart by a number. Each keeps its own, wherever it now stands in the list."""
    taken: dict[str, str] = {}
    for item in listed:
        if earlier.get(item.identity, "").startswith(f"{item.name}x"):
            taken.setdefault(earlier[item.identity], item.identity)
    names, met = {identity: name for name, identity in taken.items()}, Counter[str]()
    for item in listed:
        while item.identity not in names:
            met[item.name] += 1
            if (name := f"{item.name}x{met[item.name]}") not in taken:
                names[item.identity] = name
    return [item._replace(name=names[item.identity]) for item in listed]


def predecessor(
    contents: Contents, candidates: Sequence[FanOut], new: FanOut, names: set[str]
) -> FanOut | None:
    """The earlier call that this one stands for: by its items, else by its parameters."""

    def likeness(old: FanOut) -> tuple[bool, bool, bool, int]:
        is_same_target = old.target == new.target
        shared = sum(item.name in names for item in contents.items_of(old)) if is_same_target else 0
        return is_same_target and old.items == new.items, old.work == new.work, old.group == new.group, shared

    scored = [(likeness(old), old) for old in candidates]
    return max(
        ((score, old) for score, old in scored if any(score)), key=lambda pair: pair[0], default=(0, None)
    )[1]


def standing_of(contents: Contents, fan_out: FanOut, items: list[ListedItem], by_key: bool) -> Standing:
    """With `by_key`, an item whose run has other parameters than before is still the same item."""
    found, namespace = Standing(fan_out, items), contents.scopes[fan_out.namespace]
    for position, item in enumerate(items):
        if records := namespace.get(item.name):
            if records.has_succeeded(item.name):
                found.succeeded.add(position)
            elif records.unfinished():
                found.running.add(position)

    seen = {(fan_out.namespace, item.name) for item in items}
    positions = {item.identity: position for position, item in enumerate(items)}
    for version in contents.versions(fan_out)[1:]:
        for item in contents.items_of(version):
            records = contents.scopes[version.namespace].get(item.name)
            if not records or (version.namespace, item.name) in seen:
                continue
            seen.add((version.namespace, item.name))
            place = positions.get(item.identity) if by_key else None
            if place is not None and place not in found.succeeded:
                if records.unfinished() or records.has_succeeded(item.name):
                    found.old_copies[place].append(Superseded(version, item))
                    found.running |= {place} if records.unfinished() else set()
            elif records.unfinished():
                found.removed.append(Superseded(version, item))
    found.succeeded |= found.old_copies.keys() - found.running
    return found
