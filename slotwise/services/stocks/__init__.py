"""The stock ETL: find the price files, read them, reduce them to monthly highs, stage those and load them."""

from slotwise.service import Service

SERVICE = Service(
    name="stocks",
    summary="Load each ticker's highest open of every month into a warehouse.",
    options=f"{__name__}.options:Stocks",
    flow="slotwise.flows.stock_etl:stock_etl",
    command=f"{__name__}.command:stocks",
    doctor=dict.fromkeys(["s3-bucket", "azure-blob-storage-container"], f"{__name__}.doctor:check_storage"),
)
