"""The `pipeline` task: another YAML pipeline, run as a subflow."""

from slotwise.service import Service

SERVICE = Service(name="pipeline", options=f"{__name__}.options:OtherPipeline")
