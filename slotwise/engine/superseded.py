"""Following the runs of items that have been removed or edited since they were started."""

import threading

from slotwise.common.errors import SlotwiseError
from slotwise.common.logs import logger
from slotwise.common.stop import Stop
from slotwise.common.text import count
from slotwise.engine.cancel import at_once, log_failed_cancels, reopen
from slotwise.engine.loop import Loop
from slotwise.engine.options import POLL
from slotwise.engine.results import Run
from slotwise.engine.standing import Superseded
from slotwise.service import Phase
from slotwise.state.ledger.attempts import Attempts
from slotwise.state.ledger.records import FanOut, ListedItem, item_of
from slotwise.state.ledger.task_records import UNKNOWN
from slotwise.state.ownership import Owner


class SupersededItems:
    """Nothing is started for such an item. Its runs are followed to their end, or cancelled on a stop."""

    def __init__(self, owner: Owner, stop: Stop, own: tuple[str, Loop] | None = None) -> None:
        """`own` is the namespace and the loop of the fan-out that supersedes them, whose settings they then share."""
        self._owner, self._stop, self._own = owner, stop, own[1] if own else None
        self._loops, self._lock = dict([own] if own else []), threading.Lock()

    def follow(self, old: Superseded) -> Run:
        name = old.item.name
        records = self._owner.contents.scopes[old.fan_out.namespace][name]
        if not (unfinished := records.unfinished()) and not records.latest(name):
            return Run(**(records.outcome or {"state": Phase.NOT_STARTED.value}))
        try:
            loop = self._loop(old.fan_out)
        except SlotwiseError as error:
            return Run(UNKNOWN, error=f"A run from before the edit cannot be reached: {error}")
        runs = at_once(lambda record: loop.rejoin(record, may_start=False), unfinished)
        if unknown := next((run for run in runs if run and run.state == UNKNOWN), None):
            return unknown
        # The success of one part of an item is not the item's success.
        return loop.outcome(records.latest(name)) if records.latest(name) else Run(Phase.CANCELLED.value)

    def _loop(self, fan_out: FanOut) -> Loop:
        with self._lock:
            if fan_out.namespace not in self._loops:
                attempts = Attempts(self._owner.writer, fan_out, self._stop, self._owner.hands_over)
                adapter, own = reopen(fan_out), self._own
                adapter.output_is_needed = bool(own and own.adapter.output_is_needed)
                poll = own.poll if own else POLL
                self._loops[fan_out.namespace] = Loop(
                    adapter, attempts, self._stop, poll, None, adapter.output_is_needed
                )
            return self._loops[fan_out.namespace]


def follow_to_the_end(owner: Owner, path: str, stop: Stop) -> None:
    """Wait for the unfinished runs under a task's path, which nothing continues."""
    fan_outs = [each for each in owner.unopened_fan_outs() if (each.task or "") == path]
    superseded = SupersededItems(owner, stop)
    unfinished = {
        (fan_out.namespace, name := item_of(attempt.entry)): Superseded(fan_out, ListedItem(name, name, ""))
        for fan_out, attempt in owner.contents.unfinished(fan_outs)
    }
    if unfinished:
        tasks = ", ".join(sorted({old.fan_out.task or old.fan_out.kind for old in unfinished.values()}))
        logger().info("Following %s of %s to the end.", count(len(unfinished), "earlier run"), tasks)
        log_failed_cancels(at_once(superseded.follow, unfinished.values()))
