"""Run a Microsoft Fabric pipeline or notebook once, or once for each item."""

from typing import Annotated

from prefect import flow
from pydantic import Field

from slotwise.engine import options as o
from slotwise.engine.flow_settings import REMOTE_FLOW, named_for
from slotwise.engine.managed import managed
from slotwise.engine.order import Order
from slotwise.engine.results import Run
from slotwise.engine.run_items import run_items
from slotwise.services.fabric.adapter import FabricAdapter


@flow(name="fabric-job", flow_run_name=named_for("fabric", "item"), **REMOTE_FLOW)
@managed
def fabric_job(
    item: Annotated[str, Field(description="The name or id of a pipeline or notebook.")],
    workspace: Annotated[str, Field(description="The name of a saved Fabric Workspace block.")],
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
    keep_changed: o.KeepChanged = False,
    run_anyway: o.RunAnyway = False,
    encoding: o.Encoding = "utf-8",
) -> list[Run] | Order:
    """Run a Fabric pipeline or notebook for each item, longest first, and return each run's outcome."""
    options = o.RunOptions.among(locals())
    return run_items(FabricAdapter(workspace, item), options)


if __name__ == "__main__":
    from slotwise.cli import script

    script("fabric")
