"""Run a Databricks job, or a one-off spec, once or once for each item."""

from typing import Annotated, Any

from prefect import flow
from pydantic import Field

from slotwise.compat.forms import JsonEditor
from slotwise.engine import options as o
from slotwise.engine.flow_settings import REMOTE_FLOW, named_for
from slotwise.engine.managed import managed
from slotwise.engine.order import Order
from slotwise.engine.results import Run
from slotwise.engine.run_items import run_items
from slotwise.services.databricks.adapter import DatabricksAdapter


@flow(name="databricks-job", flow_run_name=named_for("databricks", "job", "submit"), **REMOTE_FLOW)
@managed
def databricks_job(
    job: Annotated[str | int | None, Field(description="The id or name of an existing job.")] = None,
    credentials: Annotated[
        str, Field(description="The name of a saved Databricks Credentials block.")
    ] = "default",
    submit: Annotated[
        dict[str, Any] | str | None,
        Field(description="In place of a job: a one-off run's spec, or its JSON or YAML file."),
        JsonEditor(),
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
    """Run a Databricks job for each item, longest first, and return each run with its tasks' outputs."""
    options = o.RunOptions.among(locals())
    return run_items(DatabricksAdapter(credentials, job, submit, encoding), options)


if __name__ == "__main__":
    from slotwise.cli import script

    script("databricks")
