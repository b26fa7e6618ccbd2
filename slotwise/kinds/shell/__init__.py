"""The `shell` task: a command or a script, as a process on the worker."""

from slotwise.service import Service

SERVICE = Service(name="shell", options=f"{__name__}.options:Shell")
