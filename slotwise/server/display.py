"""Showing work in Prefect as task runs and subflows, without ever making the work wait for them.

One thread sends the changes in order. A slow server delays the picture, and one that refuses a change loses only that.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from datetime import UTC, datetime
from functools import cache
from queue import SimpleQueue
from typing import Any
from uuid import UUID, uuid4

import httpx
from prefect import State
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas import FlowRun
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.events import emit_event
from prefect.logging import get_logger
from prefect.logging.handlers import APILogHandler
from prefect.states import Running

from slotwise.common.logs import log_to
from slotwise.common.stop import Stop
from slotwise.common.text import markdown
from slotwise.compat.flow_runs import leave_runs
from slotwise.compat.log_messages import finished_line
from slotwise.compat.task_run_events import task_run_event
from slotwise.compat.worker_folder import without_workers_folder
from slotwise.server.lineage import current_flow_run
from slotwise.server.requests import patiently, without_prefects_retries

# How long the end of a run waits for a server that takes no change, and how long in all after a stop.
SILENT_SECONDS = 60.0
SECONDS_WHEN_STOPPING = 8.0
MOST_LINES_HELD = 100
_LACKS_A_PART = "Prefect's picture of this run lacks a part: %r"


class Background:
    """Makes requests to Prefect one after another, on a thread of its own."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._give_up, self._done_at = Stop(), 0.0
        self.client: SyncPrefectClient
        self.flow_id: Callable[[str], UUID] = cache(lambda name: self.client.create_flow_from_name(name))

    def later(self, job: Callable[[], object]) -> None:
        self._jobs.put(job)

    @contextmanager
    def running(self, stop: Stop) -> Iterator["Background"]:
        """Leaving the block waits for the jobs, for as long as the server goes on taking them."""
        thread = threading.Thread(target=copy_context().run, args=[self._work], name="display", daemon=True)
        thread.start()
        try:
            yield self
        finally:
            self._jobs.put(None)
            self._done_at = ended = time.monotonic()
            while thread.is_alive() and time.monotonic() < (
                ended + SECONDS_WHEN_STOPPING if stop.is_set() else self._done_at + SILENT_SECONDS
            ):
                thread.join(0.25)
            self._give_up.set("The run has ended")

    def _work(self) -> None:
        self.client = get_client(sync_client=True)
        # Prefect would tie each event to the enclosing flow run, and not to the one that it names.
        leave_runs()
        with self.client, without_prefects_retries():
            while (job := self._jobs.get()) and not self._give_up.is_set():
                try:
                    patiently(job, self._give_up)
                except Exception as error:
                    get_logger("slotwise").warning(_LACKS_A_PART, error)
                self._done_at = time.monotonic()


class View(logging.LoggerAdapter[Any]):
    """A flow run or a task run that stands for some work, and the log of that work."""

    def __init__(self, background: Background, name: str, parent: "View | None", logger: str) -> None:
        super().__init__(get_logger(logger))
        self.background, self.title, self.parent = background, name, parent
        # Prefect ties a subflow to its parent through a task run, so both kinds have one.
        self.task_run_id = uuid4()
        # A subflow gets this once the server has made it.
        self.own_flow_run: UUID | None = None

    @classmethod
    def of(cls, background: Background, flow_run: FlowRun) -> "View":
        view = cls(background, flow_run.name, None, "prefect.flow_runs")
        view.own_flow_run = flow_run.id
        return view

    @property
    def flow_run_id(self) -> UUID:
        view = self
        while not view.own_flow_run and view.parent:
            view = view.parent
        assert view.own_flow_run
        return view.own_flow_run

    def enter(self) -> None:
        """Make this the view and the logger for the rest of the current context."""
        log_to(self)
        _current.set(self)

    def end(self, state: State[Any]) -> None:
        """The view of a real flow run needs no end, which Prefect gives it."""

    def log(self, level: int, msg: object, *args: object, **_: Any) -> None:
        """The terminal gets the line at once, and the server once it knows the run."""
        if not self.logger.isEnabledFor(level):
            return
        names = dict.fromkeys(["flow_run_name", "task_run_name", "flow_name", "task_name"], self.title)
        record = self.logger.makeRecord(self.logger.name, level, "", 0, msg, args, None, extra=names)
        if (text := without_workers_folder(record.getMessage())) != record.getMessage():
            record.msg, record.args = text, None
        record.send_to_api = False
        self.logger.handle(record)

        def send() -> None:
            ids = {"flow_run_id": self.flow_run_id, "send_to_api": True}
            ids["task_run_id"] = self.task_run_id if isinstance(self, TaskRunView) else None
            for handler in self.logger.handlers:
                if isinstance(handler, APILogHandler) and level >= handler.level:
                    handler.emit(logging.makeLogRecord({**vars(record), **ids}))

        self.background.later(send)

    def create_artifact(self, type: str, data: object, description: str) -> UUID:
        """Only the background's thread may call this. The description gets the name of the work before it."""
        description = _about(self.title, description)
        artifact = ArtifactCreate(type=type, data=data, description=description, flow_run_id=self.flow_run_id)
        return self.background.client.create_artifact(artifact).id

    def _log_the_end(self, state: State[Any]) -> None:
        self.log(
            logging.ERROR if state.is_failed() else logging.INFO,
            "%s",
            finished_line(state.name, state.message),
        )

    def _inputs(self, after: Sequence["View"]) -> dict[str, Any]:
        """The UI's graph draws an edge from each run under `wait_for`, and nests a run under its `__parents__`."""
        inside = [self.parent] if isinstance(self.parent, TaskRunView) else []
        return {
            name: [{"input_type": "task_run", "id": str(each.task_run_id)} for each in views]
            for name, views in {"wait_for": after, "__parents__": inside}.items()
        }


