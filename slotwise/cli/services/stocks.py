"""`slotwise stocks`."""

from typing import Annotated, Literal

from cyclopts import Parameter

from slotwise.common.errors import UsageError
from slotwise.common.output import Format
from slotwise.stocks.memory import share_one_heap


def stocks(
    *tickers: str,
    source: str | None = None,
    staging: str = "staging",
    warehouse: str | None = None,
    stage: str | None = None,
    table: str = "stock_data",
    months: str = "12",
    concurrency: int = 4,
    keep: int | None = None,
    dask: str | None = None,
    column: Annotated[list[str] | None, Parameter(json_list=False)] = None,
    date_order: Literal["dmy", "mdy"] | None = None,
    decimal: Literal[".", ","] | None = None,
    encoding: str = "utf-8",
    timezone: str | None = None,
    format: Format = "table",
    notify: str | None = None,
) -> None:
    """Load each ticker's highest open of every month into a warehouse.

    With no --source it runs on a made-up sample. Example:

        slotwise stocks AAPL CVX --source prices/ --months all --format csv

    Args:
        tickers: The tickers to load. With none, all in the source.
        source: A file, a folder, a path or URL with {ticker} in it, or a storage block as TYPE/NAME.
        staging: A folder, s3-bucket/NAME or azure-blob-storage-container/NAME.
        warehouse: A .duckdb file or snowflake-connector/NAME. By default stocks.duckdb, and
            sample.duckdb for the sample.
        stage: Snowflake's external stage on the staging block's folder. Without it, files go by PUT.
        table: The table to load, which is created if need be.
        months: How many calendar months to take, ending with each ticker's newest row, or all.
        concurrency: How many tasks run at once.
        keep: Delete the staged files of all but this many finished runs.
        dask: A Dask scheduler's address, to run the tasks on its workers.
        column: The header of date, open, volume or ticker, as open=HEADER. Can be repeated.
        date_order: Day or month first, where a file's dates fit both.
        decimal: The decimal mark, where a file's numbers fit both.
        encoding: The encoding of the price files that have no byte order mark.
        timezone: The exchange's time zone, where dates are Unix times.
        format: How the loaded rows are printed.
        notify: A notification block, as TYPE/NAME, that is told when the run fails.
    """
    window = _months(months)
    if concurrency < 1:
        raise UsageError(f"--concurrency cannot be {concurrency}.", "Give 1 or more.")
    if keep is not None and keep < 0:
        raise UsageError(f"--keep cannot be {keep}.", "Give 0 or more.")

    share_one_heap()

    from slotwise.cli.server import prefect_server
    from slotwise.flows.stock_etl import stock_etl

    with prefect_server():
        stock_etl(
            tickers=list(tickers) or None,
            source=source,
            staging=staging,
            warehouse=warehouse,
            stage=stage,
            table=table,
            months=window,
            concurrency=concurrency,
            keep=keep,
            dask=dask,
            column=column,
            date_order=date_order,
            decimal=decimal,
            encoding=encoding,
            timezone=timezone,
            format=format,
            notify=notify,
        )


def _months(text: str) -> int | Literal["all"]:
    if text.lower() == "all":
        return "all"
    if text.isdecimal() and len(text) < 7 and int(text) > 0:
        return int(text)
    raise UsageError(f"--months cannot be {text!r}.", "Give a number from 1 up, or all.")
