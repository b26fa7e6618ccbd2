"""The adapter for one pipeline of Data Factory or Synapse, which have the same model behind other URLs."""

import json
import os
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from difflib import get_close_matches
from email.utils import parsedate_to_datetime
from itertools import islice
from typing import Any, Protocol

from slotwise.common.errors import SlotwiseError
from slotwise.common.http import Rejected
from slotwise.common.logs import logger
from slotwise.compat.azure_errors import mentions_activity, mentions_full_queue
from slotwise.service import (
    Adapter,
    Attempt,
    Busy,
    NotFound,
    OutcomeUnknown,
    Output,
    Parameters,
    Phase,
    ReplyLost,
    Status,
)
from slotwise.services.azure.outputs import errors_of, is_whole, output_of
from slotwise.values.codec import from_json, plain
from slotwise.values.nulls import refuse_nulls

MARKER = "slotwise_key"
ACTIVE = ["Queued", "InProgress", "Canceling"]
ENDS = {"Succeeded": Phase.SUCCEEDED, "Failed": Phase.FAILED, "Cancelled": Phase.CANCELLED}
TYPES: dict[str, list[type]] = {
    "int": [int],
    "float": [int, float, Decimal],
    "bool": [bool],
    "array": [list],
    "object": [dict],
}
HISTORY = timedelta(days=45)
# How far the factory's clock is assumed to be from ours, until a reply tells.
SKEW = timedelta(minutes=15)

Json = Mapping[str, Any]


class PipelinesApi(Protocol):
    """The calls of one factory or workspace. Each is sent once, and raises the loop's errors."""

    name: str

    def pipeline(self, name: str) -> tuple[Json, str | None]:
        """The published definition, and the reply's Date header."""

    def pipelines(self) -> Iterator[Json]: ...
    def create_run(self, pipeline: str, parameters: Parameters, request_id: str) -> str | None: ...
    def run(self, run_id: str) -> Json: ...
    def cancel(self, run_id: str) -> None: ...
    def query_runs(self, body: Json) -> Json: ...
    def query_activities(self, pipeline: str, run_id: str, body: Json) -> Json: ...
    def link(self, run_id: str) -> str | None: ...


