"""Keeping a deployed run on the plan and the files that it began with, whatever has been deployed since."""

from pathlib import Path

from prefect.client.orchestration import SyncPrefectClient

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
