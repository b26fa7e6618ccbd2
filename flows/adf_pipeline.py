"""Run an Azure Data Factory pipeline once, or once for each item."""

from typing import Annotated

from prefect import flow
from pydantic import Field

from slotwise.engine import options as o
from slotwise.engine.flow_settings import REMOTE_FLOW, named_for
from slotwise.engine.managed import managed
from slotwise.engine.order import Order
from slotwise.engine.results import Run
from slotwise.engine.run_items import run_items
from slotwise.services.adf.adapter import AdfAdapter


@flow(name="adf-pipeline", flow_run_name=named_for("adf", "pipeline"), **REMOTE_FLOW)
@managed
def adf_pipeline(
    pipeline: Annotated[str, Field(description="The name of a published pipeline.")],
    factory: Annotated[str, Field(description="The name of a saved Data Factory block.")],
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
    """Run a Data Factory pipeline for each item, longest first, and return each run's id, state and duration."""
    options = o.RunOptions.among(locals())
    return run_items(AdfAdapter(factory, pipeline), options)


if __name__ == "__main__":
    from slotwise.cli import script

    script("adf")
