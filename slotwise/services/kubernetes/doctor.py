"""What `slotwise doctor` asks of a Kubernetes Credentials block."""

from contextlib import suppress

from slotwise.services.kubernetes.client import Forbidden, KubernetesApi


def check_cluster(name: str) -> None:
    # A sound identity may be confined to another namespace.
    with suppress(Forbidden):
        KubernetesApi(name, "default").pods(limit=1)
