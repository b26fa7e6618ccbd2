"""Run a plug-in's adapter once, or once for each item. It is the flow of every service that has none of its own."""

from typing import Annotated, Any

from prefect import flow
from pydantic import Field

from slotwise import registry
from slotwise.compat.forms import JsonEditor
from slotwise.engine import options as o
from slotwise.engine.calls import adapter_of
from slotwise.engine.flow_settings import REMOTE_FLOW, named_for
from slotwise.engine.managed import managed
from slotwise.engine.order import Order
from slotwise.engine.results import Run
from slotwise.engine.run_items import run_items


@flow(name="service-job", flow_run_name=named_for("", "service"), **REMOTE_FLOW)
@managed
def service_job(
    service: Annotated[str, Field(description="The name under which the service is registered.")],
    options: Annotated[
        dict[str, Any] | None, Field(description="The service's own options."), JsonEditor()
    ] = None,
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
    """Run a registered service for each item, longest first, and return each run's id, state and duration."""
    shared = o.RunOptions.among(locals())
    return run_items(adapter_of(registry.find(service), options or {}), shared)
