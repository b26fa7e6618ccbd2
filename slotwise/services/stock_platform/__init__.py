"""The worked example of a flow that calls several services."""

from slotwise.service import Service

SERVICE = Service(
    name="stock-platform",
    summary="Ingest with Data Factory, load the prices, then analyse them on Databricks.",
    command=f"{__name__}.command:stock_platform",
)
