"""Finding other flow runs of the same work: the one that `--resume` continues, and one that is still going."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas import FlowRun, StateType
from prefect.client.schemas.filters import FlowFilter, FlowRunFilter
from prefect.client.schemas.sorting import FlowRunSort
from prefect.exceptions import ObjectNotFound

from slotwise.engine.overview import Overview
from slotwise.engine.results import Refused
from slotwise.server.lineage import lineage
from slotwise.server.run_times import is_dated, time_of
from slotwise.server.run_tree import pages
from slotwise.state.ledger.log import Ledger, chain, merged
from slotwise.state.ledger.records import FanOut
from slotwise.state.ownership import Owner

# `--resume` looks this far back for an unfinished run with other items. It finds equal items however old they are.
MOST_RUNS_COMPARED = 20

_NOT_COMPLETED = {"state": {"type": {"not_any_": ["COMPLETED"]}}}


def tags_of(fan_out: FanOut) -> tuple[str, str]:
    """The tag of a call with these very items, and that of a call with the same target and parameters."""
    return f"slotwise-{fan_out.work}", f"slotwise-{fan_out.group}"


def newest_first(
    client: SyncPrefectClient, match: dict[str, Any], flow: dict[str, Any] | None = None
) -> Iterator[FlowRun]:
    """Every flow run that matches the filter and has started. Pages are read as they are needed."""
    return pages(
        partial(
            client.read_flow_runs,
            flow_filter=FlowFilter.model_validate(flow) if flow else None,
            flow_run_filter=FlowRunFilter.model_validate({"start_time": {"is_null_": False}, **match}),
            sort=FlowRunSort.START_TIME_DESC,
        )
    )


@dataclass
class _Earlier:
    """An earlier call, with the runs that have continued it."""

    call: FlowRun

    @cached_property
    def root(self) -> FlowRun:
        return lineage(self.call.id)[-1]

    @cached_property
    def ledgers(self) -> list[Ledger]:
        return chain(Ledger(self.root.id))

    @cached_property
    def is_unfinished(self) -> bool:
        if self.root.state_type == StateType.COMPLETED or not self.ledgers[0].exists:
            return False
        return lineage(self.ledgers[-1].flow_run_id)[0].state_type != StateType.COMPLETED

    def shares_an_item(self, fan_out: FanOut, names: Collection[str]) -> bool:
        contents = merged(self.ledgers)
        theirs = (each for each in contents.current_fan_outs() if each.group == fan_out.group)
        return any(item.name in names for each in theirs for item in contents.items_of(each))


def run_to_continue(owner: Owner, fan_out: FanOut, names: Collection[str]) -> UUID | None:
    """The root flow run whose work a resumed call continues."""
    exact, similar = tags_of(fan_out)
    same_items = _newest_with_a_ledger(owner, exact)
    if same_items and same_items.is_unfinished:
        return same_items.root.id
    for each, _ in zip(_earlier_calls(owner, similar), range(MOST_RUNS_COMPARED), strict=False):
        if same_items and each.call.id == same_items.call.id:
            break
        # Last night's run may have had exactly these items, while tonight's was edited after its crash.
        if each.is_unfinished and (not same_items or each.shares_an_item(fan_out, names)):
            return each.root.id
    # Another resume with these items may have taken the work over and finished it since the first look.
    same_items = _newest_with_a_ledger(owner, exact)
    return same_items.root.id if same_items else None


def _newest_with_a_ledger(owner: Owner, tag: str) -> _Earlier | None:
    return next((each for each in _earlier_calls(owner, tag) if each.ledgers[0].exists), None)


def refuse_if_running(owner: Owner, fan_out: FanOut, names: Collection[str]) -> None:
    """Raise if another run has any of these items going on the same target, with the same shared parameters."""
    for each, _ in zip(
        _earlier_calls(owner, tags_of(fan_out)[1], _NOT_COMPLETED), range(MOST_RUNS_COMPARED), strict=False
    ):
        if is_same_tick(owner.root, each.root) and each.shares_an_item(fan_out, names):
            overview = Overview(each.root, ledgers=each.ledgers)
            is_its_call_live = (
                overview.flow_run.id != each.root.id or each.call.state_type == StateType.RUNNING
            )
            if overview.has_work_going(is_its_call_live, lambda theirs: theirs.group == fan_out.group):
                raise still_running(overview.flow_run)


def still_running(other: FlowRun) -> Refused:
    return Refused(
        f"The run {other.name!r} ({other.id}) has the same work still going, so nothing was started.",
        f"To continue it: slotwise resume {other.id}\n"
        f"  To stop it: slotwise cancel {other.id}\n"
        "  To run the work a second time beside it, add --run-anyway.",
    )


def is_same_tick(one: FlowRun, other: FlowRun) -> bool:
    return time_of(one) == time_of(other) or not (is_dated(one) or is_dated(other))


def _earlier_calls(owner: Owner, tag: str, match: dict[str, Any] | None = None) -> Iterator[_Earlier]:
    with get_client(sync_client=True) as client:
        for call in newest_first(client, {"tags": {"all_": [tag]}, **(match or {})}):
            # A subflow outlives its parent for a moment when old runs are deleted.
            with suppress(ObjectNotFound):
                if (earlier := _Earlier(call)).root.id != owner.root.id:
                    yield earlier
