"""The `python` task: a function in a file that is deployed with the pipeline."""

from slotwise.service import Service

SERVICE = Service(name="python", options=f"{__name__}.options:Python")
