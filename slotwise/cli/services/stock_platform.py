"""`slotwise stock-platform`."""

from slotwise.common.output import Format, write_rows


def stock_platform(
    *tickers: str,
    pipeline: str,
    factory: str,
    job: str,
    credentials: str,
    source: str,
    staging: str = "staging",
    warehouse: str | None = None,
    stage: str | None = None,
    encoding: str = "utf-8",
    timezone: str | None = None,
    resume: bool = False,
    run_anyway: bool = False,
    notify: str | None = None,
    format: Format = "table",
) -> None:
    """Ingest with Data Factory, load the prices, then analyse them on Databricks.

    Example: `slotwise stock-platform --pipeline get --factory az --source in/ --job fit --credentials db`

    Parameters
    ----------
    tickers
        The tickers to load. With none, all in the source.
    pipeline
        The Data Factory pipeline that lands the price files.
    factory
        The name of a saved Data Factory block.
    job
        The id or name of the Databricks job that analyses the table.
    credentials
        The name of a saved Databricks Credentials block.
    source
        Where the pipeline leaves the price files, as in `slotwise stocks`.
    staging
        As in `slotwise stocks`.
    warehouse
        As in `slotwise stocks`.
    stage
        As in `slotwise stocks`.
    encoding
        As in `slotwise stocks`.
    timezone
        As in `slotwise stocks`.
    resume
        Continue the newest earlier run, and repeat nothing remote that it started.
    run_anyway
        Start even though another run has the same work going.
    notify
        A notification block, as TYPE/NAME, that is told if the run fails.
    format
        How to print the outputs of the job's tasks.
    """
    from slotwise.cli.server import prefect_server
    from slotwise.flows.stock_platform import stock_platform

    with prefect_server():
        outputs = stock_platform(
            pipeline,
            factory,
            job,
            credentials,
            source,
            list(tickers),
            staging,
            warehouse,
            stage,
            resume,
            notify,
            encoding,
            timezone,
            run_anyway,
        )
    write_rows(["task", "output"], outputs.items(), format)
