"""Keeping a deployed run on the plan and the files that it began with, whatever has been deployed since."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from prefect import Flow
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.responses import DeploymentResponse
from prefect.exceptions import MissingFlowError, ScriptError
from prefect.flows import load_flow_from_entrypoint

from slotwise.common.errors import SlotwiseError
from slotwise.common.logs import logger
from slotwise.engine.managed import ManagedRun
from slotwise.pipelines.bundle import pull_step, unpack
from slotwise.server.requests import patiently
from slotwise.state.ledger import outputs


def pinned_entrypoint(client: SyncPrefectClient, run: ManagedRun, folder: Path) -> str | None:
    """The flow that the run is to go by, where that is not the one which the worker has unpacked into `folder`.

    Only `slotwise resume` moves a run on to the newest deployment. Recovery and the UI's Retry do not.
    """
    owner, root = run.owner, run.owner.root
    if (pinned := owner.contents.bundle) and not owner.contents.is_resumed_by_a_command:
        if folder.is_relative_to(Path(pinned["folder"]).absolute()):
            return None
        logger().info(
            "The run goes on as it began. For what has been deployed since: slotwise resume %s", root.id
        )
        unpack(pinned["folder"], outputs.load(root.id, pinned["archive"], run.stop), "", "")
        return str(pinned["entrypoint"])
    if deployment_id := root.deployment_id:
        deployment = patiently(lambda: client.read_deployment(deployment_id), run.stop)
        if (step := pull_step(deployment)) and folder.is_relative_to(Path(step["folder"]).absolute()):
            archive = outputs.store(root.id, outputs.encoded(step["archive"]), run.stop)
            bundle = {"folder": step["folder"], "archive": archive, "entrypoint": deployment.entrypoint}
            owner.writer.append([{"type": "bundle", "value": bundle}], run.stop)
    return None


@contextmanager
def deployed_flow(deployment: DeploymentResponse) -> Iterator[Flow[..., Any]]:
    """The flow that a worker would load for a deployment that was made from YAML."""
    step = pull_step(deployment)
    assert step
    with tempfile.TemporaryDirectory(prefix="slotwise-") as folder:
        unpack(str(Path(folder, step["folder"])), step["archive"], "", "")
        try:
            flow: Flow[..., Any] = load_flow_from_entrypoint(
                f"{folder}/{deployment.entrypoint}", use_placeholder_flow=False
            )
        except (ScriptError, MissingFlowError) as error:
            cause = getattr(error, "user_exc", error)
            raise SlotwiseError(
                f"The flow of the deployment {deployment.name} cannot be loaded here: {cause}"
            ) from None
        yield flow
