"""The lease on a deployment's concurrency limit, which Prefect's flow engine renews on a thread."""

import threading

from prefect._internal.concurrency.cancellation import CancelledError
from prefect.client.schemas import FlowRun


def is_for_a_lost_lease(error: BaseException, run: FlowRun) -> bool:
    """Whether the engine is cancelling the flow because a renewal failed, as it does after a restart of the server.

    A flow's timeout arrives as the same exception, but leaves the renewing thread alive.
    """
    lease = run.state and run.state.state_details.deployment_concurrency_lease_id
    if not (lease and isinstance(error, CancelledError)):
        return False
    renewing = [each for each in threading.enumerate() if each.name == f"concurrency-lease-renewal-{lease}"]
    for each in renewing:
        each.join(2)
    return not any(each.is_alive() for each in renewing)
