"""From the id or the name that a user typed to a flow run."""

import re
from itertools import islice
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import FlowRun
from prefect.client.schemas.filters import FlowRunFilter

from slotwise.common.errors import SlotwiseError
from slotwise.engine.similar_runs import newest_first
from slotwise.server.lineage import lineage

# The first digits of an id are looked for among this many of the newest runs.
MOST_RUNS_SEARCHED = 2000


def find_root(client: SyncPrefectClient, text: str, must_be_sure: bool = False) -> FlowRun:
    """The topmost run above the named one. Of several with that name, it is the newest.

    With `must_be_sure`, a name that several unfinished runs have is refused, and one unfinished run comes first.
    """
    found = _by_id(client, text) or list(islice(newest_first(client, {"name": {"any_": [text]}}), 200))
    found = found or _matching(client, {"name": {"any_": [text]}}) or _by_start_of_id(client, text)
    if not found:
        raise SlotwiseError(f"There is no flow run {text!r}.", "`slotwise runs` lists them.")
    unfinished = [run for run in found if not (run.state and run.state.is_final())] if must_be_sure else []
    if unfinished[1:]:
        ids = ", ".join(str(run.id) for run in unfinished[:10])
        raise SlotwiseError(f"Several unfinished runs are named {text!r}.", f"Give one of their ids: {ids}.")
    return lineage((unfinished or found)[0].id)[-1]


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
