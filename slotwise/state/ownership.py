"""Becoming the one owner of a run's ledger, and taking over the work of an earlier flow run."""

import os
import socket
import threading
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from uuid import UUID

import httpx
from prefect.client.orchestration import get_client
from prefect.client.schemas import FlowRun, StateType
from prefect.client.schemas.filters import FlowRunFilter
from prefect.exceptions import ObjectNotFound, TerminationSignal
from prefect.states import Crashed

from slotwise.common.processes import has_ended
from slotwise.common.stop import CANCELLED, Stop
from slotwise.compat.leases import is_for_a_lost_lease
from slotwise.state.ledger import outputs
from slotwise.state.ledger.log import Ledger, chain, merged
from slotwise.state.ledger.records import FanOut, Record, as_json
from slotwise.state.ledger.writer import NotOwner, Writer


class Owner:
    """This process's hold on one root flow run. All slotwise flows of that run in this process share it."""

    def __init__(self, root: FlowRun, about: Record) -> None:
        self.root, self._about = root, about
        self.writer = Writer(root.id)
        self.contents = self.writer.ledger.contents
        # With recovery on, a signal to a worker's process is an eviction unless the run was cancelled.
        # It is None until the server has been asked.
        self.recovery_is_on: bool | None = None
        self.may_be_recovered = False
        self.is_evicted = self.has_lost_its_lease = False
        # The ids of the fan-outs that this process has recorded.
        self.opened: set[str] = set()
        # Calls that run side by side take turns at choosing what they continue.
        self.matching = threading.Lock()
        self._stops: set[Stop] = set()
        self._seen = len(self.contents.ownership)
        self._lock, self._eviction_lock = threading.Lock(), threading.Lock()
        self.writer.on_change = self._react

    def needs_a_claim(self, exclusive: bool) -> bool:
        """Unless `exclusive`, processes that work for the same attempt of the flow run, as Dask's do, share one."""
        return exclusive or all(each["attempt"] < self.root.run_count for each in self.contents.claims[-1:])

    def claim(self, exclusive: bool, stop: Stop) -> None:
        attempt = self.root.run_count
        if not self.needs_a_claim(exclusive):
            last = self.contents.claims[-1]
            self.writer.token = last["token"] if last["attempt"] == attempt else "replaced"
            self.writer.check()
            return
        claim = {**self._identity("claim"), "attempt": attempt, "token": uuid.uuid4().hex, **self._about}
        if not exclusive:
            claim["token"] = f"attempt-{attempt}"
        if later := self.writer.ledger.moved_to:
            self.take_over(later, stop)
        self.writer.append([claim], stop)
        self.writer.token = claim["token"]
        self.writer.check()

    def take_over(self, earlier: UUID, stop: Stop) -> None:
        """Stop the owner of an earlier flow run's work, and copy its ledger.

        With the copy this run no longer needs the earlier one, which may then be deleted.
        """
        ledgers, before = chain(Ledger(earlier), self.root.id), self.contents.owner
        while ledgers[-1].exists and ledgers[-1].moved_to != self.root.id:
            if not ledgers[-1].try_append([as_json(self._identity("moved"))]):
                ledgers += chain(ledgers[-1], self.root.id)[1:]
        for ledger in ledgers:
            outputs.copy(ledger.flow_run_id, self.root.id, stop)
        self.writer.append(merged(ledgers).export(), stop)
        if self.contents.owner is not before:
            raise NotOwner("Another process has taken this run over.")
        for ledger in ledgers:
            self._close_flow_run(ledger.flow_run_id)

    def unopened_fan_outs(self) -> list[FanOut]:
        """The inherited fan-outs, with their earlier versions, that no call in this process has continued."""
        current = (each for each in self.contents.current_fan_outs() if each.id not in self.opened)
        return [version for each in current for version in self.contents.versions(each)]

    @contextmanager
    def stopping_with(self, stop: Stop) -> Iterator[None]:
        """Set `stop` if another process takes the run over or cancels it during the block."""
        self._stops.add(stop)
        try:
            yield
        finally:
            self._stops.discard(stop)

    def hands_over(self, cause: BaseException | None) -> bool:
        """Whether a stop with that cause is an eviction, after which the remote runs go on for the next worker."""
        is_lost_lease = cause and not self.has_lost_its_lease and is_for_a_lost_lease(cause, self.root)
        if is_lost_lease or isinstance(cause, TerminationSignal | KeyboardInterrupt):
            with self._eviction_lock:
                if self.recovery_is_on and not self.is_evicted:
                    self.is_evicted = self.recovery_is_on = not self._is_cancelled()
        return self.is_evicted

    def _is_cancelled(self) -> bool:
        with suppress(httpx.HTTPError), get_client(sync_client=True) as client:
            try:
                state = client.read_flow_run(self.root.id).state_type
            except ObjectNotFound:
                return True
            return state in (StateType.CANCELLING, StateType.CANCELLED)
        return False

    def _react(self) -> None:
        news, self._seen = self.contents.ownership[self._seen :], len(self.contents.ownership)
        cancelled = any(record["type"] == "cancelled" for record in news)
        for stop in self._stops.copy() if self.writer.successor or cancelled else ():
            stop.set("Taken over" if self.writer.successor else CANCELLED)

    def _identity(self, type: str) -> Record:
        return {
            "type": type,
            "flow_run": str(self.root.id),
            "name": self.root.name,
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "at": datetime.now(UTC).isoformat(),
        }

    def _close_flow_run(self, earlier: UUID) -> None:
        with suppress(httpx.HTTPError, ObjectNotFound), get_client(sync_client=True) as client:
            state = client.read_flow_run(earlier).state
            if earlier != self.root.id and state and not state.is_final():
                message = f"The flow run {self.root.name!r} ({self.root.id}) continues its work."
                client.set_flow_run_state(earlier, Crashed(name="TakenOver", message=message), force=True)
                close_subflows(earlier)


