"""How long each item took last time: one keyed table artifact for each target."""

import json
from collections.abc import Mapping

import httpx
from prefect.client.orchestration import get_client
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.client.schemas.filters import ArtifactFilter, ArtifactFilterKey
from prefect.client.schemas.objects import Artifact

from slotwise.common.digest import digest
from slotwise.common.logs import logger
from slotwise.common.text import markdown

MOST_REMEMBERED = 20_000


def recall(target: str) -> dict[str, float]:
    """Seconds by item digest, oldest first."""
    return _durations(_stored(target))


def remember(target: str, durations: Mapping[str, float]) -> None:
    """Lay `durations` over the stored ones. History only orders work, so losing it fails nothing."""
    if not durations:
        return
    try:
        stored = _stored(target)
        older = {item: seconds for item, seconds in _durations(stored).items() if item not in durations}
        rows = [
            {"item": item, "seconds": round(seconds, 3)} for item, seconds in {**older, **durations}.items()
        ]
        data = json.dumps(rows[-MOST_REMEMBERED:], separators=(",", ":"))
        with get_client(sync_client=True) as client:
            if stored:
                client.update_artifact(stored.id, ArtifactUpdate(data=data))
            else:
                # It belongs to no flow run, so that deleting old runs does not delete it.
                about = f"How long each item of {markdown(target)} last took."
                client.create_artifact(
                    ArtifactCreate(key=_key(target), type="table", data=data, description=about)
                )
    except httpx.HTTPError as error:
        logger().warning("The durations were not saved: %s", error)


def _key(target: str) -> str:
    return f"slotwise-durations-{digest(target)}"


def _stored(target: str) -> Artifact | None:
    with get_client(sync_client=True) as client:
        found = client.read_artifacts(
            artifact_filter=ArtifactFilter(key=ArtifactFilterKey(any_=[_key(target)]))
        )
    return min(found, key=lambda artifact: str(artifact.id), default=None)


def _durations(artifact: Artifact | None) -> dict[str, float]:
    return {row["item"]: row["seconds"] for row in json.loads(str(artifact.data))} if artifact else {}