class PipelineAdapter(Adapter):
    has_activities = True

    def __init__(self, api: PipelinesApi, pipeline: str) -> None:
        self._api, self._name = api, pipeline
        self._types: dict[str, str] = {}
        self._has_marker: bool | None = None
        self._definition: Json = {}
        # The factory's clock minus ours.
        self._clock_offset = -SKEW
        self.listing_lag = float(os.environ.get("SLOTWISE_LISTING_LAG", 120))

    def check(self, concurrency: int) -> None:
        try:
            found, date = self._api.pipeline(self._name)
        except NotFound as error:
            raise self._not_found(error) from None
        if date:
            self._clock_offset = parsedate_to_datetime(date) - datetime.now(UTC)
        # Pipeline names ignore case, but the filter on runs may not.
        self._name = found.get("name") or self._name
        self.target = f"pipeline {self._name} of {self._api.name}"
        self._definition = found["properties"]
        declared = found["properties"].get("parameters") or {}
        self._types = {name: spec.get("type", "string").lower() for name, spec in declared.items()}
        self.finds_by_key = self._has_marker = self._types.pop(MARKER, None) == "string"
        self.parameter_names = list(self._types)
        if (limit := found["properties"].get("concurrency")) and limit < concurrency:
            logger().warning(
                "The pipeline's own concurrency is %d, so further runs will wait in its queue.", limit
            )

    def prepare(self, parameters: Parameters) -> Parameters:
        refuse_nulls(parameters)
        # An empty value cannot be a number or a list, so the pipeline's default is used for it.
        given = {
            name: plain(value)
            for name, value in parameters.items()
            if value != "" or self._types[name] not in TYPES
        }
        return {name: _typed(name, self._types[name], value) for name, value in given.items()}

    def start(self, attempt: Attempt) -> str:
        body = {**attempt.parameters, **({MARKER: attempt.key} if self._has_marker else {})}
        if not (run_id := self._api.create_run(self._name, body, _request_id(attempt))):
            raise ReplyLost("The reply to a start held no run id.")
        return run_id

    def find(self, attempt: Attempt) -> list[str]:
        # Data Factory has been seen to use the request's id as the run's. That is not documented, so a
        # miss proves nothing, and the listing is searched too.
        with suppress(NotFound, Rejected):
            return [self._read(_request_id(attempt))["runId"]]
        if self._has_marker is None:
            self.check(1)
        # The offset comes from a header in whole seconds, so this is up to a second early, and never late.
        earliest = attempt.since + self._clock_offset
        listed = self._runs(earliest - timedelta(minutes=1))
        if not self._has_marker:
            return self._match_by_parameters(listed, attempt, earliest)
        ours = [
            run
            for run in self._with_parameters(listed, {MARKER: attempt.key}, earliest)
            if _parameters_of(run).get(MARKER) == attempt.key
        ]
        # A rerun from the portal keeps the marker. Ours is the first of its group.
        firsts = [run for run in ours if run.get("runGroupId") == run["runId"]]
        return [run["runId"] for run in firsts or ours]

    def status(self, run_id: str) -> Status:
        status = _status(self._read(run_id))
        # An activity's own error can mention throttling too, but such a run has done work.
        no_activity_failed = status.phase == Phase.FAILED and not mentions_activity(status.message)
        if no_activity_failed and mentions_full_queue(status.message) and not any(self._activities(run_id)):
            return Status(Phase.NOT_STARTED, "rejected by a full queue", status.message)
        return status

    def cancel(self, run_id: str) -> None:
        try:
            self._api.cancel(run_id)
        except NotFound as error:
            # A new run may not be known everywhere yet.
            raise ReplyLost(error.message) from None
        except Rejected as error:
            if error.code != "PipelineRunNotRunning":
                raise

    def active(self) -> Mapping[str, Status]:
        only = {"operand": "Status", "operator": "In", "values": ACTIVE}
        runs = self._runs(datetime.now(UTC) - HISTORY, only)
        return {run["runId"]: _status(run) for run in runs if run.get("status") not in ENDS}

    def link(self, run_id: str) -> str | None:
        return self._api.link(run_id)

    def explain(self, run_id: str, status: Status) -> str:
        return errors_of(self._activities(run_id), status.message)

    def output(self, run_id: str) -> Output | None:
        try:
            return output_of(self._definition, self._final_activities(run_id), lambda: self._read(run_id))
        except SlotwiseError as error:
            if self.output_is_needed or isinstance(error, Busy | ReplyLost):
                raise
            logger().warning("The output of run %s cannot be read: %s", run_id, error)
            return None

    def _match_by_parameters(self, listed: Iterator[Json], attempt: Attempt, earliest: datetime) -> list[str]:
        wanted = {name: value for name, value in attempt.parameters.items() if value not in (None, "")}
        runs = [
            run
            for run in self._with_parameters(listed, wanted, earliest)
            if _could_match(run, attempt.parameters, earliest)
        ]
        for run in runs:
            late = run.get("runStart") and datetime.fromisoformat(run["runStart"]) > earliest + 2 * SKEW
            if late or not wanted.keys() <= _parameters_of(run).keys():
                raise OutcomeUnknown(
                    f"The reply to a start was lost, and it may be one of {', '.join(run['runId'] for run in runs)}.",
                    f"Nothing was started again. Declare the parameter {MARKER} to leave no such doubt.",
                )
        return [run["runId"] for run in runs]

    def _with_parameters(
        self, listed: Iterator[Json], wanted: Parameters, earliest: datetime
    ) -> Iterator[Json]:
        """A listing may leave parameters out. Where that matters, the run is read on its own."""
        for run in listed:
            partial = not wanted.keys() <= _parameters_of(run).keys()
            yield self._read(run["runId"]) if partial and _could_match(run, wanted, earliest) else run

    def _read(self, run_id: str) -> Json:
        return self._api.run(run_id)

    def _runs(self, after: datetime, *filters: Json) -> Iterator[Json]:
        return runs_of(self._api, self._name, after, *filters)

    def _activities(self, run_id: str) -> Iterator[Json]:
        return activities_of(self._api, self._name, run_id)

    def _final_activities(self, run_id: str) -> list[Json]:
        rows = list(self._activities(run_id))
        # After the lag, a gap is more likely to come from a definition that has changed since.
        if not is_whole(self._definition, rows) and (end := self._read(run_id).get("runEnd")):
            age = datetime.now(UTC) + self._clock_offset - datetime.fromisoformat(end)
            if age.total_seconds() < self.listing_lag:
                raise ReplyLost("The run has ended, but not all its activities are listed yet.")
        return rows

    def _not_found(self, error: NotFound) -> SlotwiseError:
        names: list[str] = []
        with suppress(SlotwiseError):
            names = [str(each["name"]) for each in islice(self._api.pipelines(), 1000)]
        close = get_close_matches(self._name, names) or names[:20]
        remedy = f"It has: {', '.join(close)}." if close else "Check the name, and the block."
        return SlotwiseError(
            f"There is no pipeline {self._name!r} in {self._api.name}. {error.message}",
            f"{remedy} Only published pipelines can run.",
        )


