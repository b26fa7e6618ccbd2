"""Microsoft Fabric pipelines and notebooks."""

from slotwise.service import Service

SERVICE = Service(
    name="fabric",
    summary="Run a Microsoft Fabric pipeline or notebook, once or for each item.",
    example="slotwise fabric copy_table --workspace prod --items tables.csv",
    options=f"{__name__}.options:Fabric",
    adapter=f"{__name__}.adapter:FabricAdapter",
    flow="slotwise.flows.fabric_job:fabric_job",
    doctor={"fabric-workspace": f"{__name__}.doctor:check_workspace"},
)
