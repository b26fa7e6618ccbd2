"""Recording a fan-out in the ledger, and working out what it inherits from an earlier attempt or run."""

import uuid
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from prefect.client.orchestration import get_client

from slotwise.common.digest import digest
from slotwise.common.logs import logger
from slotwise.common.text import count
from slotwise.engine.identity import Names, current_task, target_key
from slotwise.engine.managed import ManagedRun
from slotwise.engine.similar_runs import run_to_continue, tags_of, warn_of_runs_with_these_items
from slotwise.engine.work import WorkItem
from slotwise.service import Adapter, Parameters
from slotwise.state.ledger.records import Contents, FanOut, ListedItem, fan_out_record, item_records

_FAN_OUTS = "fan-outs"


class OldItem(NamedTuple):
    """An item as an earlier version of the fan-out listed it."""

    fan_out: FanOut
    item: ListedItem


@dataclass
class Continuation:
    """A fan-out's items, and where each of them stands. The numbers are positions in `items`."""

    fan_out: FanOut
    items: list[ListedItem]
    succeeded: set[int] = field(default_factory=set)
    running: set[int] = field(default_factory=set)
    # For the items of a task that was edited, their copies from before the edit that succeeded or still run.
    old_copies: dict[int, list[OldItem]] = field(default_factory=lambda: defaultdict(list))
    # The items that are no longer listed, but still run.
    removed: list[OldItem] = field(default_factory=list)


def record_fan_out(
    run: ManagedRun,
    names: Names,
    adapter: Adapter,
    works: Sequence[WorkItem],
    shared: Parameters,
    resume: bool,
) -> Continuation:
    owner, call, root = run.owner, run.lineage[0], str(run.owner.root.id)
    target, digests = target_key(run.lineage, adapter), [digest(work.parameters) for work in works]
    identities = names.number(f"identities of {target}", [digest(work.item) for work in works])
    items = list(map(ListedItem, names.number(target, digests), identities, (work.label for work in works)))
    new = FanOut(
        id=uuid.uuid4().hex,
        flow_run=root,
        kind=adapter.kind,
        address=dict(adapter.address),
        target=target,
        home=root,
        work=digest(target, sorted(digests)),
        group=digest(target, "group", shared),
        items=digest(items),
        task=current_task() or None,
        subflow=str(call.id),
        title=call.name,
        outlives_process=adapter.outlives_process,
    )
    listed = {item.name for item in items}
    with owner.matching:
        # Only a flow's first resumed call picks an earlier run. Otherwise a call that the killed run never
        # reached would adopt the same call of the night before.
        if resume and not owner.contents.has_inherited:
            if earlier := run_to_continue(owner, new, listed):
                owner.take_over(earlier, run.stop)
            owner.writer.append([{"type": "inherited"}], run.stop)
        eligible = [each for each in owner.contents.current_fan_outs() if resume or each.flow_run == root]
        free = [each for each in eligible if names.is_free(_FAN_OUTS, each.id)]
        old = _predecessor(owner.contents, free, new, listed)
        same_target = (each for each in [old, *reversed(eligible)] if each and each.target == target)
        new = replace(new, home=next(same_target, new).home, replaces=old.id if old else None)
        is_listed = any(each.items == new.items for each in owner.contents.fan_outs.values())
        records = [] if is_listed else item_records(str(new.items), items)
        owner.writer.append([*records, fan_out_record(new)], run.stop)
        names.take(_FAN_OUTS, new.id)
        owner.opened.add(new.id)
    # The tags come last, so that another resume finds this run only once it holds all that it has inherited.
    with get_client(sync_client=True) as client:
        client.update_flow_run(call.id, tags={*call.tags, *tags_of(new)})

    found = _standing(owner.contents, new, items)
    if old:
        _announce(run, found, old)
    else:
        if resume:
            logger().warning(
                "There is no unfinished run of this target and parameters to continue: starting anew."
            )
        warn_of_runs_with_these_items(owner, new, listed)
    return found


def _predecessor(
    contents: Contents, candidates: Sequence[FanOut], new: FanOut, names: set[str]
) -> FanOut | None:
    """The earlier call that this one stands for: by its items, else by its task, else by its parameters."""

    def likeness(old: FanOut) -> tuple[bool, bool, bool, bool, int]:
        same_task, same_group = bool(new.task) and old.task == new.task, old.group == new.group
        shared = sum(item.name in names for item in contents.items_of(old)) if old.target == new.target else 0
        return (
            old.target == new.target and old.items == new.items,
            old.work == new.work,
            same_task,
            same_group,
            shared,
        )

    scored = [(likeness(old), old) for old in candidates]
    return max(
        ((score, old) for score, old in scored if any(score)), key=lambda pair: pair[0], default=(0, None)
    )[1]


def _standing(contents: Contents, fan_out: FanOut, items: list[ListedItem]) -> Continuation:
    found, scope = Continuation(fan_out, items), contents.scopes[fan_out.scope]
    for position, item in enumerate(items):
        if records := scope.get(item.name):
            if (last := records.latest(item.name)) and last.succeeded:
                found.succeeded.add(position)
            elif records.unfinished():
                found.running.add(position)

    seen = {(fan_out.scope, item.name) for item in items}
    positions = {item.identity: position for position, item in enumerate(items)}
    for version in contents.versions(fan_out)[1:]:
        for item in contents.items_of(version):
            records = contents.scopes[version.scope].get(item.name)
            if not records or (version.scope, item.name) in seen:
                continue
            seen.add((version.scope, item.name))
            # Outside a pipeline nothing says that a call with other parameters is the same work, edited.
            place = positions.get(item.identity) if fan_out.task and version.task == fan_out.task else None
            if place is not None and place not in found.succeeded:
                if records.unfinished() or records.has_succeeded(item.name):
                    found.old_copies[place].append(OldItem(version, item))
            elif records.unfinished():
                found.removed.append(OldItem(version, item))
    return found


def _announce(run: ManagedRun, found: Continuation, old: FanOut) -> None:
    contents = run.owner.contents
    kept, running = set(found.succeeded), set(found.running)
    for position, copies in found.old_copies.items():
        is_running = any(contents.scopes[copy.fan_out.scope][copy.item.name].unfinished() for copy in copies)
        (running if is_running else kept).add(position)
    new = len({item.identity for item in found.items} - {item.identity for item in contents.items_of(old)})
    parts = [
        f"keeping {count(len(kept - running), 'item')} that succeeded",
        f"re-attaching to {len(running):,}",
        f"starting {len(found.items) - len(kept | running):,}"
        + (f" ({new:,} new)" if new and old.items else ""),
    ]
    if found.removed:
        parts.append(f"following {count(len(found.removed), 'removed item')} to the end")
    earlier = f"{old.title!r} ({old.flow_run})" if old.title else old.flow_run
    logger().info("Continuing the run %s: %s.", earlier, ", ".join(parts))
