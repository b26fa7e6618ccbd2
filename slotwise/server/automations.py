"""Keeping slotwise's automations on the server, each under a name of its own."""

from prefect.client.orchestration import SyncPrefectClient
from prefect.events.schemas.automations import AutomationCore

# Prefect allows no shorter wait for an event.
LEAST_SECONDS = 10


def save(client: SyncPrefectClient, automation: AutomationCore) -> None:
    if existing := client.read_automations_by_name(automation.name):
        # Updating it keeps what it knows of the runs that are under way. The client's own method leaves out the
        # fields that have their defaults, and the server needs some of them.
        body = automation.model_dump(mode="json", exclude={"owner_resource"})
        client.request("PUT", "/automations/{id}", path_params={"id": existing[0].id}, json=body)
    else:
        client.create_automation(automation)
    # Two processes may have made it at the same moment.
    for second in sorted(each.id for each in client.read_automations_by_name(automation.name))[1:]:
        client.delete_automation(second)


def remove(client: SyncPrefectClient, name: str) -> None:
    for automation in client.read_automations_by_name(name):
        client.delete_automation(automation.id)
