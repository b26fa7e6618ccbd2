"""Code from git as processes on this machine. In YAML they are the `base` tasks of slotwise.services.containers."""

from slotwise.service import Service

SERVICE = Service(name="local", adapter=f"{__name__}.adapter:reopen")
