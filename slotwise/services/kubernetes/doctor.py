"""What `slotwise doctor` asks of a Kubernetes Credentials block."""

from slotwise.services.kubernetes.client import KubernetesApi


def check_cluster(name: str) -> None:
    KubernetesApi(name, "default").pods(limit=1)
