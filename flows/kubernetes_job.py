"""Run a container as a Kubernetes Job, once or for each item."""

from typing import Annotated, Any, Literal

from prefect import flow
from pydantic import Field

from slotwise.compat.forms import JsonEditor
from slotwise.engine import options as o
from slotwise.engine.flow_settings import REMOTE_FLOW, named_for
from slotwise.engine.managed import managed
from slotwise.engine.order import Order
from slotwise.engine.results import Run
from slotwise.engine.run_items import run_items
from slotwise.services.containers import program as p
from slotwise.values.references import Scope


@flow(name="kubernetes-job", flow_run_name=named_for("kubernetes", "image"), **REMOTE_FLOW)
@managed
def kubernetes_job(
    image: Annotated[str, Field(description="The image to run.")],
    command: Annotated[list[str] | None, Field(description="What to run in place of its entrypoint.")] = None,
    args: p.Args = None,
    env: p.Env = None,
    secrets: p.Secrets = None,
    checkout: p.Checkout = None,
    resources: Annotated[
        dict[str, dict[str, str]] | None,
        Field(description="The container's requests and limits."),
        JsonEditor(),
    ] = None,
    namespace: Annotated[str, Field(description="The namespace of the Jobs.")] = "default",
    annotations: Annotated[
        dict[str, str] | None, Field(description="For each Job and its pod."), JsonEditor()
    ] = None,
    pull_policy: Annotated[
        Literal["Always", "IfNotPresent", "Never"] | None, Field(description="When the image is pulled.")
    ] = None,
    pull_secret: Annotated[str | None, Field(description="The Secret that opens the registry.")] = None,
    service_account: Annotated[str | None, Field(description="The pod's service account.")] = None,
    credentials: Annotated[
        str | None,
        Field(
            description="A Kubernetes Credentials block. Default: KUBECONFIG, or the cluster this runs in."
        ),
    ] = None,
    start_timeout: Annotated[float, Field(gt=0, description="Seconds that a pod may take to start.")] = 300,
    param: o.Param = None,
    items: o.Items = None,
    concurrency: o.Concurrency = o.CONCURRENCY,
    poll: o.Poll = o.POLL,
    timeout: o.Timeout = None,
    retries: o.Retries = 0,
    weight: o.Weight = None,
    resume: o.Resume = False,
    plan: o.PlanOnly = False,
    limit: o.Limit = None,
    notify: o.Notify = None,
    key: o.Key = None,
    pod: Annotated[
        dict[str, Any] | None,
        Field(description="Parts of a pod spec to lay over the default, such as tolerations."),
        JsonEditor(),
    ] = None,
    keep_changed: o.KeepChanged = False,
    run_anyway: o.RunAnyway = False,
    encoding: o.Encoding = "utf-8",
) -> list[Run] | Order:
    """Run a Job for each item, longest first. Parameters and items' fields are its environment variables."""
    from slotwise.services.kubernetes.adapter import adapter_for  # An extra: the flow loads without it.

    options = o.RunOptions.among(locals())
    program = p.Program(command or [], args or [], env or {}, secrets or {}, checkout or {})
    pods = (image, namespace, resources, annotations, pull_policy, pull_secret, service_account, pod)
    job = adapter_for(program, Scope({"parameters": param or {}}), *pods, credentials, start_timeout)
    return run_items(job, options)


if __name__ == "__main__":
    from slotwise.cli import script

    script("kubernetes")
