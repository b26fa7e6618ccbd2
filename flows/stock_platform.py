"""The worked example: Data Factory ingests, the stock ETL loads, Databricks analyses."""

from typing import Annotated, Any, cast

from prefect import flow
from pydantic import Field

from slotwise.engine import options as o
from slotwise.engine.cancel import cancel_remote_runs
from slotwise.engine.flow_settings import named_for
from slotwise.engine.managed import managed
from slotwise.engine.options import Notify
from slotwise.engine.results import Run
from slotwise.flows.adf_pipeline import adf_pipeline
from slotwise.flows.databricks_job import databricks_job
from slotwise.flows.stock_etl import stock_etl
from slotwise.server.notifications import notify_failure
from slotwise.stocks import parameters as p


@flow(
    name="stock-platform",
    flow_run_name=named_for("stock-platform", "pipeline"),
    on_cancellation=[cancel_remote_runs],
    on_failure=[notify_failure],
    on_crashed=[notify_failure],
)
@managed
def stock_platform(
    pipeline: Annotated[str, Field(description="The Data Factory pipeline that lands the price files.")],
    factory: Annotated[str, Field(description="The name of a saved Data Factory block.")],
    job: Annotated[str, Field(description="The Databricks job that analyses the table.")],
    credentials: Annotated[str, Field(description="The name of a saved Databricks Credentials block.")],
    source: Annotated[str, Field(description="Where the pipeline leaves the price files.")],
    tickers: p.Tickers = None,
    staging: p.Staging = "staging",
    warehouse: p.Warehouse = None,
    stage: p.Stage = None,
    resume: o.Resume = False,
    notify: Notify = None,
    encoding: p.Encoding = "utf-8",
    timezone: p.Timezone = None,
    run_anyway: o.RunAnyway = False,
) -> Any:
    """Ingest, load and analyse, and return the analysis's outputs. A retry repeats nothing remote."""
    adf_pipeline(pipeline, factory, resume=resume, run_anyway=run_anyway)
    stock_etl(tickers, source, staging, warehouse, stage, encoding=encoding, timezone=timezone)
    [analysis] = cast(list[Run], databricks_job(job, credentials, resume=resume, run_anyway=run_anyway))
    return analysis.output


if __name__ == "__main__":
    from slotwise.cli import script

    script("stock-platform")
