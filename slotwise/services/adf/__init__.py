"""Azure Data Factory pipelines."""

from slotwise.service import Service

SERVICE = Service(
    name="adf",
    summary="Run an Azure Data Factory pipeline, once or for each item.",
    example="slotwise adf copy_table --factory prod --items tables.csv --concurrency 50",
    options=f"{__name__}.options:Adf",
    adapter=f"{__name__}.adapter:AdfAdapter",
    flow="slotwise.flows.adf_pipeline:adf_pipeline",
    importer="slotwise.cli.services.import_adf:import_adf",
    doctor={"data-factory": f"{__name__}.doctor:check_factory"},
)
