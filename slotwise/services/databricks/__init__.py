"""Databricks jobs and one-off runs."""

from slotwise.service import Service

SERVICE = Service(
    name="databricks",
    summary="Run a Databricks job or a one-off spec, once or for each item.",
    options=f"{__name__}.options:Databricks",
    adapter=f"{__name__}.adapter:DatabricksAdapter",
    flow="slotwise.flows.databricks_job:databricks_job",
    command="slotwise.cli.services.databricks:databricks",
    doctor=dict.fromkeys(
        ["databricks-credentials", "databricks-workspace"], f"{__name__}.doctor:check_workspace"
    ),
)
