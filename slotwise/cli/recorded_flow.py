"""Loading the flow of an earlier run again, from where that run or its deployment says that it is."""

from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager, nullcontext
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from prefect import Flow
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import FlowRun
from prefect.exceptions import MissingFlowError, ObjectNotFound, ScriptError
from prefect.flows import load_flow_from_entrypoint

from slotwise.common.errors import SlotwiseError
from slotwise.engine.overview import Overview
from slotwise.pipelines.build.run import flow_of
from slotwise.pipelines.bundle import pull_step
from slotwise.pipelines.language.sources import load
from slotwise.pipelines.runtime.pinning import deployed_flow

_SAME_COMMAND = "Run its own command again, with --resume."


@contextmanager
def local_flow(client: SyncPrefectClient, overview: Overview) -> Iterator[Flow[..., Any]]:
    """Load the run's flow, and work in the folder in which the run began, from which its paths lead."""
    run, origin = overview.flow_run, overview.claim or _origin_of_version_1(client, overview)
    with ExitStack() as stack:
        try:
            stack.enter_context(chdir(origin["folder"]))
        except OSError:
            raise SlotwiseError(
                f"The run {run.name!r} began in {origin['folder']} on {origin.get('host')}, which is not here.",
                _SAME_COMMAND,
            ) from None
        if path := origin.get("pipeline"):
            platform = Path(origin["platform"]) if origin["platform"] else None
            yield stack.enter_context(flow_of(load([Path(path)], platform)[0], platform))
        elif entrypoint := origin.get("flow"):
            yield _loaded(entrypoint)
        else:
            raise SlotwiseError(f"The run {run.name!r} has not recorded where its flow is.", _SAME_COMMAND)


@contextmanager
def deployed_pipeline(client: SyncPrefectClient, run: FlowRun) -> Iterator[Flow[..., Any] | None]:
    """The flow that a worker would now load for the run, or None if that is not made from YAML."""
    try:
        deployment = client.read_deployment(run.deployment_id) if run.deployment_id else None
    except ObjectNotFound:
        deployment = None
    with deployed_flow(deployment) if deployment and pull_step(deployment) else nullcontext() as flow:
        yield flow


def _loaded(entrypoint: str) -> Flow[..., Any]:
    try:
        return load_flow_from_entrypoint(entrypoint, use_placeholder_flow=False)
    except (ScriptError, MissingFlowError, OSError, ImportError) as error:
        cause = getattr(error, "user_exc", error)
        raise SlotwiseError(f"{entrypoint} cannot be loaded: {cause}", _SAME_COMMAND) from None


def _origin_of_version_1(client: SyncPrefectClient, overview: Overview) -> dict[str, Any]:
    """That version recorded no origin, but a built-in flow's name leads to its module."""
    name = client.read_flow(overview.flow_run.flow_id).name.replace("-", "_")
    is_built_in = name.isidentifier() and find_spec(f"slotwise.flows.{name}")
    return {"folder": ".", "flow": f"slotwise.flows.{name}:{name}" if is_built_in else None}
