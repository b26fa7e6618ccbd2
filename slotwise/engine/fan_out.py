"""One task's items on one adapter: the loop, the ledger and the stored outputs put together."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace

from slotwise.common.digest import digest
from slotwise.common.errors import SlotwiseError
from slotwise.common.logs import logger
from slotwise.common.stop import Stop
from slotwise.engine.actions import Opened
from slotwise.engine.cancel import at_once, log_failed_cancels
from slotwise.engine.in_parts import InParts
from slotwise.engine.loop import Loop
from slotwise.engine.marks import how_to_settle
from slotwise.engine.order import Order
from slotwise.engine.parameters import laid_over
from slotwise.engine.plan import Policy
from slotwise.engine.results import Outcome, Run
from slotwise.engine.standing import Standing, records_of, standing_of, version_for_task
from slotwise.engine.superseded import SupersededItems
from slotwise.engine.targets import Target, Targets, check
from slotwise.engine.timings import order_of
from slotwise.engine.units import Past, TaskRun, Unit, Work
from slotwise.service import Adapter, Parameters
from slotwise.state.ledger import outputs
from slotwise.state.ledger.attempts import MOST_ERROR_CHARACTERS, Attempts
from slotwise.state.ledger.records import ListedItem, item_of
from slotwise.state.ledger.task_records import FAILED, NOT_STARTED, UNKNOWN
from slotwise.state.ownership import Owner
from slotwise.values.codec import decode

READS_AT_ONCE = 8


def prepare(adapter: Adapter, work: Work, policy: Policy, stop: Stop) -> list[Parameters]:
    """Check the target, and each item's parameters, so that every mistake is found before anything starts."""
    at_most = min(policy.slots(work.concurrency), len(work.items) or 1)
    check(adapter, at_most, stop)
    return laid_over(work, policy, adapter.target, adapter.parameter_names, adapter.prepare)


