"""Reading a pod's status: why it has not started, and why it failed."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from slotwise.services.containers.overlay import CONTAINER

Json = Mapping[str, Any]

PULLS = ("ErrImagePull", "ImagePullBackOff")
HOPELESS = ("InvalidImageName", "ErrImageNeverPull", "CreateContainerConfigError", *PULLS)
_PASSING = re.compile(r"QPS|too ?many ?requests|time(d )?out|connection reset|\b50[0234] [A-Z]", re.I)


@dataclass(frozen=True)
class Obstacle:
    reason: str
    message: str = ""

    @property
    def is_permanent(self) -> bool:
        """Whether waiting is no use. A busy registry passes, and a cluster may grow."""
        return self.reason in HOPELESS and not _PASSING.search(self.message)

    def __str__(self) -> str:
        return f"{self.reason}: {self.message}" if self.message else self.reason


def state(pod: Json) -> Json:
    """The state of our own container, among any that a mesh has added."""
    statuses = pod["status"].get("containerStatuses") or []
    return next((status["state"] for status in statuses if status["name"] == CONTAINER), {})


def obstacle(pod: Json) -> Obstacle:
    for status in _containers(pod):
        waiting = status["state"].get("waiting") or {}
        if waiting.get("reason") not in (None, "PodInitializing"):
            return Obstacle(
                waiting["reason"], f"{status['image']}: {waiting.get('message', '')}".rstrip(": ")
            )
    for condition in pod["status"].get("conditions") or []:
        if condition["type"] == "PodScheduled" and condition["status"] == "False":
            return Obstacle(condition.get("reason", "Unschedulable"), condition.get("message", ""))
    return Obstacle("Pending")


def failure(pod: Json) -> str:
    if reason := pod["status"].get("reason"):
        return f"The pod ended as {reason}: {pod['status'].get('message', '')}"
    for status in _containers(pod):
        end = status["state"].get("terminated") or {}
        who = "The container" if status["name"] == CONTAINER else f"The container {status['name']}"
        if end.get("reason") == "OOMKilled":
            limits = pod["spec"]["containers"][0].get("resources", {}).get("limits", {})
            return f"{who} was OOMKilled: it needs more memory than {limits.get('memory', 'the node had')}."
        if end.get("exitCode"):
            detail = "" if end.get("reason") in (None, "Error") else f" ({end['reason']})"
            return f"{who} exited with code {end['exitCode']}{detail}."
    return ""


def last_words(pod: Json) -> str:
    return str(state(pod).get("terminated", {}).get("message", ""))


def seconds(pod: Json) -> float | None:
    """How long the container ran, where that is long enough for Kubernetes' whole seconds to say."""
    end = state(pod).get("terminated") or {}
    if not (end.get("startedAt") and end.get("finishedAt")):
        return None
    taken = (
        datetime.fromisoformat(end["finishedAt"]) - datetime.fromisoformat(end["startedAt"])
    ).total_seconds()
    return taken if 10 <= taken < 1e9 else None


def _containers(pod: Json) -> list[Json]:
    status = pod["status"]
    return [*(status.get("initContainerStatuses") or []), *(status.get("containerStatuses") or [])]
