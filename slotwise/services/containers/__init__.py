"""The `base` and `custom` tasks, and what their two runners, `kubernetes` and `local`, share."""

from slotwise.service import Service

BASE = Service(name="base", options=f"{__name__}.options:Base")
CUSTOM = Service(name="custom", options=f"{__name__}.options:Custom")