class FanOutRun:
    """`reads_all` asks for the Run of every kept item, and `reads_outputs` for the output of each Run."""

    def __init__(
        self,
        owner: Owner,
        task: TaskRun,
        adapter: Adapter,
        parameters: Sequence[Parameters],
        order: Order,
        standing: Standing,
        reads_all: bool,
        reads_outputs: bool,
        target: Target | None = None,
    ) -> None:
        self._owner, self._task, self._parameters, self._standing = owner, task, parameters, standing
        self.adapter, self._reads_all, policy = adapter, reads_all, task.spec.policy
        self.opened = Opened(order, standing.succeeded, standing.running, standing.removed_labels)
        needs_only_intents = adapter.finds_by_key or adapter.idempotent
        attempts = Attempts(owner.writer, standing.fan_out, task.stop, owner.hands_over, needs_only_intents)
        poll = policy.poll or task.work.poll
        self.loop = Loop(
            adapter,
            attempts,
            task.stop,
            poll,
            policy.try_timeout,
            reads_outputs,
            target.poller if target else None,
        )
        self._running: dict[str, Unit] = {}
        self.loop.is_withdrawn = lambda entry: bool(
            (unit := self._running.get(item_of(entry))) and unit.verdict
        )
        self._is_shared = bool(target and target.is_shared)
        self._superseded = SupersededItems(owner, task.stop, (standing.fan_out.namespace, self.loop))
        self._rows = self._bytes = 0
        self._lock = threading.Lock()

    @classmethod
    def of_task(cls, owner: Owner, task: TaskRun, targets: Targets) -> "FanOutRun":
        """Open the target of a pipeline's task, and record its items."""
        work, policy = task.work, task.spec.policy
        adapter = (target := targets.open(task)).adapter
        try:
            parameters = laid_over(work, policy, adapter.target, adapter.parameter_names, adapter.prepare)
            order = order_of(work, policy, adapter.target) if task.has_items else Order(["run"], [None], 1)
            listed = list(
                map(ListedItem, map(digest, parameters), (unit.key for unit in task.units), order.labels)
            )
            fan_out, items = version_for_task(owner.contents, str(owner.root.id), task.path, adapter, listed)
            if fan_out.replaces:
                owner.writer.append(records_of(owner.contents, fan_out, items), task.stop)
            else:
                # They are stored with the first intent.
                owner.writer.submit(records_of(owner.contents, fan_out, items), can_wait=True)
        except BaseException:
            if not target.is_shared:
                adapter.close()
            raise
        owner.opened.add(fan_out.id)
        standing, reads_all = (
            standing_of(owner.contents, fan_out, items, by_key=True),
            isinstance(adapter, InParts) and adapter.delivers,
        )
        return cls(
            owner, task, adapter, parameters, order, standing, reads_all, adapter.output_is_needed, target
        )

    def attempt(self, unit: Unit, retry: Callable[[Run], bool]) -> Outcome:
        if unit.past == Past.REMOVED:
            old = self._standing.removed[unit.position - len(self._parameters)]
            run = self._superseded.follow(old)
            (logger().info if run.succeeded else logger().warning)("It has ended: %s", run.account)
            return Outcome(run)
        self._running[name := self._standing.items[unit.position].name] = unit
        try:
            run = self._abandon(unit) if self._task.stop.is_set() else self._run(unit, retry)
        finally:
            del self._running[name]
        if run.state == UNKNOWN and not self._task.stop.is_set():
            commands = how_to_settle(unit, self._owner.root.id, self._standing.fan_out.title)
            run = replace(run, error=f"{run.error}\n  {commands}")
        return self._with_result(run)

    def close(self, kept: Sequence[Unit], keep_changed: bool) -> dict[int, Outcome]:
        """Returns the outcomes of those kept units whose records do not say all that is needed of them."""

        def is_lacking(unit: Unit) -> bool:
            if not unit.succeeded or (self._task.fields_read and not unit.stored):
                return True
            # The script of an edited task would do its new statements for an item that is to be kept as it is.
            return self._reads_all and not (self._task.ran_before_an_edit or self._task.changed)

        def read(part: int) -> list[tuple[int, Outcome]]:
            return [(unit.position, self._read(unit, keep_changed)) for unit in lacking[part::at_a_time]]

        try:
            lacking, at_a_time = list(filter(is_lacking, kept)), min(READS_AT_ONCE, self.opened.order.slots)
            found = dict(each for part in at_once(read, range(min(len(lacking), at_a_time))) for each in part)
            self.loop.attempts.flush()
            units = (unit for unit in self._task.units if not unit.is_skipped)
            runs = [found[unit.position].run if unit.position in found else unit.run for unit in units]
            if isinstance(self.adapter, InParts) and all(run and run.succeeded for run in runs):
                self.adapter.deliver([run for run in runs if run])
            return found
        finally:
            if not self._is_shared:
                self.adapter.close()

    def _read(self, unit: Unit, keep_changed: bool) -> Outcome:
        """The Run of an item that has succeeded. Its output is that which the ledger holds, where it holds one."""
        name = self._standing.items[unit.position].name
        before = self._owner.contents.scopes[self._standing.fan_out.namespace][name].outcome
        if unit.succeeded and unit.position not in self._standing.succeeded and unit.run:
            # Version 2 of the ledger recorded only that it had succeeded.
            return Outcome(unit.run, unit.result, unit.stored)
        if before and keep_changed and isinstance(self.adapter, InParts) and not self._task.fields_read:
            return Outcome(Run(**before))
        run = self._run(unit, lambda _: False)
        return Outcome(run, unit.result, unit.stored) if unit.stored else self._with_result(run)

    def _run(self, unit: Unit, retry: Callable[[Run], bool]) -> Run:
        name, parameters = self._standing.items[unit.position].name, self._parameters[unit.position]
        try:
            if old := self._old_copy(unit.position):
                run = old
            elif isinstance(self.adapter, InParts):
                run = self.adapter.run_parts(self.loop, name, parameters, retry)
            else:
                run = self.loop.run(name, parameters)
        except SlotwiseError as error:
            run = Run(FAILED, error=str(error))
        last = self.loop.attempts.latest(name)
        if not (last and last.end and last.end["phase"] == run.state) and not self._is_an_old_success(
            unit, run
        ):
            error_text = run.error and run.error[:MOST_ERROR_CHARACTERS]
            outcome = {
                "state": run.state,
                "id": run.id,
                "duration": run.duration,
                "url": run.url,
                "error": error_text,
            }
            self.loop.attempts.item_ended(name, outcome)
        return run

    def _is_an_old_success(self, unit: Unit, run: Run) -> bool:
        """Such a success is recorded under the old copy's name, and must not count for the new one's parameters."""
        name = self._standing.items[unit.position].name
        has_own_runs = bool(self._owner.contents.scopes[self._standing.fan_out.namespace][name].entries)
        return run.succeeded and unit.position in self._standing.old_copies and not has_own_runs

    def _old_copy(self, position: int) -> Run | None:
        """Wait for the item's copies from before an edit. Returns the outcome of one that settles the item."""
        runs = [self._superseded.follow(copy) for copy in self._standing.old_copies.get(position, ())]
        if self.loop.attempts.unfinished(self._standing.items[position].name):
            return None
        return next((run for run in runs if run.succeeded or run.state == UNKNOWN), None)

    def _abandon(self, unit: Unit) -> Run:
        name = self._standing.items[unit.position].name
        runs = [self._superseded.follow(copy) for copy in self._standing.old_copies.get(unit.position, ())]
        for record in self.loop.attempts.unfinished(name):
            run = self.loop.abandon(record)
            # The success of one part of an item is not the item's success.
            runs += [run] if record.entry == name or not run.succeeded else []
        if not self.loop.attempts.is_left_to_another_process():
            log_failed_cancels(runs)
        return runs[-1] if runs else (unit.failures and unit.run) or Run(NOT_STARTED)

    def _with_result(self, run: Run) -> Outcome:
        """Store what expressions read of the run, and hand it on as a retry will read it."""
        fields = self._task.fields_read - (set() if run.succeeded else {"output"})
        if not fields or not (run.succeeded or run.state == FAILED):
            return Outcome(run)
        try:
            self._count(rows=outputs.rows_in(run.output))
            text = outputs.encoded({name: getattr(run, name) for name in sorted(fields)})
            self._count(size=len(text))
            stored = outputs.store(self._owner.root.id, text, self._task.stop)
        except SlotwiseError as error:
            # It has run, so a retry would do no good.
            return Outcome(
                replace(run, state=UNKNOWN if run.succeeded else FAILED, error=run.error or str(error))
            )
        return Outcome(run, decode(text), stored)

    def _count(self, rows: int = 0, size: int = 0) -> None:
        with self._lock:
            self._rows, self._bytes = self._rows + rows, self._bytes + size
            if self._rows > outputs.MOST_ROWS or self._bytes > outputs.MOST_BYTES:
                raise outputs.too_large()
