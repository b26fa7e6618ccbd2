"""Running a pipeline now: its generated module, in this process."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from prefect import Flow
from prefect.client.orchestration import get_client
from prefect.client.schemas import FlowRun
from prefect.utilities.callables import get_call_parameters

from slotwise.common.logs import logger
from slotwise.pipelines.build.generate import generate
from slotwise.pipelines.build.modules import load_flow
from slotwise.pipelines.language.sources import PipelineFile
from slotwise.runs.again import run_again
from slotwise.runs.managed import started_from
from slotwise.runs.results import Run
from slotwise.runs.similar_runs import newest_first


def run(source: PipelineFile, platform: Path | None, given: Mapping[str, str], resume: bool) -> list[Run]:
    with flow_of(source, platform) as flow:
        earlier = _newest_run(flow, given) if resume else None
        runs: list[Run] = run_again(flow, earlier, dict(given)) if earlier else flow(**given)
        return runs


@contextmanager
def flow_of(source: PipelineFile, platform: Path | None) -> Iterator[Flow[..., Any]]:
    origin = {"pipeline": str(source.path), "platform": platform and str(platform)}
    with tempfile.TemporaryDirectory(prefix="slotwise-") as name, started_from(origin):
        folder = Path(name).resolve()
        yield load_flow(source, generate(source, folder), folder / source.module)


def _newest_run(flow: Flow[..., Any], given: Mapping[str, str]) -> FlowRun | None:
    """The newest run with these parameters, whether it was started by hand or by a worker.

    Tasks are not resumed one by one, because a task that the run skipped would find its success of the day before.
    """

    def with_defaults(parameters: Mapping[str, Any]) -> dict[str, Any]:
        known = {name: value for name, value in parameters.items() if name in wanted}
        return {**defaults, **known, "notify": None}

    wanted = {**get_call_parameters(flow.fn, (), dict(given)), "notify": None}
    defaults = {name: each.get("default") for name, each in flow.parameters.properties.items()}
    with get_client(sync_client=True) as client:
        runs = newest_first(client, {"parent_task_run_id": {"is_null_": True}}, {"name": {"any_": [flow.name]}})
        earlier = next((run for run in runs if with_defaults(run.parameters) == wanted), None)
    if earlier:
        logger().info("Continuing the run %r (%s).", earlier.name, earlier.id)
    else:
        logger().warning("There is no run of %s with these parameters to continue: starting anew.", flow.name)
    return earlier
