"""`slotwise kubernetes`."""

from typing import Annotated, Literal

from cyclopts import Parameter

from slotwise.cli.flags import Flags, pairs
from slotwise.cli.outcomes import show
from slotwise.common.errors import UsageError

Texts = Annotated[list[str] | None, Parameter(json_list=False)]
Words = Annotated[list[str] | None, Parameter(json_list=False, allow_leading_hyphen=True)]


def kubernetes(
    image: str,
    /,
    *args: str,
    command: Words = None,
    env: Texts = None,
    secret: Texts = None,
    cpu: str | None = None,
    memory: str | None = None,
    namespace: str = "default",
    annotation: Texts = None,
    pull_policy: Literal["Always", "IfNotPresent", "Never"] | None = None,
    pull_secret: str | None = None,
    service_account: str | None = None,
    credentials: str | None = None,
    start_timeout: float = 300,
    flags: Flags | None = None,
) -> None:
    """Run a container as a Kubernetes Job, once or for each item.

    Parameters and the items' fields are its environment variables.

    Example: `slotwise kubernetes example.com/team/load:1.4 --items tables.csv -- --table '${{ item.table }}'`

    Parameters
    ----------
    image
        The image to run.
    args
        Its arguments, after `--`.
    command
        One word of what to run in place of the image's entrypoint. Repeatable.
    env
        An environment variable, as NAME=VALUE. Repeatable.
    secret
        An environment variable from a Kubernetes Secret, as NAME=SECRET/KEY. Repeatable.
    cpu
        The processors to request, such as 500m.
    memory
        The memory to request and to limit it to, such as 2Gi.
    namespace
        The namespace of the Jobs.
    annotation
        An annotation for each Job and its pod, as KEY=VALUE. Repeatable.
    pull_policy
        When the image is pulled.
    pull_secret
        The Secret that opens the registry.
    service_account
        The pod's service account.
    credentials
        A saved Kubernetes Credentials block. Default: KUBECONFIG, the pod's own cluster, or ~/.kube/config.
    start_timeout
        Seconds that a pod may take to start.
    """
    from slotwise.services.containers.program import Program
    from slotwise.services.containers.resources import resources

    flags = flags or Flags()
    arguments = flags.arguments()
    if not start_timeout > 0:
        raise UsageError(f"--start-timeout must be a number of seconds above 0, not {start_timeout}.")
    # Checked here, so that a secret typed in place of its reference never becomes a flow run's parameter.
    program = Program(command or [], list(args), pairs(env or [], "--env"), pairs(secret or [], "--secret"))
    arguments |= {
        **program.as_json(),
        "resources": resources(cpu, memory),
        "namespace": namespace,
        "annotations": pairs(annotation or [], "--annotation"),
        "pull_policy": pull_policy,
        "pull_secret": pull_secret,
        "service_account": service_account,
        "credentials": credentials,
        "start_timeout": start_timeout,
    }
    from slotwise.flows.kubernetes_job import kubernetes_job

    show(lambda: kubernetes_job(image, **arguments), flags.format)
