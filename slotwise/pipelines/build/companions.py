"""What a deployment has beside it on the server: the alert for a run that does not begin, and the looks for files."""

from contextlib import suppress
from datetime import timedelta
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import StateType
from prefect.client.schemas.actions import DeploymentCreate, DeploymentScheduleCreate
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import IntervalSchedule
from prefect.events.actions import ChangeFlowRunState, SendNotification
from prefect.events.schemas.automations import AutomationCore, EventTrigger, Posture
from prefect.exceptions import ObjectNotFound

from slotwise.common.errors import SlotwiseError
from slotwise.pipelines.build.plan import told_of_failures, told_of_the_deadline
from slotwise.pipelines.language.sources import PipelineFile
from slotwise.server import automations

# The name of the flow that looks for files, and the tag of its runs.
LOOK = "slotwise-file-trigger"
SECONDS_BETWEEN_LOOKS = 30
# A run may be this late before it is told of, or a tenth of a `deadline` that is a shorter length of time.
SECONDS_OF_GRACE = 300
_EACH_RUN: dict[str, str | list[str]] = {"prefect.resource.id": "prefect.flow-run.*"}


def block_for_the_deadline(client: SyncPrefectClient, source: PipelineFile) -> UUID | None:
    if not (name := told_of_the_deadline(source)):
        return None
    type_slug, _, block = name.partition("/")
    try:
        return client.read_block_document_by_name(block, type_slug, include_secrets=False).id
    except ObjectNotFound:
        raise SlotwiseError(
            f"{source.path}: there is no block {name} to tell of its deadline, so nothing was deployed.",
            "Save it first. The server itself uses it when no worker is alive.",
        ) from None


def save_companions(
    client: SyncPrefectClient, deployment: DeploymentResponse, source: PipelineFile, block: UUID | None
) -> None:
    if block:
        automations.save(client, _not_begun(deployment, source, block))
    else:
        automations.remove(client, _alerts_name(deployment))
    if source.pipeline.trigger and source.pipeline.trigger.file:
        automations.save(client, _dropping_late_looks())
        _save_looks(client, deployment, source)
    else:
        _remove_looks(client, deployment)


def remove_companions(client: SyncPrefectClient, deployment: DeploymentResponse) -> None:
    automations.remove(client, _alerts_name(deployment))
    _remove_looks(client, deployment)


def _alerts_name(deployment: DeploymentResponse) -> str:
    return f"slotwise: tell of a run that has not begun ({deployment.name} {str(deployment.id)[:8]})"


def _not_begun(deployment: DeploymentResponse, source: PipelineFile, block: UUID) -> AutomationCore:
    name, deadline = source.pipeline.name, source.pipeline.deadline
    grace = SECONDS_OF_GRACE if isinstance(deadline, str) else min(SECONDS_OF_GRACE, (deadline or 0) / 10)
    has_moved = ("Running", "Cancelling", "Cancelled", "Skipped", "Completed", "Failed", "deleted")
    return AutomationCore(
        name=_alerts_name(deployment),
        description=f"Part of the deadline of {name}. `slotwise pipeline deploy` keeps it up to date.",
        trigger=EventTrigger(
            posture=Posture.Proactive,
            match=_EACH_RUN,
            match_related={"prefect.resource.id": f"prefect.deployment.{deployment.id}"},
            for_each={"prefect.resource.id"},
            after={"prefect.flow-run.Late"},
            expect={f"prefect.flow-run.{state}" for state in has_moved},
            within=timedelta(seconds=max(automations.LEAST_SECONDS, grace)),
        ),
        actions=[
            SendNotification(
                block_document_id=block,
                subject=f"{name} Has not begun",
                body="The run that was due at {{ flow_run.expected_start_time.strftime('%Y-%m-%d %H:%M') }} UTC has "
                "not begun. `slotwise doctor` says whether a worker is online.\n\n{{ flow_run | ui_url }}",
            )
        ],
    )


def _dropping_late_looks() -> AutomationCore:
    """Otherwise a worker that has been away for a day would come back to thousands of them."""
    return AutomationCore(
        name="slotwise: cancel late looks for files",
        description="Part of slotwise's file triggers. The next look finds the same files.",
        trigger=EventTrigger(
            match=_EACH_RUN,
            match_related={"prefect.resource.id": f"prefect.tag.{LOOK}"},
            for_each={"prefect.resource.id"},
            expect={"prefect.flow-run.Late"},
        ),
        actions=[
            ChangeFlowRunState(
                state=StateType.CANCELLED, name="Cancelled", message="A later look will do.", force=False
            )
        ],
    )


def _looks_name(deployment: DeploymentResponse) -> str:
    return f"{deployment.name}-{str(deployment.id)[:8]}"


def _looks(client: SyncPrefectClient, deployment: DeploymentResponse) -> DeploymentResponse | None:
    with suppress(ObjectNotFound):
        return client.read_deployment_by_name(f"{LOOK}/{_looks_name(deployment)}")
    return None


def _save_looks(client: SyncPrefectClient, deployment: DeploymentResponse, source: PipelineFile) -> None:
    trigger, found = source.pipeline.trigger, _looks(client, deployment)
    assert trigger
    every = timedelta(seconds=trigger.every or SECONDS_BETWEEN_LOOKS)
    fields = {
        "parameters": {
            "deployment": str(deployment.id),
            "file": trigger.file,
            "tell": told_of_failures(source),
        },
        **{key: getattr(deployment, key) for key in ("work_pool_name", "work_queue_name", "job_variables")},
    }
    intervals = [getattr(each.schedule, "interval", None) for each in found.schedules] if found else []
    if intervals == [every] and all(getattr(found, key) == value for key, value in fields.items()):
        return
    body = DeploymentCreate(
        flow_id=client.create_flow_from_name(LOOK),
        name=_looks_name(deployment),
        description=f"Looks for the files that start {source.pipeline.name}.",
        entrypoint="slotwise.flows.file_trigger.file_trigger",
        pull_steps=[],
        tags=[LOOK],
        schedules=[DeploymentScheduleCreate(schedule=IntervalSchedule(interval=every), active=True)],
        **fields,
    )
    client.request("POST", "/deployments/", json=body.model_dump(mode="json", exclude_unset=True))


def _remove_looks(client: SyncPrefectClient, deployment: DeploymentResponse) -> None:
    if found := _looks(client, deployment):
        client.delete_deployment(found.id)
