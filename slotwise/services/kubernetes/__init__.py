"""Containers as Kubernetes Jobs. In YAML they are the `base` and `custom` tasks of slotwise.services.containers."""

from slotwise.service import Service

SERVICE = Service(
    name="kubernetes",
    summary="Run a container as a Kubernetes Job, once or for each item.",
    adapter=f"{__name__}.adapter:reopen",
    command="slotwise.cli.services.kubernetes:kubernetes",
    doctor={"kubernetes-credentials": f"{__name__}.doctor:check_cluster"},
)
