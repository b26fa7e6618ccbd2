"""The adapter for one Fabric pipeline or notebook."""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any

from slotwise.common.errors import SlotwiseError
from slotwise.common.http import Rejected
from slotwise.service import (
    Adapter,
    Attempt,
    NotFound,
    OutcomeUnknown,
    Output,
    Parameters,
    Phase,
    ReplyLost,
    Status,
)
from slotwise.services.azure.outputs import errors_of, is_whole, output_of
from slotwise.services.azure.pipeline_adapter import HISTORY, SKEW, query_pages
from slotwise.services.azure.rest import NO_CAPACITY
from slotwise.services.fabric.client import JOB_TYPES, Json, WorkspaceClient
from slotwise.values.codec import as_text, plain
from slotwise.values.nulls import refuse_nulls

ENDS = {
    "Completed": Phase.SUCCEEDED,
    "Failed": Phase.FAILED,
    "Cancelled": Phase.CANCELLED,
    "Deduped": Phase.FAILED,
}
DEDUPED = (
    "Fabric skipped this run (Deduped), because another of the same item was running. Lower --concurrency."
)
# A notebook's run that is still starting can read as failed with these codes.
PASSING_FAILURES = ("NotFound", "RequestExecutionFailed")
UNREAD = "Not readable yet"
# The code must be the run's own, and not one that the notebook's work met.
_TURNED_AWAY = re.compile(rf"(\w+: )?(\[?|Failed to create Livy session.*){NO_CAPACITY}", re.S)
NOTEBOOK_TYPES = {bool: "bool", int: "int", float: "float"}


