"""Azure Synapse pipelines."""

from slotwise.service import Service

SERVICE = Service(
    name="synapse",
    summary="Run an Azure Synapse pipeline, once or for each item.",
    example="slotwise synapse copy_table --workspace prod --items tables.csv",
    options=f"{__name__}.options:Synapse",
    adapter=f"{__name__}.adapter:SynapseAdapter",
    flow="slotwise.flows.synapse_pipeline:synapse_pipeline",
    doctor={"synapse-workspace": f"{__name__}.doctor:check_workspace"},
)
