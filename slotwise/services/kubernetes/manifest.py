"""The Job that runs a program."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from slotwise.services.containers.overlay import CONTAINER, laid_over
from slotwise.services.containers.program import OUTPUT

LABELS = {"app.kubernetes.io/managed-by": "slotwise"}
OUTPUT_FILE = "/dev/termination-log"
MOST_OUTPUT_BYTES = 4096
# A finished Job is the proof that it ran, so it stays for as long as a retry is likely.
KEPT_SECONDS = 7 * 24 * 3600


@dataclass(frozen=True)
class Pod:
    """Where and in what a program runs."""

    image: str
    namespace: str = "default"
    resources: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    pull_policy: str | None = None
    pull_secret: str | None = None
    service_account: str | None = None
    # Parts of a pod template, with the keys `metadata` and `spec`, to lay over all of the above.
    overlay: Mapping[str, Any] = field(default_factory=dict)


def manifest(name: str, pod: Pod, run: Mapping[str, Any], secrets: Mapping[str, str]) -> dict[str, Any]:
    variables: list[dict[str, Any]] = [{"name": n, "value": _literal(text)} for n, text in run["env"].items()]
    for variable, reference in secrets.items():
        secret, key = reference.split("/")
        variables.append({"name": variable, "valueFrom": {"secretKeyRef": {"name": secret, "key": key}}})
    variables.append({"name": OUTPUT, "value": OUTPUT_FILE})
    container = {
        "name": CONTAINER,
        "image": pod.image,
        "imagePullPolicy": pod.pull_policy,
        "command": [_literal(text) for text in run["command"]],
        "args": [_literal(text) for text in run["args"]],
        "env": variables,
        "resources": pod.resources,
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    spec = {
        "restartPolicy": "Never",
        "containers": [{key: value for key, value in container.items() if value}],
        "serviceAccountName": pod.service_account,
        "imagePullSecrets": [{"name": pod.pull_secret}] if pod.pull_secret else None,
    }
    metadata = {"labels": LABELS, "annotations": pod.annotations}
    template = {"metadata": metadata, "spec": {key: value for key, value in spec.items() if value}}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, **metadata},
        "spec": {
            # The loop does the retrying, with a Job for each attempt.
            "backoffLimit": 0,
            "ttlSecondsAfterFinished": KEPT_SECONDS,
            "template": laid_over(template, pod.overlay),
        },
    }


def secret_manifest(name: str, values: Mapping[str, str]) -> dict[str, Any]:
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name, "labels": LABELS},
        "stringData": values,
    }


def _literal(text: str) -> str:
    """Kubernetes expands $(NAME), and reads $$ as $."""
    return text.replace("$", "$$")
