"""Appending to a ledger from many threads. Whatever gathers during one write goes out as the next group."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import copy_context
from uuid import UUID

from slotwise.common.stop import Stop
from slotwise.server.requests import OUTAGE_SECONDS
from slotwise.service import OutcomeUnknown
from slotwise.state.ledger.log import Ledger
from slotwise.state.ledger.records import Record, as_json
from slotwise.state.ledger.store import LedgerUnavailable, unavailable

# A start is sent only within this time after an append has shown that the process still owns the run.
CONFIRMED_SECONDS = 3.0
REFRESH_SECONDS = 2.5
SECONDS_TO_WAIT_WHEN_STOPPING = 5.0
MOST_GROUP_BYTES = 200_000
# Records that nobody waits for are held this long, because the next item's intent usually follows at once.
GATHER_SECONDS = 0.01


class NotOwner(OutcomeUnknown):
    """This process has been replaced, or is handing the run over. It leaves the remote runs as they are."""


class Writer:
    """`token` is that of the owner's claim. A writer without one only cancels, beside whoever owns the run."""

    def __init__(self, flow_run_id: UUID) -> None:
        self._closing = Stop()
        self.ledger = Ledger(flow_run_id, self._closing)
        self.token: str | None = None
        # Called on the writer's thread after it has read or written, when another process may have had its say.
        self.on_change: Callable[[], None] = lambda: None
        self._queue: deque[tuple[str, Future[None] | None]] = deque()
        self._wake, self._is_awaited = threading.Event(), threading.Event()
        self._confirmed_at = 0.0

    @property
    def successor(self) -> Record | None:
        """The record by which another process has taken the run over."""
        owner = self.ledger.contents.owner
        return owner if self.token and owner and owner.get("token") != self.token else None

    def check(self) -> None:
        if self.successor:
            raise NotOwner("Another process has taken this run over.")

    @property
    def is_confirmed(self) -> bool:
        """Whether this process owned the run a moment ago. The wall clock also counts a machine's suspension."""
        return abs(time.time() - self._confirmed_at) <= CONFIRMED_SECONDS and not self.successor

    def submit(self, records: Iterable[Record], can_wait: bool = False) -> None:
        """Queue the records, which are stored in order. Those that can wait go out with the next write."""
        self._queue.extend((text, None) for text in _joined(records))
        if not can_wait:
            self._wake.set()

    def append(self, records: Iterable[Record], stop: Stop) -> None:
        """Return once the records are stored. Raises NotOwner or LedgerUnavailable."""
        self.check()
        queued: list[tuple[str, Future[None]]] = [(text, Future()) for text in _joined(records)]
        self._queue.extend(queued)
        self._is_awaited.set()
        self._wake.set()
        for _, future in queued:
            deadline = time.monotonic() + OUTAGE_SECONDS
            while not future.done():
                if stop.is_set():
                    deadline = min(deadline, time.monotonic() + SECONDS_TO_WAIT_WHEN_STOPPING)
                if time.monotonic() > deadline:
                    raise unavailable("it does not answer.")
                with suppress(TimeoutError):
                    future.exception(0.25)
            future.result()

    def flush(self, stop: Stop) -> None:
        if self._queue:
            self.append([{"type": "alive"}], stop)

    def confirm(self, stop: Stop) -> None:
        """Make sure that this process owned the run a moment ago. It may have been frozen since its last append."""
        # On a very slow server no append is ever recent enough, so the attempts are bounded.
        for _ in range(3):
            if not self.is_confirmed:
                self.append([{"type": "alive"}], stop)
        self.check()

    @contextmanager
    def running(self) -> Iterator[None]:
        """Write in the background for the length of the block. Its end waits briefly for what is queued."""
        over = threading.Event()
        thread = threading.Thread(
            target=copy_context().run, args=[self._work, over], name="ledger", daemon=True
        )
        thread.start()
        try:
            yield
        finally:
            over.set()
            self._wake.set()
            thread.join(SECONDS_TO_WAIT_WHEN_STOPPING)
            self._closing.set("The run has ended")

    def _work(self, over: threading.Event) -> None:
        while self._queue or not over.is_set():
            was_woken = over.is_set() or self._wake.wait(REFRESH_SECONDS)
            self._is_awaited.wait(GATHER_SECONDS)
            self._is_awaited.clear()
            self._wake.clear()
            if self._queue:
                self._write_group()
            elif self.token and not (was_woken or self.successor):
                # A RuntimeError means that the flow run has ended meanwhile and closed its client.
                with suppress(LedgerUnavailable, RuntimeError):
                    self.ledger.refresh()
            self.on_change()

    def _write_group(self) -> None:
        group: list[tuple[str, Future[None] | None]] = []
        size = 0
        while self._queue and (not group or size + len(self._queue[0][0]) <= MOST_GROUP_BYTES):
            group.append(self._queue.popleft())
            size += len(group[-1][0])
        if self._queue:
            self._is_awaited.set()
            self._wake.set()
        futures = [future for _, future in group if future]
        try:
            stored = False
            while not stored:
                self.check()
                began = time.time()
                stored = self.ledger.try_append([text for text, _ in group])
            self._confirmed_at = began
        except Exception as error:
            for future in futures:
                future.set_exception(error)
        else:
            for future in futures:
                future.set_result(None)


def _joined(records: Iterable[Record]) -> Iterator[str]:
    """The records as JSON, joined by commas into pieces of about a group's size."""
    texts, size = [], 0
    for record in records:
        texts.append(as_json(record))
        size += len(texts[-1])
        if size >= MOST_GROUP_BYTES:
            yield ",".join(texts)
            texts, size = [], 0
    if texts:
        yield ",".join(texts)
