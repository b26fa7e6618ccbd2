"""Running a pipeline now: its generated module, in this process."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from prefect import Flow
from prefect.client.orchestration import get_client
from prefect.client.schemas import FlowRun
from prefect.client.schemas.filters import FlowFilter, FlowRunFilter
from prefect.client.schemas.sorting import FlowRunSort
from prefect.flow_engine import run_flow
from prefect.states import Scheduled
from prefect.utilities.callables import get_call_parameters

from slotwise.common.logs import logger
from slotwise.pipelines.build.modules import load_flow
from slotwise.pipelines.build.generate import generate
from slotwise.pipelines.language.sources import PipelineFile
from slotwise.runs.results import Run


def run(source: PipelineFile, given: Mapping[str, str], resume: bool) -> list[Run]:
    with tempfile.TemporaryDirectory(prefix="slotwise-") as name:
        folder = Path(name).resolve()
        flow = load_flow(source, generate(source, folder), folder / source.module)
        parameters = get_call_parameters(flow.fn, (), dict(given))
        earlier = _reopen(flow, parameters) if resume else None
        return run_flow(flow, flow_run=earlier, parameters=parameters)  # type: ignore[return-value]


def _reopen(flow: Flow[..., Any], parameters: Mapping[str, Any]) -> FlowRun | None:
    """The newest run with these parameters, made ready for a retry.

    Tasks are not resumed one by one: a task that this run skipped would find its success of the day before.
    """
    by_hand = {"deployment_id": {"is_null_": True}, "parent_task_run_id": {"is_null_": True}}
    with get_client(sync_client=True) as client:
        runs = client.read_flow_runs(
            flow_filter=FlowFilter.model_validate({"name": {"any_": [flow.name]}}),
            flow_run_filter=FlowRunFilter.model_validate(by_hand),
            sort=FlowRunSort.START_TIME_DESC,
        )
        earlier = next((run for run in runs if run.parameters == parameters), None)
        if earlier is None:
            logger().warning("No earlier run of %s had these parameters: starting anew.", flow.name)
            return None
        logger().info("Resuming flow run %s.", earlier.name)
        client.set_flow_run_state(earlier.id, Scheduled(name="AwaitingRetry"), force=True)
        return client.read_flow_run(earlier.id)
