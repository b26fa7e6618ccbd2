"""The stock ETL: extract prices, find each month's highest open, stage a CSV per ticker, and load."""

from prefect import flow

from slotwise.engine.flow_settings import named_for
from slotwise.engine.managed import managed
from slotwise.engine.options import Notify
from slotwise.server.notifications import notify_failure
from slotwise.stocks import parameters as p
from slotwise.stocks.report import report
from slotwise.stocks.sources import find_files
from slotwise.stocks.staging import open_staging
from slotwise.stocks.steps import extract, load, prune, stage_files, task_runner
from slotwise.stocks.summary import Summary
from slotwise.stocks.warehouses import open_warehouse


@flow(
    name="stock-etl",
    flow_run_name=named_for("stocks", "source"),
    on_failure=[notify_failure],
    on_crashed=[notify_failure],
)
@managed
def stock_etl(
    tickers: p.Tickers = None,
    source: p.Source = None,
    staging: p.Staging = "staging",
    warehouse: p.Warehouse = None,
    stage: p.Stage = None,
    table: p.Table = "stock_data",
    months: p.Months = 12,
    concurrency: p.Concurrency = 4,
    keep: p.Keep = None,
    dask: p.Dask = None,
    column: p.Column = None,
    date_order: p.DateOrder = None,
    decimal: p.Decimal = None,
    encoding: p.Encoding = "utf-8",
    format: p.Format = None,
    notify: Notify = None,
    timezone: p.Timezone = None,
) -> Summary:
    """Load each ticker's highest open of every month. A bad ticker fails the run, after the others load."""
    options = p.read_options(column, date_order, decimal, encoding, timezone)
    folder = open_staging(staging)
    target = open_warehouse(
        warehouse or ("stocks.duckdb" if source else "sample.duckdb"), table, stage, folder
    )
    files = find_files(source, tickers or [])

    with task_runner(concurrency, dask, files, folder) as runner:
        found = extract(runner, files, options, None if months == "all" else months)
        staged = stage_files(runner, found, folder)
    loaded = load(runner, staged, target)
    prune(folder, keep)

    return report(found, staged, loaded, target, format)


if __name__ == "__main__":
    from slotwise.cli import script

    script("stocks")
