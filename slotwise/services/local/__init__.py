"""Processes on this machine. In YAML they are `shell` tasks, and `base` tasks on the local runner."""

from slotwise.service import Service

SERVICE = Service(name="local", adapter=f"{__name__}.adapter:reopen")
