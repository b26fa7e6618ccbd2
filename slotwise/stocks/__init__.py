"""The stock ETL: find the price files, read them, reduce them to monthly highs, stage those and load them."""

from slotwise.service import Service

SERVICE = Service(
    name="stocks",
    summary="Load each ticker's highest open of every month into a warehouse.",
    options=f"{__name__}.options:Stocks",
    flow="slotwise.flows.stock_etl:stock_etl",
    command="slotwise.cli.services.stocks:stocks",
    doctor=dict.fromkeys(["s3-bucket", "azure-blob-storage-container"], f"{__name__}.doctor:check_storage"),
)

# The worked example of a flow that calls several services.
PLATFORM = Service(
    name="stock-platform",
    summary="Ingest with Data Factory, load the prices, then analyse them on Databricks.",
    command="slotwise.cli.services.stock_platform:stock_platform",
)