class FabricAdapter(Adapter):
    kind = "fabric"
    has_activities = True
    listing_lag = 120.0

    def __init__(self, workspace: str, item: str) -> None:
        self._workspace, self._name = WorkspaceClient(workspace), item
        self.address = {"workspace": workspace, "item": item}
        # The runs that this process knows to be its own, and when each may first be read.
        self._first_read_at: dict[str, float] = {}
        # When each run first gave an answer that may yet change.
        self._doubted_since: dict[str, float] = {}

    @cached_property
    def _item(self) -> Json:
        return self._workspace.item(self._name)

    @property
    def _jobs(self) -> str:
        return f"{self._workspace.path}/items/{self._item['id']}/jobs/instances"

    @property
    def _is_notebook(self) -> bool:
        return bool(self._item["type"] == "Notebook")

    def check(self, concurrency: int) -> None:
        self.target = f"{self._item['displayName']} ({self._item['id']}) in Fabric"
        # The ledger keeps the id, so that a cancel still finds the item after it has been renamed.
        self.address = {**self.address, "item": self._item["id"]}

    def prepare(self, parameters: Parameters) -> Parameters:
        refuse_nulls(parameters)
        return dict(plain(parameters))

    def start(self, attempt: Attempt) -> str:
        values = dict(attempt.parameters)
        if self._is_notebook:
            values = {name: _for_a_notebook(value) for name, value in values.items()}
        reply = self._workspace.rest.send(
            "POST",
            self._jobs,
            params={"jobType": JOB_TYPES[self._item["type"]]},
            json={"executionData": {"parameters": values}} if values else None,
        )
        if not (run_id := reply.headers.get("Location", "").partition("?")[0].rstrip("/").rpartition("/")[2]):
            raise ReplyLost("Fabric's reply held no run id.")
        wait = reply.headers.get("Retry-After", "")
        self._first_read_at[run_id] = time.monotonic() + (int(wait) if wait.isdecimal() else 0)
        return run_id

    def find(self, attempt: Attempt) -> list[str]:
        """Fabric has no idempotency token, and a run does not show its parameters, so any match would be a guess."""
        others = [
            run["id"]
            for run in self._listed()
            if run["id"] not in self._first_read_at
            and run.get("invokeType") != "Scheduled"
            and (_time(run, "startTimeUtc") or attempt.since) >= attempt.since - SKEW
        ]
        which = (
            f"It may be one of these runs: {', '.join(others[:10])}."
            if others
            else "No such run is listed so far."
        )
        raise OutcomeUnknown(
            f"Fabric cannot say whether this start arrived, so it was not sent again. {which}",
            "Look in Fabric's monitoring hub. If the item did not run, start it in a new run of its own.",
        )

    def status(self, run_id: str) -> Status:
        if time.monotonic() < self._first_read_at.setdefault(run_id, 0):
            return Status(Phase.ACTIVE, "Accepted")
        status = _status(run := self._read(run_id))
        if self._is_notebook and status.phase == Phase.FAILED:
            if _TURNED_AWAY.match(status.message):
                return Status(Phase.NOT_STARTED, "turned away by a full capacity", status.message)
            if (run.get("failureReason") or {}).get("errorCode") in PASSING_FAILURES and self._may_change(
                run_id
            ):
                return Status(Phase.ACTIVE, UNREAD)
        return status

    def cancel(self, run_id: str) -> None:
        self._first_read_at[run_id] = 0
        try:
            self._workspace.rest.send("POST", f"{self._jobs}/{run_id}/cancel")
        except NotFound as error:
            # A new run may not be known everywhere yet.
            raise ReplyLost(error.message) from None
        except (Rejected, ReplyLost) as error:
            # The status of JobAlreadyCompleted is not documented, so the run itself is asked.
            if (status := self.status(run_id)).label == UNREAD:
                raise ReplyLost(error.message) from None
            if status.phase == Phase.ACTIVE:
                raise

    def active(self) -> Mapping[str, Status]:
        return {run["id"]: _status(run) for run in self._listed() if run.get("status") not in ENDS}

    def explain(self, run_id: str, status: Status) -> str:
        if self._is_notebook or status.label == "Deduped":
            return status.message
        return errors_of(self._activities(run_id), status.message)

    def output(self, run_id: str) -> Any:
        try:
            if self._is_notebook:
                return self._exit_value(run_id)
            if not is_whole({}, rows := list(self._activities(run_id))) and self._may_change(run_id):
                raise ReplyLost("The run has ended, but not all its activities are listed yet.")
            return output_of({}, rows, dict)
        except (Rejected, NotFound):
            if self.output_is_needed:
                raise
            return Output(None, {})

    def _exit_value(self, run_id: str) -> Any:
        """Microsoft's guide and its contract put the value in different places, and neither is certain."""
        if (value := self._read(run_id).get("exitValue")) is not None:
            return str(value)
        path = f"{self._workspace.path}/notebooks/{self._item['id']}/jobs/execute/instances/{run_id}"
        with suppress(NotFound, Rejected):
            run = self._workspace.rest.json("GET", path, params={"beta": "true"})
            if (value := (run.get("properties") or {}).get("exitValue")) is not None:
                return str(value)
        if self.output_is_needed:
            raise SlotwiseError("Fabric does not show this notebook's exit value.")
        return None

    def _may_change(self, run_id: str) -> bool:
        return time.monotonic() - self._doubted_since.setdefault(run_id, time.monotonic()) < self.listing_lag

    def _read(self, run_id: str) -> Json:
        return dict(self._workspace.rest.json("GET", f"{self._jobs}/{run_id}"))

    def _listed(self) -> Iterator[Json]:
        return self._workspace.listing(f"/items/{self._item['id']}/jobs/instances")

    def _activities(self, run_id: str) -> Iterator[Json]:
        def query(body: Json) -> Json:
            path = f"{self._workspace.path}/datapipelines/pipelineruns/{run_id}/queryactivityruns"
            page = self._workspace.rest.json("POST", path, json=body)
            return {"value": page} if isinstance(page, list) else dict(page)

        return query_pages(query, datetime.now(UTC) - HISTORY, filters=[])


def _for_a_notebook(value: object) -> Json:
    kind = NOTEBOOK_TYPES.get(type(value))
    return {"type": kind or "string", "value": value if kind else as_text(value)}


def _status(run: Json) -> Status:
    label, reason = run.get("status") or "Unknown", run.get("failureReason") or {}
    message = (
        DEDUPED if label == "Deduped" else ": ".join(filter(None, map(reason.get, ("errorCode", "message"))))
    )
    start, end = _time(run, "startTimeUtc"), _time(run, "endTimeUtc")
    seconds = max(end - start, timedelta()).total_seconds() if start and end else None
    return Status(ENDS.get(label, Phase.ACTIVE), label, message, seconds)


def _time(run: Json, field: str) -> datetime | None:
    return datetime.fromisoformat(run[field]).replace(tzinfo=UTC) if run.get(field) else None