def close_subflows(parent: UUID, before: datetime | None = None, keep: Sequence[UUID] = ()) -> None:
    """End the subflow runs that a killed process left Running, which nothing else would ever end."""
    left = {"parent_flow_run_id": {"any_": [parent]}, "state": {"type": {"any_": ["PENDING", "RUNNING"]}}}
    with suppress(httpx.HTTPError), get_client(sync_client=True) as client:
        for run in client.read_flow_runs(flow_run_filter=FlowRunFilter.model_validate(left)):
            if run.id not in keep and not (before and run.state and run.state.timestamp > before):
                message = "Another process continues its work."
                client.set_flow_run_state(run.id, Crashed(name="TakenOver", message=message), force=True)
                close_subflows(run.id)


def describe_owner(record: Record) -> str:
    return f"process {record['pid']} on {record['host']}, in the flow run {record['name']!r} ({record['flow_run']})"


def is_known_dead(claim: Record) -> bool:
    """Whether the claim's process has ended. That can be known only on the machine where it ran."""
    seen_at = datetime.fromisoformat(claim["at"]).timestamp()
    return claim["host"] == socket.gethostname() and has_ended(claim["pid"], seen_at)


class Owners:
    """The owners in this process, by root flow run and attempt. One lasts while any flow uses it."""

    def __init__(self) -> None:
        self._held: dict[tuple[UUID, int], tuple[Owner, ExitStack, set[object]]] = {}
        self._lock = threading.Lock()

    @contextmanager
    def hold(self, root: FlowRun, about: Record) -> Iterator[Owner]:
        key, user = (root.id, root.run_count), object()
        with self._lock:
            if key not in self._held:
                owner, background = Owner(root, about), ExitStack()
                background.enter_context(owner.writer.running())
                self._held[key] = (owner, background, set())
            owner, background, users = self._held[key]
            users.add(user)
        try:
            yield owner
        finally:
            with self._lock:
                users.remove(user)
                if not users:
                    del self._held[key]
                    background.close()
