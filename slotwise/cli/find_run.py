"""From the id or the name that a user typed to a flow run."""

import re
from itertools import islice
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import FlowRun
from prefect.client.schemas.filters import FlowRunFilter

from slotwise.common.digest import digest
from slotwise.common.errors import SlotwiseError
from slotwise.engine.options import SHARED
from slotwise.engine.results import label_of
from slotwise.engine.similar_runs import newest_first
from slotwise.pipelines.schedule.dated_runs import SKIPPED
from slotwise.pipelines.schedule.environment import Environment
from slotwise.server.lineage import lineage
from slotwise.server.run_times import is_dated, time_of

# The first digits of an id are looked for among this many of the newest runs.
MOST_RUNS_SEARCHED = 2000
MOST_RUNS_NAMED = 10


def find_root(
    client: SyncPrefectClient, text: str, environment: str | None, must_be_sure: bool = False
) -> FlowRun:
    """The topmost run above the named one. Of several runs of the same work with that name, it is the newest.

    With `must_be_sure`, a name that several unfinished runs have is refused, and one unfinished run comes first.
    """
    found = _by_id(client, text) or list(islice(newest_first(client, {"name": {"any_": [text]}}), 200))
    found = found or _matching(client, {"name": {"any_": [text]}}) or _by_start_of_id(client, text)
    found = [run for run in found if not environment or Environment.of(run).is_called(environment)]
    found = [run for run in found if run.state_name != SKIPPED] or found
    if not found:
        where = f" in the environment {environment}" if environment else ""
        raise SlotwiseError(f"There is no flow run {text!r}{where}.", "`slotwise runs` lists them.")
    if len(newest := {_work(run): run for run in reversed(found)}) > 1:
        lines = [f"  {run.id}  {_describe(run)}" for run in list(newest.values())[::-1][:MOST_RUNS_NAMED]]
        raise SlotwiseError(
            "\n".join([f"Runs of different work are named {text!r}:", *lines]),
            "Give one of their ids, or --environment.",
        )
    unfinished = [run for run in found if not (run.state and run.state.is_final())] if must_be_sure else []
    if unfinished[1:]:
        ids = ", ".join(str(run.id) for run in unfinished[:MOST_RUNS_NAMED])
        raise SlotwiseError(f"Several unfinished runs are named {text!r}.", f"Give one of their ids: {ids}.")
    return lineage((unfinished or found)[0].id)[-1]


def _work(run: FlowRun) -> str:
    return digest(run.flow_id, Environment.of(run).name, _parameters(run), is_dated(run) and time_of(run))


def _parameters(run: FlowRun) -> dict[str, object]:
    """Those that say what work it is, and not how that is run."""
    how = {"notify", "for_date"}
    # A pipeline's own parameter may have the name of one of the commands' options, such as `limit`.
    if not Environment.of(run).name:
        how |= {*SHARED, "format"} - {"param", "items"}
    return {
        name: value for name, value in run.parameters.items() if name not in how and value not in (None, {})
    }


def _describe(run: FlowRun) -> str:
    given = label_of(parameters) if (parameters := _parameters(run)) else ""
    return "  ".join(filter(None, [run.state_name, Environment.of(run).name, given]))


def _by_id(client: SyncPrefectClient, text: str) -> list[FlowRun]:
    try:
        flow_run_id = UUID(text)
    except ValueError:
        return []
    return _matching(client, {"id": {"any_": [flow_run_id]}})


def _by_start_of_id(client: SyncPrefectClient, text: str) -> list[FlowRun]:
    if not re.fullmatch(r"[0-9a-f]{8}[0-9a-f-]{0,27}", text):
        return []
    return [
        run for run in islice(newest_first(client, {}), MOST_RUNS_SEARCHED) if str(run.id).startswith(text)
    ]


def _matching(client: SyncPrefectClient, match: dict[str, object]) -> list[FlowRun]:
    return client.read_flow_runs(flow_run_filter=FlowRunFilter.model_validate(match))
