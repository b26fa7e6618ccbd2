"""The adapter for one Azure Data Factory pipeline."""

import json
import os
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from difflib import get_close_matches
from email.utils import parsedate_to_datetime
from itertools import islice
from typing import Any
from urllib.parse import quote

from slotwise.blocks import DataFactory, load_block
from slotwise.common.errors import SlotwiseError
from slotwise.common.http import Rejected
from slotwise.common.logs import logger
from slotwise.common.values import plain
from slotwise.compat.azure_errors import mentions_activity, mentions_full_queue
from slotwise.runs.caller import Outputs, caller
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
from slotwise.services.adf.client import FactoryClient
from slotwise.services.adf.outputs import output_of

MARKER = "slotwise_key"
ACTIVE = ["Queued", "InProgress", "Canceling"]
ENDS = {"Succeeded": Phase.SUCCEEDED, "Failed": Phase.FAILED, "Cancelled": Phase.CANCELLED}
TYPES: dict[str, list[type]] = {
    "int": [int],
    "float": [int, float],
    "bool": [bool],
    "array": [list],
    "object": [dict],
}
STUDIOS = {"usgovcloudapi.net": "adf.azure.us", "chinacloudapi.cn": "adf.azure.cn"}
HISTORY = timedelta(days=45)
# How far the factory's clock is assumed to be from ours, until a reply tells.
SKEW = timedelta(minutes=15)

# The SDK's models are also mappings under the API's own names. Reading them so avoids their slow parsing.
Json = Mapping[str, Any]


class AdfAdapter(Adapter):
    kind = "adf"

    def __init__(self, factory: str, pipeline: str) -> None:
        block = load_block(DataFactory, factory)
        self._block, self._name = block, pipeline
        self._factory, self._place = FactoryClient(block), (block.resource_group, block.factory_name)
        self._types: dict[str, str] = {}
        self._has_marker: bool | None = None
        self._definition: Json = {}
        # The factory's clock minus ours.
        self._clock_offset = -SKEW
        self.address = {"factory": factory, "pipeline": pipeline}
        self.listing_lag = float(os.environ.get("SLOTWISE_LISTING_LAG", 120))

    def check(self, concurrency: int) -> None:
        try:
            with self._factory.client() as client:
                found: Any = client.pipelines.get(
                    *self._place, self._name, raw_response_hook=self._read_clock
                )
        except NotFound as error:
            raise self._not_found(error) from None
        # Pipeline names ignore case, but the filter on runs may not.
        self._name = found.get("name") or self._name
        self.target = f"pipeline {self._name} of {self._block.factory_name}"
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
        # An empty value cannot be a number or a list, so the pipeline's default is used for it.
        given = {
            name: plain(value)
            for name, value in parameters.items()
            if value != "" or self._types[name] not in TYPES
        }
        return {name: _typed(name, self._types[name], value) for name, value in given.items()}

    def start(self, attempt: Attempt) -> str:
        body = {**attempt.parameters, **({MARKER: attempt.key} if self._has_marker else {})}
        with self._factory.client() as client:
            # An empty map would go out as text/plain.
            reply = client.pipelines.create_run(
                *self._place, self._name, parameters=body or None, request_id=_request_id(attempt)
            )
        if not reply.run_id:
            raise ReplyLost("Data Factory's reply held no run id.")
        return reply.run_id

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
            with self._factory.client() as client:
                client.pipeline_runs.cancel(*self._place, run_id, is_recursive=True)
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

    def link(self, run_id: str) -> str:
        block = self._block
        factory = (
            f"/subscriptions/{block.subscription_id}/resourceGroups/{block.resource_group}"
            f"/providers/Microsoft.DataFactory/factories/{block.factory_name}"
        )
        studio = next(
            (host for end, host in STUDIOS.items() if end in str(block.management_url)), "adf.azure.com"
        )
        return f"https://{studio}/en/monitoring/pipelineruns/{quote(run_id)}?factory={quote(factory)}"

    def explain(self, run_id: str, status: Status) -> str:
        lines = []
        for activity in self._activities(run_id):
            if activity.get("status") == "Failed":
                error = activity.get("error") or {}
                code, message = error.get("errorCode") or "none", error.get("message") or status.message
                lines.append(f"Activity {activity.get('activityName')} failed with code {code}: {message}")
        return "\n  ".join(islice(dict.fromkeys(lines), 10))

    def output(self, run_id: str) -> Output | None:
        try:
            return output_of(self._definition, self._activities(run_id), lambda: self._read(run_id))
        except SlotwiseError as error:
            if caller().outputs == Outputs.REQUIRED or isinstance(error, Busy | ReplyLost):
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
        with self._factory.client() as client:
            return client.pipeline_runs.get(*self._place, run_id)

    def _runs(self, after: datetime, *filters: Json) -> Iterator[Json]:
        named = {"operand": "PipelineName", "operator": "Equals", "values": [self._name]}
        return self._pages(
            lambda client, body: client.pipeline_runs.query_by_factory(*self._place, body),
            after,
            filters=[named, *filters],
        )

    def _activities(self, run_id: str) -> Iterator[Json]:
        return self._pages(
            lambda client, body: client.activity_runs.query_by_pipeline_run(*self._place, run_id, body),
            datetime.now(UTC) - HISTORY,
        )

    def _pages(self, query: Callable[[Any, Json], Json], after: datetime, **fields: object) -> Iterator[Json]:
        # The bounds are on a run's last update, not its start, so the upper one lies well ahead.
        before = datetime.now(UTC) + timedelta(days=1)
        body = {"lastUpdatedAfter": after.isoformat(), "lastUpdatedBefore": before.isoformat(), **fields}
        while True:
            with self._factory.client() as client:
                page = query(client, body)
            yield from page.get("value") or []
            if not page.get("continuationToken"):
                return
            body["continuationToken"] = page["continuationToken"]

    def _read_clock(self, reply: Any) -> None:
        if date := reply.http_response.headers.get("Date"):
            self._clock_offset = parsedate_to_datetime(date) - datetime.now(UTC)

    def _not_found(self, error: NotFound) -> SlotwiseError:
        names: list[str] = []
        with suppress(SlotwiseError), self._factory.client() as client:
            names = [str(each.name) for each in islice(client.pipelines.list_by_factory(*self._place), 1000)]
        close = get_close_matches(self._name, names) or names[:20]
        remedy = (
            f"The factory has: {', '.join(close)}." if close else "Check the name, and the block's factory."
        )
        return SlotwiseError(
            f"There is no pipeline {self._name!r} in {self._block.factory_name}. {error.message}",
            f"{remedy} Only published pipelines can run.",
        )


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
            parsed = int(value) if kind == "int" else json.loads(value.lower() if kind == "bool" else value)
    if type(parsed) not in TYPES[kind]:
        raise SlotwiseError(f"the pipeline declares {name} as {kind}, but its value is {value!r}.")
    return parsed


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