def runs_of(api: PipelinesApi, pipeline: str, after: datetime, *filters: Json) -> Iterator[Json]:
    named = {"operand": "PipelineName", "operator": "Equals", "values": [pipeline]}
    return query_pages(api.query_runs, after, filters=[named, *filters])


def activities_of(api: PipelinesApi, pipeline: str, run_id: str) -> Iterator[Json]:
    return query_pages(lambda body: api.query_activities(pipeline, run_id, body), datetime.now(UTC) - HISTORY)


def query_pages(query: Callable[[Json], Json], after: datetime, **fields: object) -> Iterator[Json]:
    # The bounds are on a run's last update, not its start, so the upper one lies well ahead.
    before = datetime.now(UTC) + timedelta(days=1)
    body = {"lastUpdatedAfter": after.isoformat(), "lastUpdatedBefore": before.isoformat(), **fields}
    while True:
        yield from (page := query(body)).get("value") or []
        if not page.get("continuationToken"):
            return
        body["continuationToken"] = page["continuationToken"]


def _request_id(attempt: Attempt) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, attempt.key))


def _status(run: Json) -> Status:
    label, milliseconds = run.get("status") or "Unknown", run.get("durationInMs")
    seconds = None if milliseconds is None else milliseconds / 1000
    return Status(ENDS.get(label, Phase.ACTIVE), label, run.get("message") or "", seconds)


def _typed(name: str, kind: str, value: object) -> object:
    """Text from the command line or a CSV file, as the type that the pipeline declares."""
    if kind == "securestring":
        raise SlotwiseError(
            f"{name} is a secure parameter, but Prefect stores parameters in plain text.",
            "Have the pipeline read it from Key Vault. If it came by --param, delete this flow run and change it.",
        )
    if kind not in TYPES or value is None:
        return value
    parsed = value
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            parsed = int(value) if kind == "int" else from_json(value.lower() if kind == "bool" else value)
    if type(parsed) not in TYPES[kind]:
        raise SlotwiseError(f"the pipeline declares {name} as {kind}, but its value is {value!r}.")
    return plain(parsed)


def _could_match(run: Json, parameters: Parameters, earliest: datetime) -> bool:
    """Whether the run was started through the API, no earlier than the attempt, with no parameter that differs."""
    if ((run.get("invokedBy") or {}).get("invokedByType") or "").endswith(("Trigger", "PipelineActivity")):
        return False
    if run.get("runStart") and datetime.fromisoformat(run["runStart"]) < earliest:
        return False
    shown = _parameters_of(run)
    return all(_is_same_value(str(shown[name]), value) for name, value in parameters.items() if name in shown)


def _parameters_of(run: Json) -> Json:
    return run.get("parameters") or {}


def _is_same_value(text: str, value: object) -> bool:
    """A run gives its parameters back as text: a list as JSON, a flag in either letter case."""
    if isinstance(value, str):
        return text == value
    with suppress(ValueError):
        return bool(json.loads(text.lower() if isinstance(value, bool) else text) == value)
    return value is None or text == str(value)
