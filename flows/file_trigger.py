"""Look once for the files that start a deployed pipeline. `slotwise pipeline deploy` puts this on a schedule."""

from uuid import UUID

from prefect import flow
from prefect.client.orchestration import get_client
from prefect.exceptions import ObjectNotFound

from slotwise.compat.log_messages import hide_tracebacks_of_user_errors
from slotwise.pipelines.build.companions import LOOK
from slotwise.server.lineage import current_flow_run
from slotwise.triggers.files import FileTrigger, delete_earlier_looks


@flow(name=LOOK, flow_run_name="look for files", persist_result=False)
def file_trigger(deployment: UUID, file: str, tell: str | None = None) -> None:
    """Start the deployment for the new or changed files that match."""
    hide_tracebacks_of_user_errors()
    run = current_flow_run()
    assert run.deployment_id
    with get_client(sync_client=True) as client:
        try:
            found = client.read_deployment(deployment)
        except ObjectNotFound:
            client.delete_deployment(run.deployment_id)
            return
        try:
            # While the pipeline is paused, its files wait.
            if not found.paused:
                FileTrigger(client, found, file).look(tell, run)
        finally:
            delete_earlier_looks(client, run.deployment_id)
