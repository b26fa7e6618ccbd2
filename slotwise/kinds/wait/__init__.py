"""The `wait` task: waiting for a row, a file, a URL, a time or another pipeline."""

from slotwise.service import Service

SERVICE = Service(name="wait", options=f"{__name__}.options:Wait")