class SubflowView(View):
    """`time` is the time that the run stands for, where it is a pipeline's."""

    def __init__(
        self,
        parent: View,
        flow: str,
        name: str,
        parameters: Mapping[str, Any],
        after: Sequence[View] = (),
        time: datetime | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(parent.background, name, parent, "prefect.flow_runs")

        def create() -> None:
            # The ids make each request safe to repeat.
            key, client = str(self.task_run_id), self.background.client
            link = {"id": key, "flow_run_id": str(parent.flow_run_id), "task_key": flow, "dynamic_key": key}
            client.request(
                "POST", "/task_runs/", json={**link, "name": name, "task_inputs": self._inputs(after)}
            )
            state: dict[str, Any] = {"type": "RUNNING"}
            if time:
                state = {"type": "SCHEDULED", "state_details": {"scheduled_time": time.isoformat()}}
            run = {"flow_id": str(self.background.flow_id(flow)), "name": name, "parameters": parameters}
            run |= {"parent_task_run_id": key, "idempotency_key": key, "state": state, "labels": labels or {}}
            self.own_flow_run = UUID(client.request("POST", "/flow_runs/", json=run).json()["id"])
            if time:
                client.set_flow_run_state(self.own_flow_run, Running(), force=True)

        self.background.later(create)

    def end(self, state: State[Any]) -> None:
        self._log_the_end(state)
        self.background.later(
            lambda: (
                self.own_flow_run
                and self.background.client.set_flow_run_state(self.own_flow_run, state, True)
            )
        )


class TaskRunView(View):
    """A hidden one holds its routine lines back, and gives its warnings to its parent, until it is shown."""

    def __init__(
        self, parent: View, task: str, name: str, after: Sequence[View] = (), hidden: bool = False
    ) -> None:
        super().__init__(parent.background, name, parent, "prefect.task_runs")
        self._task, self._after, self.began = task, after, datetime.now(UTC)
        self._held: deque[tuple[int, object, tuple[object, ...]]] | None = deque(maxlen=MOST_LINES_HELD)
        self._lock, self.is_shown_by_any_line = threading.RLock(), False
        if not hidden:
            self.show()

    @property
    def is_hidden(self) -> bool:
        return self._held is not None

    def show(self) -> None:
        with self._lock:
            if (held := self._held) is not None:
                self._held = None
                self._send(Running(timestamp=self.began))
                for level, text, arguments in held:
                    self.log(level, text, *arguments)

    def end(self, state: State[Any]) -> None:
        if not self.is_hidden:
            self._log_the_end(state)
            self._send(state)

    def log(self, level: int, msg: object, *args: object, **_: Any) -> None:
        with self._lock:
            if self.is_shown_by_any_line and level >= logging.INFO:
                self.show()
            if self._held is None:
                super().log(level, msg, *args)
            elif level < logging.WARNING:
                self._held.append((level, msg, args))
            elif self.parent:
                self.parent.log(level, f"%s: {msg}", self.title, *args)

    def _send(self, state: State[Any]) -> None:
        def send() -> None:
            inputs = self._inputs(self._after)
            event = task_run_event(
                self.task_run_id, self.flow_run_id, self._task, self.title, inputs, self.began, state
            )
            emit_event(**event)

        self.background.later(send)


class ProgressArtifact:
    """A progress bar in the UI, which is made when it is first shown. Only the background's thread may show it."""

    def __init__(self, view: View) -> None:
        self._view = view
        self.id: UUID | None = None

    def show(self, percent: float, text: str) -> None:
        if self.id:
            self._view.background.client.update_artifact(
                self.id, ArtifactUpdate(data=percent, description=_about(self._view.title, text))
            )
        else:
            self.id = self._view.create_artifact("progress", percent, text)


def show_page(page: str, description: str) -> None:
    """Give the current flow run a Markdown artifact. If the server does not take it, only that is lost."""
    run = current_flow_run()
    artifact = ArtifactCreate(
        type="markdown", data=page, description=_about(run.name, description), flow_run_id=run.id
    )
    try:
        with without_prefects_retries(), get_client(sync_client=True) as client:
            client.create_artifact(artifact)
    except httpx.HTTPError as error:
        get_logger("slotwise").warning(_LACKS_A_PART, error)


def _about(name: str, description: str) -> str:
    return f"{markdown(name)}: {description}"


_current: ContextVar[View | None] = ContextVar("slotwise_view", default=None)


def current_view() -> View | None:
    return _current.get()
